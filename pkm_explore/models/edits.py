"""An edit is a few changed rows laid over a memory's values, and perhaps its sub-keys. The memory is never written."""

from dataclasses import dataclass, field, replace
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


class ChangedKeys(NamedTuple):
    sub_keys: Tensor  # (change,), numbered through all heads and halves. One may come up several times.
    key_changes: Tensor  # (change, key_dim / 2), added to them

    def added_to(self, keys: Tensor) -> Tensor:
        return keys.flatten(0, 2).index_add(0, self.sub_keys, self.key_changes).view_as(keys)


@dataclass(frozen=True, eq=False)
class Edits:
    rows: dict[int, ChangedRows] = field(default_factory=dict)
    """By layer. A table that layers share is listed under the first of them, and its edits reach them all."""
    history: tuple[str, ...] = ()
    """What was done, in words."""
    knowledge: Knowledge = field(default_factory=Knowledge)
    """The facts that were taught."""
    keys: dict[int, ChangedKeys] = field(default_factory=dict)
    """By layer. They lead the new subjects of a fact memory to slots of their own."""

    @torch.inference_mode(False)  # or no gradient could pass through the edited model
    def adding(self, memories: Memories, layer: int, slots: Tensor, changes: Tensor, description: str) -> "Edits":
        owner = _owner(memories, memories[layer])
        if owner in self.rows:
            slots, changes = (torch.cat(pair) for pair in zip(self.rows[owner], (slots, changes), strict=True))
        distinct, places = slots.unique(return_inverse=True)
        # Not detached: lesson 10 takes gradients through `model.add_to_values`.
        summed = changes.new_zeros(len(distinct), changes.shape[1]).index_add(0, places, changes)
        rows = {**self.rows, owner: ChangedRows(distinct, summed)}
        return replace(self, rows=rows, history=(*self.history, description))

    def adding_keys(self, layer: int, changed: ChangedKeys) -> "Edits":
        if layer in self.keys:
            changed = ChangedKeys(*map(torch.cat, zip(self.keys[layer], changed, strict=True)))
        return replace(self, keys={**self.keys, layer: changed})

    def edited_keys(self, memories: Memories) -> dict[ProductKeyMemory, Tensor]:
        return {memories[layer]: changed.added_to(memories[layer].keys) for layer, changed in self.keys.items()}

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
