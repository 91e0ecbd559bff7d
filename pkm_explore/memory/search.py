"""Find the best k of n² slots without scoring them all.

Slot (i, j) has the number `i * n + j` and the score `a[i] + b[j]`. Sort each half's scores and count ranks from 1.
The pair of ranks (r, s) is matched or beaten by every pair (r' ≤ r, s' ≤ s), and there are r·s − 1 of those. So the
best k are all among the pairs with r·s ≤ k: 119 pairs for k = 32, however large n is.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor


class TopK(NamedTuple):
    scores: Tensor  # (..., k), best first
    slots: Tensor  # (..., k)


def product_topk(scores_a: Tensor, scores_b: Tensor, k: int) -> TopK:
    """The k best sums `scores_a[..., i] + scores_b[..., j]` and their slots `i * n + j`. Exact, for 1 ≤ k ≤ n²."""
    n = check_search(scores_a, scores_b, k)
    best_a, rows = scores_a.topk(min(k, n))
    best_b, columns = scores_b.topk(min(k, n))
    rank_a, rank_b = pairs_that_can_win(k, n, scores_a.device)
    scores, winners = (best_a[..., rank_a] + best_b[..., rank_b]).topk(k)
    # `winners` are places in the list of pairs. Go back to ranks, and from ranks to sub-key numbers.
    return TopK(scores, rows.gather(-1, rank_a[winners]) * n + columns.gather(-1, rank_b[winners]))


@lru_cache(maxsize=32)
@torch.inference_mode(False)  # the cached tensors must also serve calls that train
def pairs_that_can_win(k: int, n: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The pairs of ranks with r·s ≤ k, as two lists of ranks counted from 0."""
    ranks = torch.arange(1, min(k, n) + 1, device="cpu")
    rank_a, rank_b = (ranks[:, None] * ranks <= k).nonzero().T.contiguous().to(device, non_blocking=True)
    return rank_a, rank_b


def check_search(scores_a: Tensor, scores_b: Tensor, k: int) -> int:
    """Refuse an impossible search, and return n."""
    if scores_a.shape != scores_b.shape or scores_a.ndim == 0:
        raise ValueError(
            f"scores_a and scores_b need the same shape (..., n), not {tuple(scores_a.shape)} and "
            f"{tuple(scores_b.shape)}"
        )
    n = scores_a.shape[-1]
    if not 1 <= k <= n * n:
        raise ValueError(f"k must be between 1 and n² = {n * n}, not {k}")
    return n
