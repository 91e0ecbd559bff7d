"""What each kind of lean attention costs, by formula. The tests hold the formulas to the real layers."""

from typing import NamedTuple

from pkm_explore.attention.lean import DROPPED, KINDS, PROJECTIONS
from pkm_explore.errors import UserError


class AttentionCost(NamedTuple):
    parameters: int
    multiplications: int
    """In the matrix products of one forward pass over one sequence of the full length."""


def attention_cost(kind: str, dim: int, heads: int, length: int) -> AttentionCost:
    """For `LeanAttention(dim, heads, kind, max_length=length)`, not causal."""
    if kind not in KINDS:
        raise UserError(f"Unknown attention kind {kind!r}: choose from {', '.join(KINDS)}.")
    projections = len(PROJECTIONS) - len(DROPPED.get(kind, ()))
    weights = projections * dim**2 // (heads if kind == "block_diagonal" else 1) + dim**2  # the output is always full
    parameters = weights + (projections + 1) * dim
    multiplications = length * weights + 2 * length**2 * dim  # scores, then the weighted sum of values
    if kind == "super":
        return AttentionCost(parameters + length**2 + length, multiplications + length**2 * dim)
    return AttentionCost(parameters, multiplications)


def break_even(dim: int, heads: int) -> AttentionCost:
    """For each measure, the shortest length at which super attention costs at least as much as standard attention."""

    def first_length(measure: int) -> int:
        return next(
            length
            for length in range(1, 2 * dim + 1)  # at 2·dim, mixing takes as many products as the two lost projections
            if attention_cost("super", dim, heads, length)[measure]
            >= attention_cost("standard", dim, heads, length)[measure]
        )

    return AttentionCost(first_length(0), first_length(1))
