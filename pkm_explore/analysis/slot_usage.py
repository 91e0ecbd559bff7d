"""How much weight each slot gets, and how evenly the slots are used."""

import math
from typing import NamedTuple

from torch import Tensor


def weight_by_slot(slots: Tensor, weights: Tensor, count: int) -> Tensor:
    """Reads of any shape -> (count,), the summed weight of each slot. Add the results up to tally a long text.

    The sums are in float64, so that small weights still count after millions of tokens. They are made on the CPU,
    since Apple's GPU has no float64.
    """
    return slots.flatten().cpu().bincount(weights.detach().flatten().cpu().double(), minlength=count).double()


class Usage(NamedTuple):
    """Both figures depend on how much text was read."""

    usage: float
    """The share of slots that got any weight."""
    kl: float
    """From even use, in nats: 0 if all slots get the same weight, ln(slots) if one gets it all."""
    dead: int

    @classmethod
    def of(cls, slot_weights: Tensor) -> "Usage":
        totals = slot_weights.cpu().double()
        shares = totals / totals.sum().clamp(min=1e-30)
        used = int((shares > 0).sum())
        return cls(used / len(shares), math.log(len(shares)) + shares.xlogy(shares).sum().item(), len(shares) - used)
