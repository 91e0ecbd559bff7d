"""What a CSV file needs so that a spreadsheet shows it as it was meant."""

import re

SPREADSHEET_ENCODING = "utf-8-sig"  # without the byte-order mark, Excel reads a local code page
# Where a spreadsheet would start a formula: in much of Europe, also after a semicolon.
# Text that has apostrophes there already gets one more, so that reading it back can always take one away.
_START, _FORMULA = "(^|;)", r"""(?='*[\s"]*[=+\-@])"""


def without_formulas(cell: str) -> str:
    """The cell with an apostrophe before anything that a spreadsheet would run."""
    return re.sub(_START + _FORMULA, r"\1'", cell)


def as_typed(cell: str) -> str:
    """Undoes `without_formulas`."""
    return re.sub(f"{_START}'{_FORMULA}", r"\1", cell) if "'" in cell else cell
