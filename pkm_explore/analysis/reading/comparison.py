"""What two tokens read in common and apart."""

from typing import NamedTuple

import torch
from torch import Tensor

from pkm_explore.analysis.reading.trace import Trace


class Overlap(NamedTuple):
    """Lists of (slot, the first token's weight, the second's), strongest first."""

    shared: list[tuple[int, float, float]]
    only_first: list[tuple[int, float, float]]
    only_second: list[tuple[int, float, float]]
    shared_weight: float
    """0 if they read no slot in common, 1 if they read exactly alike."""


def overlap(first: Trace, first_token: int, second: Trace, second_token: int) -> Overlap:
    a, b = dict(first.strongest(first_token)), dict(second.strongest(second_token))
    shared = sorted(((slot, a[slot], b[slot]) for slot in a if slot in b), key=lambda row: -min(row[1:]))
    return Overlap(
        shared,
        [(slot, weight, 0.0) for slot, weight in a.items() if slot not in b],
        [(slot, 0.0, weight) for slot, weight in b.items() if slot not in a],
        sum(min(row[1:]) for row in shared) / first.slots.shape[1],
    )


def likeness(trace: Trace, other: Trace, token: int) -> Tensor:
    """For each token of `trace`, the weight that it shares with one token of `other`, from 0 to 1."""
    shared = (trace.weight_on(slot).clamp(max=weight) for slot, weight in other.strongest(token))
    return sum(shared, torch.zeros(len(trace.tokens))) / trace.slots.shape[1]
