"""Named columns from a user's table: CSV, TSV, an Excel workbook, JSON Lines or a JSON list."""

import io
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pkm_explore.errors import UserError
from pkm_explore.text.csv_records import csv_records
from pkm_explore.text.decoding import LONGEST_LINE, at_most, check_encoding, guess_notice, lines, text_blocks
from pkm_explore.text.finding import CSV, JSON, check_kind, kind_of
from pkm_explore.text.json_records import json_records
from pkm_explore.text.records import Record, checked_text, listed, plain_name, position_of
from pkm_explore.text.spreadsheets import as_typed
from pkm_explore.text.workbooks import WORKBOOKS, workbook_lines
from pkm_explore.wording import counted

TABLE_KINDS = (*CSV, *JSON, *WORKBOOKS, ".txt")  # Excel saves a table with tabs as .txt
SUPPORTED = "a .csv, .tsv, .xlsx, .jsonl or .json file"
MOST_ROWS = 200_000

logger = logging.getLogger(__name__)


class MissingColumnError(UserError):
    """The table may be sound, but of another kind."""


class TableRow(NamedTuple):
    place: str
    """For messages, numbered as a spreadsheet or an editor would: "facts.csv, row 7"."""
    cells: dict[str, str]
    """Every column that was asked for, with its spaces. A cell that is absent or null is ""."""


def read_table(
    path: str | Path, columns: Sequence[str] | None, optional: Sequence[str] = (), encoding: str | None = None
) -> list[TableRow]:
    """The rows that have something in `columns` or `optional`. A table without all of `columns` is refused.

    With None for `columns`, every column is read, in order and under its own name. `optional` then only helps to
    find the header, which is otherwise the first full row.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        raise UserError(f"{path}: this is a folder: name {SUPPORTED}")
    try:
        with path.open("rb") as stream:
            return _read(path.name, stream, columns, optional, encoding, MOST_ROWS, logger.warning)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error


def read_uploaded_table(
    name: str,
    data: bytes,
    columns: Sequence[str] | None,
    optional: Sequence[str] = (),
    encoding: str | None = None,
    most_rows: int = MOST_ROWS,
    notify: Callable[[str], object] = logger.warning,
) -> list[TableRow]:
    """As `read_table`. `notify` is given a sentence for the user if an encoding was guessed or a sheet chosen."""
    return _read(name, io.BytesIO(data), columns, optional, encoding, most_rows, notify)


def _read(
    name: str,
    stream: BinaryIO,
    columns: Sequence[str] | None,
    optional: Sequence[str],
    encoding: str | None,
    most_rows: int,
    notify: Callable[[str], object],
) -> list[TableRow]:
    check_kind(name, TABLE_KINDS, SUPPORTED)
    check_encoding(encoding)
    if kind_of(name) in WORKBOOKS:
        text = workbook_lines(stream, lambda sheet: notify(f"{name} has several sheets. Only {sheet!r} was read."))
    else:
        text = lines(text_blocks(stream, encoding, on_guess=lambda guess: notify(guess_notice(name, guess))))
    try:
        names, records = _records(kind_of(name), at_most(text, LONGEST_LINE), columns or (), optional, most_rows)
        wanted = _every_column(names, records) if columns is None else [*columns, *optional]
        undo_guard = str if kind_of(name) in JSON else as_typed
        cells = ((record.place, {column: undo_guard(_cell(record, column)) for column in wanted}) for record in records)
        rows = [TableRow(f"{name}, {place}", own) for place, own in cells if any(map(str.strip, own.values()))]
        if not rows:
            raise UserError("the table is empty")
    except MissingColumnError as error:
        raise MissingColumnError(f"{name}: {error}") from None
    except UserError as error:
        raise error.within(name) from error
    return rows


def _records(
    kind: str, lines: Iterator[str], columns: Sequence[str], optional: Sequence[str], most_rows: int
) -> tuple[list[str], list[Record]]:
    """The columns' names and the records. Too long a table is refused before any cell is looked at."""
    names, stream = ([], json_records(lines)) if kind in JSON else csv_records(lines, columns or optional)
    _require(columns, names)
    records = list(islice(stream, most_rows + 1))
    if len(records) > most_rows:
        raise UserError(f"the table is longer than the limit of {counted(most_rows, 'row')}")
    if kind in JSON:  # it has no header: a column is missing only if no record has it
        spellings: dict[str, str] = {}
        for name in dict.fromkeys(name for record in records for name in record.names):
            spellings.setdefault(plain_name(name), name)
        names = list(spellings.values())
        _require(columns, names)
    return names, records


def _every_column(names: list[str], records: list[Record]) -> list[str]:
    """A first column without a heading is given one, unless it only numbers the rows, as pandas writes it."""
    first = names.index(next(filter(None, names))) if any(names) else 0
    corner = (str(record.values[first - 1]).strip() for record in records if 0 < first <= len(record.values))
    if not all(cell.isdigit() or not cell for cell in corner):
        names[first - 1] = "(first column)"  # the records share this list
    return [name for name in names if name]


def _require(columns: Sequence[str], names: list[str]) -> None:
    missing = [column for column in columns if plain_name(column) not in map(plain_name, names)]
    if names and missing:
        needed = listed(list(columns))
        raise MissingColumnError(f"the table has no column {missing[0]!r} (it has {listed(names)}): it needs {needed}")


def _cell(record: Record, column: str) -> str:
    position = position_of(column, record.names, record.place)
    value = None if position is None or position >= len(record.values) else record.values[position]
    if value is None or (isinstance(value, float) and math.isnan(value)):  # Python writes a missing number as NaN
        return ""
    if isinstance(value, list | dict):
        raise UserError(f"{record.place} has {value!s:.40} in {column!r}: a cell must hold one text or number")
    if isinstance(value, bool):
        return str(value).lower()
    return checked_text(str(value), record.place)
