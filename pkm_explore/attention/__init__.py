"""Two more ways to make attention cheaper: retrieve from a long input, or drop projections."""

from pkm_explore.attention.lean import KINDS, LeanAttention

__all__ = ["KINDS", "LeanAttention"]
