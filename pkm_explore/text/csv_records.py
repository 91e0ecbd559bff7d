"""The rows of a CSV or TSV file, whatever its separator and whatever stands above its header."""

import csv
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from pkm_explore.errors import UserError
from pkm_explore.text.decoding import LONGEST_LINE
from pkm_explore.text.records import FENCE, Record, plain_name

SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"
HEADER_WITHIN = 30  # lines


class Header(NamedTuple):
    line: int
    """Counted from 0."""
    separator: str
    names: list[str]


def csv_records(lines: Iterator[str], fields: Sequence[str]) -> tuple[list[str], Iterator[Record]]:
    """The header's names and the rows below it that are not blank. The header is recognised by `fields`."""
    csv.field_size_limit(LONGEST_LINE)  # the default refuses a cell that holds a short story
    top = list(islice(lines, HEADER_WITHIN))
    header = _find_header(top, fields)
    above, below = top[: header.line + 1], top[header.line + 1 :]
    # A spreadsheet hides the line "sep=;", and shows a cell of several lines in one row.
    shown = csv.reader((line for line in above if not line.startswith("sep=")), delimiter=header.separator)
    return header.names, _records(chain(below, lines), header, header_row=len(list(shown)))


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
        if any(stripped[len(header.names) :]):
            raise UserError(
                f"row {number} has {len(cells)} cells and the header has {len(header.names)}: "
                f"put text that contains {separator!r} in quotation marks"
            )
        yield Record(f"row {number}", header.names, cells)


def _row(first: str, lines: Iterator[str], separator: str, tabbed: bool) -> list[str]:
    """The cells of the row that starts with the line `first`. A cell in quotation marks may take further lines."""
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


def _find_header(top: list[str], fields: Sequence[str]) -> Header:
    """The first line that names the fields, below any title. Failing that, the likeliest header, for the message."""

    def named(header: Header) -> int:
        return len(set(map(plain_name, fields)) & set(map(plain_name, header.names)))

    candidates = []
    for separator in SEPARATORS:
        above = 0
        for number, line in enumerate(top):
            names = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
            header, filled = Header(number, separator, names), sum(map(bool, names))
            # A row under one that is as full is data, even if one of its cells says "text".
            if filled > above or filled == above == 1 or named(header) > 1:
                candidates.append(header)
            above = filled

    def likeness(header: Header) -> tuple[int, ...]:
        exact = set(fields) <= set(header.names)
        is_table = named(header) > 0 or sum(map(bool, header.names)) > 1
        tabbed = header.separator == "\t"  # one column has no separator to go by, and this one is the most lenient
        return named(header), exact, is_table, -header.line, len(header.names), tabbed

    return max(candidates, key=likeness, default=Header(0, ",", []))
