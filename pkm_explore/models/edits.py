"""An edit is a few changed rows laid over a memory's values. The table itself is never written."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.memory import ProductKeyMemory
from pkm_explore.memory.probe import Call, Probe
from pkm_explore.models.facts import Knowledge

Memories = dict[int, ProductKeyMemory]


class ChangedRows(NamedTuple):
    slots: Tensor  # (row,), ascending
    changes: Tensor  # (row, value_dim), added to the values

    def read(self, slots: Tensor, weights: Tensor) -> Tensor:
        """Weighted sums of the changes, which are zero for most slots: (bag, read) twice -> (bag, value_dim)."""
        if len(self.slots) == 0:
            return self.changes.new_zeros(len(slots), self.changes.shape[1])
        places, weights = self.find(slots, weights)
        return F.embedding_bag(places, self.changes, per_sample_weights=weights.to(self.changes.dtype), mode="sum")

    def find(self, slots: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Each read's place among these rows, and its weight, which becomes zero if its slot is not among them."""
        places = torch.searchsorted(self.slots, slots.contiguous()).clamp(max=len(self.slots) - 1)
        return places, weights * (self.slots[places] == slots)


@dataclass(frozen=True, eq=False)
class Edits:
    rows: dict[int, ChangedRows] = field(default_factory=dict)
    """By layer. A table that layers share is listed under the first of them, and its edits reach them all."""
    history: tuple[str, ...] = ()
    """What was done, in words."""
    knowledge: Knowledge = field(default_factory=Knowledge)
    """The facts that were taught."""

    def adding(self, memories: Memories, layer: int, slots: Tensor, changes: Tensor, description: str) -> "Edits":
        owner = _owner(memories, memories[layer])
        if owner in self.rows:
            slots, changes = (torch.cat(pair) for pair in zip(self.rows[owner], (slots, changes), strict=True))
        distinct, places = slots.unique(return_inverse=True)
        summed = changes.new_zeros(len(distinct), changes.shape[1]).index_add(0, places, changes)
        return Edits({**self.rows, owner: ChangedRows(distinct, summed)}, (*self.history, description), self.knowledge)

    def changes_of(self, memories: Memories, layer: int, slots: Tensor) -> Tensor | float:
        rows = self.rows.get(_owner(memories, memories[layer]))
        return 0.0 if rows is None else rows.read(slots[:, None], torch.ones_like(slots[:, None]))

    def edited_slots(self, memories: Memories, layer: int) -> Tensor:
        rows = self.rows.get(_owner(memories, memories[layer]))
        return torch.zeros(0, dtype=torch.long) if rows is None else rows.slots

    def probe(self, memories: Memories) -> Probe:
        def add_changes(call: Call) -> Tensor | None:
            rows = self.rows.get(_owner(memories, call.layer)) if self.rows else None
            if rows is None:
                return None
            # The output is linear in the values, gate or no gate, so the changes can be read on their own.
            return call.output + call.layer.gated(call.input, rows.read(*call.layer.bags(call.slots, call.weights)))

        return add_changes


def _owner(memories: Memories, memory: ProductKeyMemory) -> int:
    return next(layer for layer, other in memories.items() if other.values is memory.values)
