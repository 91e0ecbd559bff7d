"""A row that sums up other rows is no subject, and its figures are no facts."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation

from pkm_explore.errors import UserError
from pkm_explore.sheets.forms import words_of
from pkm_explore.text.tables import TableRow

SUMMARY = re.compile(r"(grand |sub ?)?total[es]?|totaal|sum|summe|gesamt(summe)?|average|mean")


def without_totals(table: Sequence[TableRow]) -> Iterator[TableRow]:
    """A name alone does not settle it, as there is a company called Total. Its figures must add up too."""
    above: list[list[str]] = []
    last_total = 0
    for row in table:
        subject, *cells = row.cells.values()
        words, filled = words_of(subject), {place: cell for place, cell in enumerate(cells) if words_of(cell)}
        is_summary = SUMMARY.fullmatch(" ".join(words))
        if filled and (is_summary or (len(above) > 1 and (not words or "total" in words))):
            sums = [
                _is_sum(cell, place, above) or _is_sum(cell, place, above[last_total:])
                for place, cell in filled.items()
            ]
            if all(sums):
                last_total = len(above)
                continue
            if is_summary and (any(sums) or all(re.search(r"\d", cell) for cell in filled.values())):
                raise UserError(
                    f"{subject.strip()!r} seems to sum up the other rows, but not all its cells are their sums. "
                    "Delete that row, or if it is a subject, give it a fuller name"
                ).within(row.place)
        above.append(cells)
        yield row


def _is_sum(total: str, place: int, rows: list[list[str]]) -> bool:
    """With either a point or a comma before the decimals."""
    parts = [cell for row in rows for cell in row[place : place + 1] if words_of(cell)]
    for mark in ".,":
        with suppress(InvalidOperation):
            if parts and sum(_number(cell, mark) for cell in parts) == _number(total, mark):
                return True
    return False


def _number(cell: str, decimal_mark: str) -> Decimal:
    """Without its unit, and without the marks between its thousands."""
    return Decimal(re.sub(rf"[^-\d{decimal_mark}]", "", cell).replace(",", "."))
