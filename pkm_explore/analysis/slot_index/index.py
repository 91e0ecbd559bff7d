"""The slot index: what each slot did on a body of text."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

INDEX = "index.safetensors"
STRONGEST, SAMPLED, TOP_TOKENS, BINS = 10, 6, 8, 20
BEFORE, AFTER = 90, 30  # characters of context
BREAK = "\0"  # between documents, and where text that no context needs was cut out
NO_REGION = 255  # of an empty slot, which is not on the map
NO_PASSAGES = (
    "This model came without the passages of its slot index, so its slots have no contexts to show. To get them, put "
    "its .passages file beside the model folder, or index a text of your own with pkm-explore index."
)


class Context(NamedTuple):
    before: str
    token: str
    after: str
    weight: float


class SlotName(NamedTuple):
    fires_on: str
    promoted: list[int]
    """The ids of up to three tokens."""


class MapLayout(NamedTuple):
    positions: Tensor
    region_of: Tensor


@dataclass(frozen=True, eq=False)
class SlotIndex:
    """Of one memory. A read is one head taking one slot for one token."""

    text: str
    """The passages that the contexts point into. Empty, with no reads in it, if a model came without them."""
    source: str
    """Where the text came from, with its credit."""
    tokens: int
    regions: list[str]
    """A label for each region of the map."""
    names: list[SlotName]
    """Of every slot. They quote the text, so they go with the passages. Empty in a fact memory and in older indexes."""
    head_weights: Tensor
    """(slot, head), summed over the text."""
    histogram: Tensor
    """(slot, BINS), reads by weight, in equal bins from 0 to 1."""
    starts: Tensor
    """(slot, STRONGEST + SAMPLED), where in `text` the strongest reads and then a random sample lie. −1 for none."""
    lengths: Tensor
    weights: Tensor
    fire_ids: Tensor
    """(slot, TOP_TOKENS), the tokens that gave a slot most weight. `text_of` in labels.py reads these ids."""
    fire_shares: Tensor
    """Their shares of its weight. 0 for none."""
    typical_pushes: Tensor
    """(vocabulary,), the unit in which a push on each token is given."""
    mean_gate: Tensor
    """(out_dim,)"""
    positions: Tensor
    """(slot, 2), on the map."""
    region_of: Tensor
    """(slot,)"""
    shareable: bool = False
    """Its passages were put inside the model folder on purpose, so a copy of the model keeps them inside too."""

    def __repr__(self) -> str:
        return f"<SlotIndex of {len(self.positions):,} slots, on {self.tokens:,} tokens>"

    @property
    def has_passages(self) -> bool:
        return bool(self.text)

    @cached_property
    def slot_weights(self) -> Tensor:
        return self.head_weights.sum(1)

    @cached_property
    def squared_weights(self) -> Tensor:
        """(slot,), for an average token. Each read counts as the middle of its bin."""
        return self.histogram.float() @ ((torch.arange(BINS) + 0.5) / BINS).square() / self.tokens

    @cached_property
    def reads(self) -> Tensor:
        return self.histogram.sum(1)

    @property
    def layout(self) -> MapLayout:
        return MapLayout(self.positions, self.region_of)

    def without_passages(self) -> "SlotIndex":
        """With nothing that quotes the text, as someone gets it who is given only the model folder."""
        return replace(self, text="", names=[], **no_reads(len(self.positions)))

    def brief(self) -> "SlotIndex":
        """With fewer contexts and tokens for each slot, and rounder numbers, so that it takes a third of the space."""
        is_kept = torch.isin(torch.arange(STRONGEST + SAMPLED), torch.tensor([0, 1, 2, STRONGEST]))
        is_heavy = torch.arange(TOP_TOKENS) < TOP_TOKENS // 2
        return replace(
            self,
            head_weights=self.head_weights.bfloat16().float(),
            starts=self.starts.where(is_kept, -1),
            lengths=self.lengths * is_kept,
            weights=self.weights.round(decimals=2) * is_kept,
            fire_ids=self.fire_ids * is_heavy,
            fire_shares=self.fire_shares.round(decimals=2) * is_heavy,
            positions=(self.positions * 64).round() / 64,
        )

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


def no_reads(slots: int) -> dict[str, Any]:
    """The fields that point into the text, for an index that has none."""
    shape = slots, STRONGEST + SAMPLED
    return {
        "starts": torch.full(shape, -1, dtype=torch.int32),
        "lengths": torch.zeros(shape, dtype=torch.uint8),
        "weights": torch.zeros(shape, dtype=torch.float16),
    }
