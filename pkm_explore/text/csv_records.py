"""The rows of a CSV or TSV file, whatever its separator and whatever stands above its header."""

import csv
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from statistics import median_low
from typing import NamedTuple

from pkm_explore.errors import UserError
from pkm_explore.text.decoding import LONGEST_LINE
from pkm_explore.text.records import FENCE, Record, plain_name

SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"
HEADER_WITHIN = 30  # lines
MARKDOWN_RULE = re.compile(r"(?=.*\|)\s*\|?(\s*:?-+:?\s*(\||$))+\s*")
_cell_limit = threading.Lock()


class Header(NamedTuple):
    line: int
    """Counted from 0."""
    separator: str
    names: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.names))

    @property
    def reach(self) -> int:
        """How many cells it has, up to the last that is filled."""
        return max((place for place, name in enumerate(self.names, 1) if name), default=0)


def csv_records(lines: Iterator[str], fields: Sequence[str]) -> tuple[list[str], Iterator[Record]]:
    """The header's names and the rows below it that are not blank.

    The header is recognised by `fields`, or if no line names one of them, by the shape of the table.
    """
    top = list(islice(lines, HEADER_WITHIN))
    with _long_cells():
        header = _named_header(top, fields) or _first_full_row(top)
    above, below = top[: header.line + 1], top[header.line + 1 :]
    # A spreadsheet hides the line "sep=;", and shows a cell of several lines in one row.
    shown = csv.reader((line for line in above if not line.startswith("sep=")), delimiter=header.separator)
    with _long_cells():
        header_row = len(list(shown))
    if header.separator == "|" and below and MARKDOWN_RULE.fullmatch(below[0]):
        return header.names, _markdown_records(chain(below[1:], lines), header, header_row + 1)
    return header.names, _records(chain(below, lines), header, header_row)


def _records(lines: Iterator[str], header: Header, header_row: int) -> Iterator[Record]:
    # In a table of one column, a comma is part of the sentence.
    separator = header.separator if len(header.names) > 1 else NO_SEPARATOR
    for number, line in enumerate(lines, start=header_row + 1):
        try:
            cells = _row(line, lines, separator, tabbed=header.separator == "\t")
        except csv.Error as error:
            raise UserError(f"row {number} is not valid CSV ({error}): check its quotation marks") from error
        stripped = [cell.strip() for cell in cells]
        if not any(stripped) or stripped in (header.names, [FENCE]):
            continue
        yield _checked(number, header, cells, "put text that contains {!r} in quotation marks")


def _markdown_records(lines: Iterator[str], header: Header, rule_row: int) -> Iterator[Record]:
    """Spaces there only line the columns up, and quotation marks are text like any other."""
    for number, line in enumerate(lines, start=rule_row + 1):
        cells = [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)]
        if len(cells) > 1 and any(cells) and cells != header.names and not MARKDOWN_RULE.fullmatch(line):
            yield _checked(number, header, cells, "put a backslash before each {!r} in a cell")


def _checked(number: int, header: Header, cells: list[str], advice: str) -> Record:
    """Text in a column without a name has most likely been cut off from the cell before it."""
    names, advice = header.names, advice.format(header.separator)
    for place, cell in enumerate(cells):
        if place >= len(names) and cell.strip():
            raise UserError(f"row {number} has {len(cells)} cells and the header has {len(names)}: {advice}")
        if cell.strip() and not names[place] and any(names[:place]):
            raise UserError(
                f"row {number} has {cell.strip()!r:.40} in column {place + 1}, which has no name: name it, or {advice}"
            )
    return Record(f"row {number}", names, cells)


@contextmanager
def _long_cells() -> Iterator[None]:
    """The default limit refuses a cell that holds a short story. It belongs to the whole process, so it is put back."""
    with _cell_limit:
        usual = csv.field_size_limit(LONGEST_LINE)
        try:
            yield
        finally:
            csv.field_size_limit(usual)


def _row(first: str, lines: Iterator[str], separator: str, tabbed: bool) -> list[str]:
    """The cells of the row that starts with the line `first`. A cell in quotation marks may take further lines."""
    if '"' not in first:
        return first.removesuffix("\n").split(separator)
    with _long_cells():
        return _row_with_quotes(first, lines, separator, tabbed)


def _row_with_quotes(first: str, lines: Iterator[str], separator: str, tabbed: bool) -> list[str]:
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for line in chain([first], lines):
            taken.append(line)
            yield line

    try:
        cells = next(csv.reader(taking(), delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        if tabbed and len(taken) == 1:  # many programs write tabs and quote nothing, as in: "Stop," she said.
            return first.removesuffix("\n").split(separator)
        raise
    # Spaces were skipped only to find the quotation mark in `1, "a, b"`. Elsewhere they belong to the cell.
    spaced = next(csv.reader(taken, delimiter=separator))
    return spaced if [cell.strip() for cell in spaced] == [cell.strip() for cell in cells] else cells


def _lines_as_headers(top: list[str], separator: str) -> list[Header]:
    rows = (next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in top)
    return [Header(number, separator, [cell.strip() for cell in row]) for number, row in enumerate(rows)]


def _named_header(top: list[str], fields: Sequence[str]) -> Header | None:
    """The first line that names the fields, below any title."""

    def named(header: Header) -> int:
        return len(set(map(plain_name, fields)) & set(map(plain_name, header.names)))

    candidates = []
    for separator in SEPARATORS:
        above = 0
        for header in _lines_as_headers(top, separator):
            # A row under one that is as full is data, even if one of its cells says "text".
            if named(header) > 1 or (named(header) and (header.filled > above or header.filled == above == 1)):
                candidates.append(header)
            above = header.filled

    def likeness(header: Header) -> tuple[int, ...]:
        exact = set(fields) <= set(header.names)
        tabbed = header.separator == "\t"  # one column has no separator to go by, and this one is the most lenient
        return named(header), exact, -header.line, len(header.names), tabbed

    return max(candidates, key=likeness, default=None)


def _first_full_row(top: list[str]) -> Header:
    """The first line that is as full as the rows usually are, with the separator that most lines agree on."""
    candidates = []
    for separator in SEPARATORS:
        rows = [row for row in _lines_as_headers(top, separator) if row.reach > 1]
        if rows:
            reach, filled = median_low(row.reach for row in rows), median_low(row.filled for row in rows)
            # The corner above the first column is often left empty.
            full = (row for row in rows if row.reach >= reach and row.filled + (not row.names[0]) >= filled)
            header = next(full, rows[0])
            fitting = sum(row.reach <= len(header.names) for row in rows if row.line >= header.line)
            candidates.append((fitting, header.reach, header))
    one_column = (row for row in _lines_as_headers(top, "\t") if row.filled)
    return max(candidates)[-1] if candidates else next(one_column, Header(0, ",", []))
