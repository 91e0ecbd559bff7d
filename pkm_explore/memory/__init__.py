"""The method: search, layer, query normalisation and optimiser. Knows nothing of text."""

from pkm_explore.memory.config import MemoryConfig
from pkm_explore.memory.distributed import distribute, share_statistics
from pkm_explore.memory.kernels import reference_path
from pkm_explore.memory.layer import ProductKeyMemory
from pkm_explore.memory.optimizer import MemoryOptimizer, make_optimizer
from pkm_explore.memory.search import TopK, product_topk
from pkm_explore.memory.simple_search import flat_topk, grid_topk, queue_topk
from pkm_explore.memory.steps import LookupSteps, explain_lookup

__all__ = [
    "LookupSteps",
    "MemoryConfig",
    "MemoryOptimizer",
    "ProductKeyMemory",
    "TopK",
    "distribute",
    "explain_lookup",
    "flat_topk",
    "grid_topk",
    "make_optimizer",
    "product_topk",
    "queue_topk",
    "reference_path",
    "share_statistics",
]
