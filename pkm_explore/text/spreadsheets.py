"""What a CSV file needs so that a spreadsheet shows it as it was meant."""

import re

SPREADSHEET_ENCODING = "utf-8-sig"  # without the byte-order mark, Excel reads a local code page
# Where a spreadsheet would start a formula: in much of Europe, also after a semicolon.
FORMULA = re.compile(r'(^|;)(?=[\s"]*[=+\-@])')


def without_formulas(cell: str) -> str:
    """The cell with an apostrophe before anything that a spreadsheet would run."""
    return FORMULA.sub(r"\1'", cell)
