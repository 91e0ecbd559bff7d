"""A slot's label is drawn from evidence: a sample of its reads that favours the strong ones."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pkm_explore.analysis.labels.label import can_be_named
from pkm_explore.analysis.labels.triggers import SampledRead, fires_on, folded
from pkm_explore.analysis.promotion import Lens
from pkm_explore.analysis.slot_index.index import SlotName

NO_TOKEN = -1
MOST_PROMOTED = 3
# The push that a token needs if it came next once, twice, three times or more often. 1 is the slot's usual push.
LEAST_PUSHES = torch.tensor([3.0, 2.5, 2.0, 1.5])


class Evidence(NamedTuple):
    """Each is (slot, read)."""

    starts: Tensor
    """Where the token stands in the text, or −1 if the slot has no more reads."""
    lengths: Tensor
    strengths: Tensor
    """How much the read counts for."""
    next_ids: Tensor
    """The token that came next, or NO_TOKEN."""


def strength(weights: Tensor) -> Tensor:
    """Most reads are faint, and say little of a slot. Cubing the weights lets the strong ones decide."""
    return weights * weights * weights


@dataclass(frozen=True, eq=False)
class Namer:
    """Names the slots of one memory from their reads in one text."""

    text: str
    vocabulary: list[str]
    rates: Tensor
    """(vocabulary,), each token's share of the text."""
    lens: Lens | None
    """None if the model's unembedding is not known."""

    def names(self, slots: Tensor, evidence: Evidence) -> list[SlotName]:
        names: list[SlotName] = []
        for some, *columns in zip(*(part.split(128) for part in (slots, *evidence)), strict=True):
            own = Evidence(*columns)
            shares = _shares(own)
            names += map(SlotName, self._fires_on(own, shares), self._promoted(some, own.next_ids, shares))
        return names

    def _fires_on(self, evidence: Evidence, shares: Tensor) -> list[str]:
        columns = (part.tolist() for part in (evidence.starts, evidence.starts + evidence.lengths, shares))
        samples = (zip(*row, strict=True) for row in zip(*columns, strict=True))
        return [
            fires_on(self.text, [SampledRead(*read) for read in reads if read[2] > 0], self._folded_rates)
            for reads in samples
        ]

    def _promoted(self, slots: Tensor, next_ids: Tensor, shares: Tensor) -> list[list[int]]:
        """Of the tokens that came next, and more often than they do elsewhere, those that the slot pushes up most.

        A token that came next only once needs a strong push, which few tokens get by chance.
        """
        if self.lens is None:
            return [[] for _ in slots]
        is_read = (shares > 0) & (next_ids != NO_TOKEN)
        ids = next_ids.long().clamp(min=0)
        same = ((ids[:, :, None] == ids[:, None, :]) & is_read[:, None, :]).float()  # (slot, read, read)
        times, share = same.sum(2), (same @ shares[:, :, None])[..., 0]
        push = self.lens.relative_pushes(self.lens.directions(slots), ids)
        is_pushed = push >= LEAST_PUSHES[(times.long() - 1).clamp(0, len(LEAST_PUSHES) - 1)]
        is_supported = is_read & is_pushed & (share >= 2 * self.rates[ids])
        merits, order = (push * (times + 1).log()).where(is_supported, 0).sort(descending=True, stable=True)
        rows = zip(ids.gather(1, order).tolist(), (merits > 0).sum(1).tolist(), strict=True)
        supported = (dict.fromkeys(ranked[:count]) for ranked, count in rows)
        return [[token for token in ids if can_be_named(self.vocabulary[token])][:MOST_PROMOTED] for ids in supported]

    @cached_property
    def _folded_rates(self) -> dict[str, float]:
        rates: dict[str, float] = defaultdict(float)
        for token, rate in zip(self.vocabulary, self.rates.tolist(), strict=True):
            rates[folded(token)] += rate
        return rates


def _shares(evidence: Evidence) -> Tensor:
    """Each read's share of its slot's strength. A place that several heads read is evidence only once."""
    starts, order = evidence.starts.sort(stable=True)
    is_new = torch.ones_like(starts, dtype=torch.bool)
    is_new[:, 1:] = starts[:, 1:] != starts[:, :-1]
    counts = torch.zeros_like(is_new).scatter(1, order, is_new & (starts >= 0))
    return torch.nn.functional.normalize(evidence.strengths.where(counts, 0), p=1, dim=1, eps=1e-30)
