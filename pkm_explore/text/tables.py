"""Named columns from a user's table: CSV, TSV, JSON Lines or a JSON list."""

import io
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pkm_explore.errors import UserError
from pkm_explore.text.csv_records import csv_records
from pkm_explore.text.decoding import LONGEST_LINE, at_most, check_encoding, guess_notice, lines, text_blocks
from pkm_explore.text.finding import CSV, JSON, check_kind, kind_of
from pkm_explore.text.json_records import json_records
from pkm_explore.text.records import Record, checked_text, listed, plain_name, position_of
from pkm_explore.wording import counted

TABLE_KINDS = (*CSV, *JSON, ".txt")  # Excel saves a table with tabs as .txt
SUPPORTED = "a .csv, .tsv, .jsonl or .json file"

logger = logging.getLogger(__name__)


class TableRow(NamedTuple):
    place: str
    """For messages, numbered as a spreadsheet or an editor would: "facts.csv, row 7"."""
    cells: dict[str, str]
    """Every column that was asked for, with its spaces. A cell that is absent or null is ""."""


def read_table(
    path: str | Path, columns: Sequence[str], optional: Sequence[str] = (), encoding: str | None = None
) -> list[TableRow]:
    """The rows that have something in `columns` or `optional`. A table without all of `columns` is refused."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise UserError(f"{path}: this is a folder: name {SUPPORTED}")
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    return read_uploaded_table(path.name, data, columns, optional, encoding)


def read_uploaded_table(
    name: str,
    data: bytes,
    columns: Sequence[str],
    optional: Sequence[str] = (),
    encoding: str | None = None,
    most_rows: int | None = None,
    notify: Callable[[str], object] = logger.warning,
) -> list[TableRow]:
    """As `read_table`, but refused as soon as it passes `most_rows`.

    `notify` is given a sentence for the user if the encoding had to be guessed and is not Unicode.
    """
    check_kind(name, TABLE_KINDS, SUPPORTED)
    check_encoding(encoding)
    blocks = text_blocks(io.BytesIO(data), encoding, on_guess=lambda guess: notify(guess_notice(name, guess)))
    rows: list[TableRow] = []
    try:
        for record in _records(kind_of(name), lines(at_most(blocks, LONGEST_LINE)), columns):
            cells = {column: _cell(record, column) for column in [*columns, *optional]}
            if any(map(str.strip, cells.values())):
                rows.append(TableRow(f"{name}, {record.place}", cells))
            if most_rows is not None and len(rows) > most_rows:
                raise UserError(f"the table is longer than the limit of {counted(most_rows, 'row')}")
        if not rows:
            raise UserError("the table is empty")
    except UserError as error:
        raise error.within(name) from error
    return rows


def _records(kind: str, lines: Iterator[str], columns: Sequence[str]) -> Iterator[Record]:
    if kind in JSON:
        found: dict[str, None] = {}
        for record in json_records(lines):
            found |= dict.fromkeys(record.names)
            yield record
        _require(columns, list(found))  # JSON has no header: a column is missing only if no record has it
    else:
        names, records = csv_records(lines, columns)
        _require(columns, names)
        yield from records


def _require(columns: Sequence[str], names: list[str]) -> None:
    missing = [column for column in columns if plain_name(column) not in map(plain_name, names)]
    if names and missing:
        needed = listed(list(columns))
        raise UserError(f"the table has no column {missing[0]!r} (it has {listed(names)}): it needs {needed}")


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
