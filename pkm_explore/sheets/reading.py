"""From a table's rows, and perhaps a file of forms, to a checked sheet."""

import math
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

from pkm_explore.errors import UserError
from pkm_explore.sheets.forms import check_form, words_of
from pkm_explore.sheets.sheet import Column, Row, Sheet
from pkm_explore.sheets.totals import without_totals
from pkm_explore.text.decoding import text_blocks
from pkm_explore.text.records import listed, plain_name
from pkm_explore.text.tables import TableRow

OTHER_NAMES, EMPHASIS = "other names", "emphasis"
BLANKS = ("", "NaN", "n/a", "N/A")
FORMULA_ERROR = re.compile(r"#(N/A|NAME\?|(DIV/0|VALUE|REF|NUM|NULL)!)")


def sheet_of(table: Sequence[TableRow], forms: Path | None = None) -> Sheet:
    """The first column holds the subjects. Two headings are special: "other names" and "emphasis"."""
    rows: dict[tuple[str, ...], Row] = {}
    for place, cells in without_totals(table):
        try:
            row = _row(cells)
            earlier = rows.setdefault(words_of(row.names[0]) or row.names[:1], row)
            for heading, value in row.values.items():
                if earlier.values.setdefault(heading, value) != value:
                    raise UserError(
                        f"The {heading} of {row.names[0]} is {value!r} here, "
                        f"but {earlier.values[heading]!r} in an earlier row"
                    )
        except UserError as error:
            raise error.within(place) from None
    headings = list(dict.fromkeys(heading for row in rows.values() for heading in row.values))
    if not headings:
        raise UserError(
            "The table holds no facts: give it the columns prompt and answer, "
            "or subjects in its first column and a further column for each kind of fact"
        )
    described = _described_columns(forms, headings) if forms else {}
    columns = tuple(described.get(heading, Column((heading,))) for heading in headings)
    return Sheet(columns, tuple(row for row in rows.values() if row.values))


def _row(cells: dict[str, str]) -> Row:
    subject, *rest = (" ".join(normalize("NFC", cell).split()) for cell in cells.values())
    if not subject:
        raise UserError("The first cell is empty: it must name the subject that the row is about")
    if error := next(filter(FORMULA_ERROR.fullmatch, (subject, *rest)), None):
        raise UserError(f"A cell shows the error {error}: mend its formula, or empty it")
    headed = zip(list(cells)[1:], rest, strict=True)
    values = {_in_a_sentence(heading): cell for heading, cell in headed if cell not in BLANKS}
    other_names = filter(None, map(str.strip, values.pop(OTHER_NAMES, "").split(";")))
    return Row((subject, *other_names), values, _emphasis(values.pop(EMPHASIS, "1")))


def _in_a_sentence(heading: str) -> str:
    """ "Phone_Number" becomes "phone number", and "ISBN" stays as it is."""
    words = heading.replace("_", " ").split()
    if plain_name(" ".join(words)) in (OTHER_NAMES, EMPHASIS):
        return plain_name(" ".join(words))
    return " ".join(word if word.isupper() and len(word) <= 4 else word.lower() for word in words)


def _emphasis(cell: str) -> float:
    try:
        emphasis = float(cell.replace(",", "."))
    except ValueError:
        emphasis = math.nan
    if not 0 < emphasis <= 1000:
        raise UserError(f"The emphasis must be a number above 0 and at most 1000, not {cell!r}")
    return emphasis


def _described_columns(path: Path, headings: list[str]) -> dict[str, Column]:
    """The file is TOML, with a section for each column that it describes."""
    by_name, columns = {plain_name(heading): heading for heading in headings}, {}
    try:
        with path.expanduser().open("rb") as file:
            sections = tomllib.loads("".join(text_blocks(file)))
        for name, section in sections.items():
            if (heading := by_name.get(plain_name(_in_a_sentence(name)))) is None:
                raise UserError(f"the table has no column {name!r} (it has {listed(headings)})")
            columns[heading] = _column(heading, section)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path.name} is not valid TOML: {error}") from None
    except UserError as error:
        raise error.within(path.name) from None
    return columns


def _column(heading: str, section: object) -> Column:
    def is_texts(texts: object) -> bool:
        return isinstance(texts, list) and all(isinstance(text, str) and text.strip() for text in texts)

    if not isinstance(section, dict) or not all(key in Column._fields and is_texts(section[key]) for key in section):
        raise UserError(f"[{heading}] may hold only names, forms and titles, each of them a list of texts")
    names, forms, titles = (tuple(text.strip() for text in section.get(key, ())) for key in Column._fields)
    for form in forms + titles:
        check_form(form)
    return Column((heading, *names), forms, titles)
