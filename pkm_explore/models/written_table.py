"""A table of values that is empty but for a few rows."""

from typing import Any

import torch
from torch import Tensor, nn

from pkm_explore.memory.values import ValueTable
from pkm_explore.models.edits import ChangedRows


class WrittenTable(ValueTable):
    """It reads like any table, but holds only the rows that are not zero. All 512² rows of 768 would take 805 MB."""

    slots: Tensor  # (row,), ascending
    rows: Tensor  # (row, width)

    def __init__(self, slots: int, width: int) -> None:
        nn.Module.__init__(self)  # a ValueTable would make the whole table
        self.count = slots
        self.register_buffer("slots", torch.zeros(0, dtype=torch.long))
        self.register_buffer("rows", torch.zeros(0, width))
        self.register_load_state_dict_pre_hook(_make_room)

    @property
    def shape(self) -> tuple[int, int]:
        return self.count, self.rows.shape[1]

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        """The whole table, made anew each time it is asked for."""
        return self.rows.new_zeros(self.shape).index_copy_(0, self.slots, self.rows)

    def rows_at(self, slots: Tensor) -> Tensor:
        return self(slots[:, None], torch.ones_like(slots[:, None]))

    def forward(self, slots: Tensor, weights: Tensor) -> Tensor:
        return ChangedRows(self.slots, self.rows).read(slots, weights)

    def reset_own_tensors(self) -> None:
        self.rows.zero_()


def _make_room(table: WrittenTable, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """How many rows are written is known only once they are loaded."""
    count = len(state[f"{prefix}slots"])
    table.slots, table.rows = table.slots.new_zeros(count), table.rows.new_zeros(count, table.shape[1])
