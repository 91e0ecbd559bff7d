"""The slot index: what each slot did on a body of text."""

import zlib
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from pkm_explore.errors import UserError
from pkm_explore.models.files import pack, unpack, write_atomically
from pkm_explore.models.folder import reading
from pkm_explore.models.language_model import LanguageModel

INDEX = "index.safetensors"
STRONGEST, SAMPLED, TOP_TOKENS, BINS = 10, 6, 8, 20
BEFORE, AFTER = 90, 30  # characters of context
BREAK = "\0"  # between documents, and where text that no context needs was cut out


class Context(NamedTuple):
    before: str
    token: str
    after: str
    weight: float


@dataclass(frozen=True, eq=False)
class SlotIndex:
    """Of one memory. A read is one head taking one slot for one token."""

    text: str
    """The passages that the contexts point into."""
    source: str
    """Where the text came from, with its credit."""
    tokens: int
    regions: list[str]
    """A label for each region of the map."""
    head_weights: Tensor
    """(slot, head), summed over the text."""
    histogram: Tensor
    """(slot, BINS), reads by weight, in equal bins from 0 to 1."""
    starts: Tensor
    """(slot, STRONGEST + SAMPLED), where in `text` the strongest reads and then a random sample lie. −1 for none."""
    lengths: Tensor
    weights: Tensor
    fire_ids: Tensor
    """(slot, TOP_TOKENS), the tokens that gave a slot most weight."""
    fire_shares: Tensor
    """Their shares of its weight. 0 for none."""
    promoted_ids: Tensor
    """(slot, 3), or (slot, 0) if the model's unembedding is not known."""
    typical_pushes: Tensor
    """(vocabulary,), the unit in which a push on each token is given."""
    mean_gate: Tensor
    """(out_dim,)"""
    positions: Tensor
    """(slot, 2), on the map."""
    region_of: Tensor
    """(slot,)"""

    @cached_property
    def slot_weights(self) -> Tensor:
        return self.head_weights.sum(1)

    @cached_property
    def reads(self) -> Tensor:
        return self.histogram.sum(1)

    def strongest_tokens(self, slots: list[int]) -> list[list[str]]:
        """For each slot, the firing token of each of its strongest contexts."""
        spans = zip(self.starts[slots, :STRONGEST].tolist(), self.lengths[slots, :STRONGEST].tolist(), strict=True)
        return [[self.text[at : at + size] for at, size in zip(*span, strict=True) if at >= 0] for span in spans]

    def contexts(self, slot: int) -> tuple[list[Context], list[Context]]:
        """A slot's strongest contexts, and a sample of its others. Each list runs from strong to weak."""
        strongest: list[Context] = []
        weaker: list[Context] = []
        seen = {-1}
        columns = (part[slot].tolist() for part in (self.starts, self.lengths, self.weights))
        for place, (start, length, weight) in enumerate(zip(*columns, strict=True)):
            if start not in seen:
                seen.add(start)
                end = start + length
                before = self.text[max(start - BEFORE, 0) : start].rpartition(BREAK)[2]
                after = self.text[end : end + AFTER].partition(BREAK)[0]
                (strongest if place < STRONGEST else weaker).append(
                    Context(before, self.text[start:end], after, weight)
                )
        return strongest, sorted(weaker, key=lambda context: -context.weight)


_TENSORS = [field.name for field in fields(SlotIndex) if field.type is Tensor]


def save_indexes(indexes: dict[int, SlotIndex], model: LanguageModel, folder: Path) -> None:
    first = next(iter(indexes.values()))  # they are built together and share their text
    tensors = {f"{layer}.{name}": getattr(index, name) for layer, index in indexes.items() for name in _TENSORS}
    tensors["text"] = torch.frombuffer(bytearray(zlib.compress(first.text.encode(), 9)), dtype=torch.uint8)
    regions = {layer: index.regions for layer, index in indexes.items()}
    facts = {"model": model.fingerprint(), "source": first.source, "tokens": first.tokens, "regions": regions}
    write_atomically(folder / INDEX, pack(tensors, facts))


def load_indexes(model: LanguageModel, folder: Path) -> dict[int, SlotIndex]:
    """By layer. Empty if the folder has no index."""
    if not (folder / INDEX).exists():
        return {}
    with reading(folder / INDEX) as content:
        tensors, facts = unpack(content)
        if facts["model"] != model.fingerprint():
            raise UserError("it was built for other weights: rebuild it with pkm-explore index")
        text = zlib.decompress(tensors["text"].numpy().tobytes()).decode()
        return {
            layer: SlotIndex(
                text,
                facts["source"],
                facts["tokens"],
                facts["regions"][str(layer)],
                **{name: tensors[f"{layer}.{name}"] for name in _TENSORS},
            )
            for layer in model.memories
        }
