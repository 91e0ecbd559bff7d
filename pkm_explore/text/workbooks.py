"""The first sheet of an Excel workbook, as the lines of a CSV file."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from pkm_explore.errors import UserError

WORKBOOKS = (".xlsx", ".xlsm")
MOST_BYTES = 200_000_000  # once unzipped
NUMBER_FORMAT = re.compile(r"(?P<grouped>#,##)?(?P<digits>0+)(\.(?P<decimals>0+))?(?P<percent>%)?")


def workbook_lines(stream: BinaryIO, notify: Callable[[str], object]) -> Iterator[str]:
    """A line for each row. `notify` is told the sheet's name if there are others."""
    import openpyxl

    try:
        if sum(part.file_size for part in zipfile.ZipFile(stream).infolist()) > MOST_BYTES:
            raise UserError(f"the workbook holds more than {MOST_BYTES // 10**6} MB: use a smaller one")
        with warnings.catch_warnings(action="ignore"):  # about styles and the like, which do not matter here
            # One reading gives a formula's result, and the other whether a cell without one holds a formula.
            books = [openpyxl.load_workbook(stream, read_only=True, data_only=results) for results in (True, False)]
        visible = [sheet.title for sheet in books[0].worksheets if sheet.sheet_state == "visible"]
        if len(visible) > 1:
            notify(visible[0])
        sheets = [book[visible[0]] for book in books]
        for sheet in sheets:
            sheet.reset_dimensions()  # some programs record them wrongly
        for shown, typed in zip(*(sheet.rows for sheet in sheets), strict=True):
            line = io.StringIO()
            csv.writer(line, delimiter="\t", lineterminator="\n").writerow(map(_text, shown, typed))
            yield line.getvalue()
    except UserError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl have no common class of error
        raise UserError("this is not an Excel workbook, or it is damaged or has a password: save it as CSV") from error


def _text(cell: Any, typed: Any) -> str:
    """As Excel shows it, but for dates, which come as 2026-12-31, and for currency signs."""
    value = cell.value
    if cell.data_type == "e":
        raise UserError(f"cell {cell.coordinate} shows the error {value}")
    if value is None and typed.data_type == "f" and cell.data_type != "str":  # "str" is a result that is empty
        raise UserError(f"cell {typed.coordinate} has a formula but no result: open the file in Excel and save it")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, datetime.datetime | datetime.time):
        return str(value.replace(microsecond=0)).removesuffix(":00")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, cell.number_format)
    return "" if value is None else re.sub(r"[\r\n]+", " ", str(value))


def _number(value: float, number_format: str) -> str:
    from numpy import format_float_positional

    if not (form := NUMBER_FORMAT.fullmatch(number_format)):
        return format_float_positional(value, precision=15, fractional=False, trim="-")  # Excel keeps 15 digits
    decimals = len(form["decimals"] or "")
    width = len(form["digits"]) + (decimals + 1 if decimals else 0)
    return format(value, f"0{width}{',' if form['grouped'] else ''}.{decimals}{form['percent'] or 'f'}")
