"""Pick the text field out of JSON lines, CSV rows and data set rows."""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import NamedTuple

from pkm_explore.errors import UserError
from pkm_explore.text.decoding import LONGEST_LINE

SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"
HEADER_WITHIN = 30  # lines


class Header(NamedTuple):
    line: int
    """Counted from 0."""
    separator: str
    names: list[str]


def record_text(record: Mapping[str, object], field: str, where: str) -> str:
    """The text in one record's field, empty where the record has a null there."""
    names = list(record)
    text = record[names[_position(names, field, where)]]
    if text is None:
        return ""
    if not isinstance(text, str):
        raise UserError(
            f"{where} has {text!r:.40} in {field!r}, which is not text: choose another field", settings=["field"]
        )
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UserError(f"{where} holds half of a character, {text[error.start]!r}") from error
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def jsonl_texts(lines: Iterable[str], field: str) -> Iterator[str]:
    for number, line in enumerate(lines, start=1):
        line = line.removeprefix("\ufeff").strip()  # joined files keep their byte-order marks
        if not line:
            continue
        try:
            record = json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "too large or too deeply nested")
            raise UserError(f"line {number} is not valid JSON ({reason}): each line must hold one object") from error
        if not isinstance(record, dict):
            raise UserError(f'line {number} is not a JSON object such as {{"{field}": "..."}}')
        yield record_text(record, field, f"line {number}")


def csv_texts(lines: Iterator[str], field: str) -> Iterator[str]:
    csv.field_size_limit(LONGEST_LINE)  # the default refuses a cell that holds a short story
    top = list(islice(lines, HEADER_WITHIN))
    if not "".join(top).strip():
        return
    header = _find_header(top, field)
    column = _position(header.names, field, "the header")
    # In a table of one column, a comma is part of the sentence.
    separator = header.separator if len(header.names) > 1 else NO_SEPARATOR
    rows = csv.reader(chain(top[header.line + 1 :], lines), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        number = header.line + rows.line_num + 2
        try:
            row = next(rows, None)
        except csv.Error as error:
            raise UserError(f"line {number} is not valid CSV ({error}): check its quotation marks") from error
        if row is None:
            return
        cells = [cell.strip() for cell in row]
        if not any(cells) or cells == header.names:
            continue
        if len(cells) <= column or any(cells[len(header.names) :]):
            raise UserError(
                f"line {number} has {len(cells)} cell(s) and the header has {len(header.names)}: "
                f"fill in missing cells, and put text that contains {separator!r} in quotation marks"
            )
        yield row[column].strip(" \t")


def _find_header(top: list[str], field: str) -> Header:
    """The first line that names the field, below any title. Failing that, the likeliest header, for the message."""
    candidates = []
    for separator in SEPARATORS:
        above = 0
        for number, line in enumerate(top):
            names = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
            filled = sum(map(bool, names))
            # A row under one that is as full is data, even if one of its cells says "text".
            if filled > above or filled == above == 1:
                candidates.append(Header(number, separator, names))
            above = filled
    candidates.sort(key=lambda header: (header.line, -len(header.names)))
    exact = (header for header in candidates if field in header.names)
    other_case = (header for header in candidates if field.casefold() in map(str.casefold, header.names))
    tables = (header for header in candidates if sum(map(bool, header.names)) > 1)
    return next(chain(exact, other_case, tables, candidates), Header(0, ",", []))


def _position(names: list[str], field: str, where: str) -> int:
    found = [i for i, name in enumerate(names) if name == field] or [
        i for i, name in enumerate(names) if name.strip().casefold() == field.casefold()
    ]
    if not found:
        listed = ", ".join(f"{name!r:.40}" for name in names[:30] if name) or "none"
        raise UserError(
            f"{where} has no field {field!r} (it has {listed}): name the one with the text", settings=["field"]
        )
    if len(found) > 1:
        raise UserError(f"{where} has {len(found)} fields called {field!r}: rename all but one")
    return found[0]
