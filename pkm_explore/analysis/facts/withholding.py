"""A model as strangers may see it: without the passages of a private index, and without anything it was taught."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch

from pkm_explore.analysis.labels.label import Label
from pkm_explore.analysis.slot_index.slots import SlotReport, Slots
from pkm_explore.models.edits import Edits
from pkm_explore.models.folder import SHIPPED, WEIGHTS
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.manifest import CONFIG, Manifest


def has_shipped_weights(folder: Path | None) -> bool:
    """Such a model's stored facts are public, also in a saved copy."""
    if folder is None or not (folder / CONFIG).exists():
        return False
    shipped = {Manifest.read(own).files[WEIGHTS] for own in SHIPPED.values()}
    return Manifest.read(folder).files.get(WEIGHTS) in shipped


def has_private_weights(model: LanguageModel, folder: Path | None) -> bool:
    stored = model.stored_knowledge
    return bool(stored.facts or stored.readers or stored.erased) and not has_shipped_weights(folder)


def was_taught(model: LanguageModel) -> bool:
    """Prose and forgotten facts leave no record but their line in the history."""
    told = any(line.startswith(("Taught", "Learned", "Forgot")) for line in model.edits.history)
    return told or bool(model.edits.knowledge.facts)


def withholding(slots: Slots) -> "PublicSlots":
    """What is private is taken out, so that no view can show it, and no figure can depend on it.

    A model's edits are added up row by row, so if one of them taught it something, they all have to go.
    """
    model, index = slots.model, slots.index
    public = replace(model, edits=Edits()) if was_taught(model) else model
    if index is not None and not index.shareable:
        return PublicSlots(public, slots.layer, index.without_passages(), passages_withheld=index.has_passages)
    return PublicSlots(public, slots.layer, index)


@dataclass(frozen=True)
class PublicSlots(Slots):
    passages_withheld: bool = False

    @cached_property
    def rewritten(self) -> set[int]:
        """Edited, and not just silenced. What such a slot now promotes would tell what the edit was."""
        edited = torch.tensor(sorted(self.edited), dtype=torch.long)
        return set(edited[self.model.values(self.layer, edited).any(1).cpu()].tolist())

    def labels(self, slots: list[int]) -> list[Label]:
        labels = zip(slots, super().labels(slots), strict=True)
        return [label._replace(promotes="(edited)") if slot in self.rewritten else label for slot, label in labels]

    def report(self, slot: int, brief: bool = False) -> SlotReport:
        return replace(super().report(slot, brief), withheld=self.passages_withheld)
