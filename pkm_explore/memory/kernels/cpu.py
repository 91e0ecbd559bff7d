"""The numba kernels."""

from pkm_explore.memory.kernels.cpu_search import search, search_backward
from pkm_explore.memory.kernels.cpu_values import KernelRowSums, row_dots, weighted_sum

__all__ = ["KernelRowSums", "row_dots", "search", "search_backward", "weighted_sum"]
