"""Three other ways to the answer of `product_topk`, for teaching and as oracles in the tests."""

import heapq

import torch
from torch import Tensor

from pkm_explore.memory.search import TopK, check_search


def flat_topk(scores_a: Tensor, scores_b: Tensor, k: int) -> TopK:
    """Brute force: score all n² slots."""
    check_search(scores_a, scores_b, k)
    every_slot = (scores_a[..., :, None] + scores_b[..., None, :]).flatten(-2)
    return TopK(*every_slot.topk(k))


def grid_topk(scores_a: Tensor, scores_b: Tensor, k: int) -> TopK:
    """The paper's way: score the k × k pairs of each half's best k."""
    n = check_search(scores_a, scores_b, k)
    side = min(k, n)
    best_a, rows = scores_a.topk(side)
    best_b, columns = scores_b.topk(side)
    scores, cells = flat_topk(best_a, best_b, k)
    return TopK(scores, rows.gather(-1, cells // side) * n + columns.gather(-1, cells % side))


def queue_topk(scores_a: Tensor, scores_b: Tensor, k: int) -> TopK:
    """Walk out from the best corner of the grid with a priority queue: O(k log k) after each half's best k."""
    n = check_search(scores_a, scores_b, k)
    best_a, rows = scores_a.topk(min(k, n))
    best_b, columns = scores_b.topk(min(k, n))
    walks = [
        _walk(a, b, k)
        for a, b in zip(*(best.reshape(-1, min(k, n)).tolist() for best in (best_a, best_b)), strict=True)
    ]
    ranks = torch.tensor(walks, dtype=torch.long, device=rows.device).view(*rows.shape[:-1], k, 2)
    rank_a, rank_b = ranks.unbind(-1)
    scores = best_a.gather(-1, rank_a) + best_b.gather(-1, rank_b)
    return TopK(scores, rows.gather(-1, rank_a) * n + columns.gather(-1, rank_b))


def _walk(a: list[float], b: list[float], k: int) -> list[tuple[int, int]]:
    """The ranks of the k best pairs of two lists that are sorted best first."""
    queue = [(-(a[0] + b[0]), 0, 0)]  # heapq pops the smallest, so scores are negated
    found: list[tuple[int, int]] = []
    while len(found) < k:
        _, r, s = heapq.heappop(queue)
        found.append((r, s))
        if s + 1 < len(b):
            heapq.heappush(queue, (-(a[r] + b[s + 1]), r, s + 1))
        if s == 0 and r + 1 < len(a):  # only a row's first cell opens the next row, so no pair is queued twice
            heapq.heappush(queue, (-(a[r + 1] + b[0]), r + 1, 0))
    return found
