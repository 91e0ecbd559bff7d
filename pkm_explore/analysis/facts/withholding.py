"""A memory's slots as strangers may see them: without the passages of a private index, or anyone's own facts."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch

from pkm_explore.analysis.labels.label import Label
from pkm_explore.analysis.slot_index.slots import SlotReport, Slots
from pkm_explore.models.facts import Knowledge

UNNAMED = Label("written, but not named on this page", "")


def withholding(slots: Slots, facts_are_public: bool) -> "PublicSlots":
    """What is private is taken out, so that no view can show it. The model predicts as it did, with its edits."""
    model, index = slots.model, slots.index
    stored = model.stored_knowledge if facts_are_public else Knowledge()
    public = replace(model, stored_knowledge=stored, edits=replace(model.edits, knowledge=Knowledge()))
    # The index of a fact memory quotes its facts.
    if index is not None and (not index.shareable or (slots.holds_facts and not facts_are_public)):
        return PublicSlots(public, slots.layer, index.without_passages(), passages_withheld=index.has_passages)
    return PublicSlots(public, slots.layer, index)


@dataclass(frozen=True)
class PublicSlots(Slots):
    passages_withheld: bool = False

    @cached_property
    def rewritten(self) -> set[int]:
        """Edited, and not just silenced. What such a slot now promotes would tell what was taught."""
        edited = torch.tensor(sorted(self.edited), dtype=torch.long)
        return set(edited[self.model.values(self.layer, edited).any(1).cpu()].tolist())

    @cached_property
    def unnamed(self) -> set[int]:
        """In a fact memory, the slots that were written for facts that have been taken out."""
        return set(self.filled.tolist()) - set(self.model.knowledge.readers) if self.holds_facts else set()

    def labels(self, slots: list[int]) -> list[Label]:
        return [self._public(slot, label) for slot, label in zip(slots, super().labels(slots), strict=True)]

    def report(self, slot: int, brief: bool = False) -> SlotReport:
        report = super().report(slot, brief)
        if self.holds_facts and (slot in self.rewritten or slot in self.unnamed):
            return replace(report, facts=[], strongest=[], weaker=[], withheld=True)
        return replace(report, withheld=self.passages_withheld)

    def _public(self, slot: int, label: Label) -> Label:
        if slot in self.unnamed:
            return UNNAMED
        return label._replace(promotes="(edited)") if slot in self.rewritten else label
