"""Glimpses of a memory during training, for a time-lapse."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from pkm_explore.analysis.facts.learning_record import LearningRecord, recalled
from pkm_explore.analysis.prediction import batch_losses
from pkm_explore.analysis.reading.trace import trace_tokens
from pkm_explore.analysis.rows import Rows
from pkm_explore.analysis.slot_usage import Usage, weight_by_slot
from pkm_explore.analysis.windows import batched, windows_of
from pkm_explore.memory.probe import Call, probing
from pkm_explore.models.files import pack, unpack
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.manifest import reading_checked
from pkm_explore.models.packing import compressed, decompressed

if TYPE_CHECKING:
    import pandas

SNAPSHOTS = "snapshots.safetensors"
SENTENCES = (
    "The river flows north into the sea.",
    "She was born in 1867 and died in 1934.",
    'He said, "I do not know."',
)
WATCHED_SUBJECTS = 3  # of a model with facts, the first of whose questions join those sentences


@dataclass(frozen=True, eq=False)
class Snapshots:
    """Of one memory."""

    tokens_trained: Tensor
    """(snapshot,)"""
    loss: Tensor
    """(snapshot,), on held-out text."""
    slot_weights: Tensor
    """(snapshot, slot), summed over that text."""
    tokens_measured: int
    """The length of that text."""
    sentences: list[list[str]]
    """The tokens of a few fixed sentences."""
    slots: Tensor
    """(snapshot, token, head, k), for those sentences' tokens in a row."""
    weights: Tensor

    def __repr__(self) -> str:
        return f"<{len(self.loss)} snapshots over {int(self.tokens_trained[-1]):,} tokens of training>"

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each snapshot: tokens_trained, loss, usage, kl and dead."""
        columns = zip(self.tokens_trained.tolist(), self.loss.tolist(), self.slot_weights, strict=True)
        rows = ((tokens, loss, *Usage.of(weights)) for tokens, loss, weights in columns)
        return Rows(rows, ("tokens_trained", "loss", *Usage._fields)).to_frame()


def take_snapshot(model: LanguageModel, ids: list[int], tokens_trained: int) -> dict[str, Tensor]:
    """The network must be in evaluation mode."""
    totals = {layer: torch.zeros(memory.config.slots, dtype=torch.float64) for layer, memory in model.memories.items()}
    losses = []
    for batch in batched(model, windows_of(model, ids)):
        calls: list[Call] = []
        with probing(calls.append):
            losses.append(batch_losses(model, batch))
        for call in calls:
            slots, weights = (part[batch.served.flatten()].flatten() for part in (call.slots, call.weights))
            totals[model.layer_of(call.layer)] += weight_by_slot(slots, weights, call.layer.config.slots)
    snapshot = {"tokens_trained": torch.tensor(tokens_trained), "loss": torch.cat(losses).mean().cpu()}
    if model.knowledge.facts:
        snapshot["known"] = torch.from_numpy(np.packbits(recalled(model, model.knowledge.facts).numpy()))
    for layer, total in totals.items():
        traces = [trace_tokens(model, model.tokenizer.split(sentence), layer) for sentence in _sentences(model)]
        snapshot[f"{layer}.slot_weights"] = total.bfloat16()
        snapshot[f"{layer}.slots"] = torch.cat([trace.slots for trace in traces]).int()
        snapshot[f"{layer}.weights"] = torch.cat([trace.weights for trace in traces]).half()
    return snapshot


def _sentences(model: LanguageModel) -> list[str]:
    firsts = [facts[0] for facts in islice(model.knowledge.by_subject.values(), WATCHED_SUBJECTS)]
    return [*SENTENCES, *(fact.prompt + fact.answer for fact in firsts)]


def stacked(snapshots: list[dict[str, Tensor]], prefix: str = "") -> dict[str, Tensor]:
    return {prefix + name: torch.stack([snapshot[name] for snapshot in snapshots]) for name in snapshots[0]}


def snapshots_to_bytes(tensors: dict[str, Tensor], model: LanguageModel, tokens: int, compact: bool) -> bytes:
    """`tensors` are the stacked snapshots, perhaps with those of a twin and the facts' `sightings`."""
    if compact:
        large = {name: part.float() for name, part in tensors.items() if name.endswith(("slot_weights", "sightings"))}
        tensors = tensors | compressed(large)
    sentences = [model.tokenizer.split(text).pieces for text in _sentences(model)]
    return pack(tensors, {"tokens": tokens, "sentences": sentences})


def load_learning_record(folder: Path, model: LanguageModel) -> LearningRecord | None:
    if not (folder / SNAPSHOTS).exists():
        return None
    prompts = [fact.prompt for fact in model.stored_knowledge.facts]

    def bits(name: str) -> Tensor:
        return torch.from_numpy(np.unpackbits(tensors[name].numpy(), axis=1, count=len(prompts))).bool()

    with reading_checked(folder, SNAPSHOTS) as content:
        tensors = decompressed(unpack(content)[0])
        if "known" not in tensors:
            return None
        twin_known = bits("twin.known") if "twin.known" in tensors else None
        return LearningRecord(
            prompts, tensors["tokens_trained"], bits("known"), twin_known, tensors["sightings"].long()
        )


def load_snapshots(folder: Path, layer: int) -> Snapshots | None:
    if not (folder / SNAPSHOTS).exists():
        return None
    with reading_checked(folder, SNAPSHOTS) as content:
        stored, facts = unpack(content)
        tensors = decompressed(stored)
        slot_weights, slots, weights = (tensors[f"{layer}.{name}"] for name in ("slot_weights", "slots", "weights"))
        return Snapshots(
            tensors["tokens_trained"],
            tensors["loss"],
            slot_weights.float(),
            facts["tokens"],
            facts["sentences"],
            slots.long(),
            weights.float(),
        )
