"""The search on a GPU: cuBLAS scores the sub-keys, and one warp walks the grid of pairs for each token and head.

The walk is that of `queue_topk`. It asks for a half's next best sub-key only when it reaches that row or column,
which is far fewer than k times.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

TAKEN = constexpr(-(2**31))  # below every score


def search(queries: Tensor, keys: Tensor, k: int) -> tuple[Tensor, Tensor]:
    tokens, heads, _ = queries.shape
    n = keys.shape[2]
    sub_key_scores = torch.bmm(_by_half(queries), keys.flatten(0, 1).mT)  # (head and half, token, n)
    scores = queries.new_empty((tokens, heads, k), dtype=torch.float32)
    slots = torch.empty_like(scores, dtype=torch.long)
    block_n, block_k = triton.next_power_of_2(n), triton.next_power_of_2(k)
    with torch.cuda.device_of(queries):
        _walk[tokens, heads](sub_key_scores, scores, slots, n, k, block_n, block_k, num_warps=max(1, block_n // 1024))
    return scores, slots


def search_backward(queries: Tensor, keys: Tensor, slots: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    tokens, heads, k = slots.shape
    n = keys.shape[2]
    by_sub_key = queries.new_zeros((2 * heads, tokens, n))
    block_k = triton.next_power_of_2(k)
    with torch.cuda.device_of(queries):
        _spread[tokens, heads](slots, gradient, by_sub_key, n, k, block_k, num_warps=max(1, block_k // 32))
    query_gradient = torch.empty_like(queries)
    torch.bmm(by_sub_key, keys.flatten(0, 1), out=_by_half(query_gradient))
    return query_gradient, torch.bmm(by_sub_key.mT, _by_half(queries)).view_as(keys)


def _by_half(queries: Tensor) -> Tensor:
    """(token, head, key_dim) as (head and half, token, key_dim / 2), without a copy."""
    return queries.view(len(queries), 2 * queries.shape[1], -1).transpose(0, 1)


@triton.jit
def _ordered(scores: tensor) -> tensor:
    """Integers that sort as the scores do, with NaN first. A warp finds the largest integer in one instruction."""
    bits = scores.to(tl.int32, bitcast=True)
    return tl.where(scores != scores, 0x7FFFFFFF, bits ^ ((bits >> 31) & 0x7FFFFFFF))


@triton.jit
def _score(ordered: tensor) -> tensor:
    return (ordered ^ ((ordered >> 31) & 0x7FFFFFFF)).to(tl.float32, bitcast=True)


@triton.jit
def _best(ordered: tensor, places: tensor) -> tuple[tensor, tensor]:
    best = tl.max(ordered, 0)
    return best, tl.min(tl.where(ordered == best, places, 0x7FFFFFFF), 0)


@triton.jit
def _item(vector: tensor, places: tensor, place: tensor) -> tensor:
    return tl.sum(tl.where(places == place, vector, 0), 0)


@triton.jit
def _rank_next(
    remaining: tensor, sub_keys: tensor, best: tensor, best_sub_keys: tensor, here: tensor
) -> tuple[tensor, tensor, tensor]:
    """Move a half's best remaining sub-key to the rank where `here` is true."""
    score, sub_key = _best(remaining, sub_keys)
    remaining = tl.where(sub_keys == sub_key, TAKEN, remaining)
    return remaining, tl.where(here, score, best), tl.where(here, sub_key, best_sub_keys)


@triton.jit
def _walk(
    sub_key_scores: tensor, scores: tensor, slots: tensor,
    N: constexpr, K: constexpr, BLOCK_N: constexpr, BLOCK_K: constexpr,
) -> None:  # fmt: skip
    token, head, tokens = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.num_programs(0).to(tl.int64)
    sub_keys, ranks = tl.arange(0, BLOCK_N), tl.arange(0, BLOCK_K)
    first = sub_key_scores + (2 * head * tokens + token) * N + sub_keys
    a = tl.where(sub_keys < N, _ordered(tl.load(first, sub_keys < N).to(tl.float32)), TAKEN)
    b = tl.where(sub_keys < N, _ordered(tl.load(first + tokens * N, sub_keys < N).to(tl.float32)), TAKEN)

    zeros = tl.zeros((BLOCK_K,), tl.int32)
    a, best_a, rows = _rank_next(a, sub_keys, zeros, zeros, ranks == 0)
    b, best_b, columns = _rank_next(b, sub_keys, zeros, zeros, ranks == 0)
    # Each row of the grid offers its best pair not yet taken: `reached` is that pair's rank in b, `partner` its score.
    reached, partner, open_rows = zeros, zeros + _item(best_b, ranks, 0), 1
    found_scores, found_slots = zeros, zeros
    for place in range(K):
        offers = _ordered(_score(best_a) + _score(partner))
        score, r = _best(tl.where((ranks < open_rows) & (reached < N), offers, TAKEN), ranks)
        s = _item(reached, ranks, r)
        found_scores = tl.where(ranks == place, score, found_scores)
        found_slots = tl.where(ranks == place, _item(rows, ranks, r) * N + _item(columns, ranks, s), found_slots)
        if (s == 0) & (r + 1 < N):
            a, best_a, rows = _rank_next(a, sub_keys, best_a, rows, ranks == r + 1)
            open_rows += 1
        if s == tl.max(reached, 0):
            b, best_b, columns = _rank_next(b, sub_keys, best_b, columns, ranks == s + 1)
        reached = tl.where(ranks == r, s + 1, reached)
        partner = tl.where(ranks == r, _item(best_b, ranks, s + 1), partner)

    out = (token * tl.num_programs(1) + head) * K + ranks
    tl.store(scores + out, _score(found_scores), ranks < K)
    tl.store(slots + out, found_slots, ranks < K)


@triton.jit
def _spread(
    slots: tensor, gradient: tensor, by_sub_key: tensor, N: constexpr, K: constexpr, BLOCK_K: constexpr
) -> None:
    """Give each sub-key the summed gradient of the slots in its row or column. No atomics, so the sums repeat."""
    token, head, tokens = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.num_programs(0).to(tl.int64)
    ranks = tl.arange(0, BLOCK_K)
    found = (token * tl.num_programs(1) + head) * K + ranks
    slot = tl.load(slots + found, ranks < K, 0).to(tl.int32)
    share = tl.load(gradient + found, ranks < K, 0)
    for half in tl.static_range(2):
        sub_key = slot % N if half else slot // N
        total = tl.sum(tl.where(sub_key[:, None] == sub_key[None, :], share[None, :], 0), 1)
        tl.store(by_sub_key + ((2 * head + half) * tokens + token) * N + sub_key, total, ranks < K)
