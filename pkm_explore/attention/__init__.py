"""Two more ways to make attention cheaper: retrieve from a long input, or drop projections."""

from pkm_explore.attention.lean import KINDS, LeanAttention
from pkm_explore.attention.unlimiformer import Document, Retrieval, Unlimiformer

__all__ = ["KINDS", "Document", "LeanAttention", "Retrieval", "Unlimiformer"]
