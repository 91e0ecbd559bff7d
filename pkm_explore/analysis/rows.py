"""Results that are tables."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import pandas

MOST_SHOWN = 20
Row = TypeVar("Row", bound=tuple[Any, ...])


class Rows(list[Row]):
    """A list of tuples that knows the names of its columns."""

    def __init__(self, rows: Iterable[Row], columns: Sequence[str] = ()) -> None:
        super().__init__(rows)
        self.columns = tuple(columns)

    def to_frame(self) -> "pandas.DataFrame":
        import pandas

        # A cell that is itself a tuple, such as a label, is shown as its text.
        cells = [[str(cell) if isinstance(cell, tuple) else cell for cell in row] for row in self]
        return pandas.DataFrame(cells, columns=list(self.columns))

    def __repr__(self) -> str:
        return f"{self[:MOST_SHOWN]!r}{self._left_out()}"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """For notebooks, which give each row a line."""
        printer.pretty(self[:MOST_SHOWN])
        printer.text(self._left_out())

    def _left_out(self) -> str:
        return f" and {len(self) - MOST_SHOWN:,} more" if len(self) > MOST_SHOWN else ""
