"""The search on a CPU, in one pass: 16 searches at a time, one in each lane of a vector.

The scores of a block of tokens go straight from the multiplication into a knockout tournament, so they never leave
the cache. The backward pass touches only the k sub-keys that each search chose.
"""

from functools import lru_cache

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pkm_explore.memory.kernels import search_work
from pkm_explore.memory.kernels.networks import selection_network
from pkm_explore.memory.kernels.simd import (
    LANES,
    add_scaled,
    clear,
    dot,
    get,
    helper,
    hidden,
    kernel,
    load,
    multiply_add,
    prefetch,
    put,
    splat,
    store,
    vectors,
)
from pkm_explore.memory.kernels.tagged import LOSER, TAG, larger, pair, score_of, smaller, tag
from pkm_explore.memory.kernels.threads import in_parallel


def search(queries: Tensor, keys: Tensor, k: int) -> tuple[Tensor, Tensor]:
    tokens, heads, _ = queries.shape
    n = keys.shape[2]
    scores, slots = queries.new_empty((tokens, heads, k)), queries.new_empty((tokens, heads, k), dtype=torch.long)
    arrays = (part.detach().numpy() for part in (queries, keys, scores, slots))
    in_parallel(_search, -(-tokens * heads // LANES), search_work(queries, keys), *arrays, *_plan(n, k))
    return scores, slots


def search_backward(queries: Tensor, keys: Tensor, slots: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    by_query, by_key = torch.empty_like(queries), torch.empty_like(keys)
    arrays = (part.detach().numpy() for part in (queries, keys, slots, gradient, by_query, by_key))
    in_parallel(_search_backward, 2 * len(keys), 4 * slots.numel() * queries.shape[2], *arrays)
    return by_query, by_key


@lru_cache(maxsize=32)
def _plan(n: int, k: int) -> tuple[ndarray, ...]:
    """How many pairs of each row can win, and the networks for the finalists, for one round and for the pairs."""
    side = min(k, n)
    pairs_in_row = tuple(min(k // rank, n) for rank in range(1, side + 1))
    finals = selection_network((1,) * _power_of_two.py_func(side), side)
    one_round = selection_network((side,) + (1,) * (side - 1), side)
    return np.array(pairs_in_row), finals, one_round, selection_network(pairs_in_row, k)


@kernel
def _search(
    start: int, stop: int, queries: ndarray, keys: ndarray, scores: ndarray, slots: ndarray,
    pairs_in_row: ndarray, finals: ndarray, one_round: ndarray, pairs: ndarray,
) -> None:  # fmt: skip
    tokens, heads, k = slots.shape
    n, side = keys.shape[2], len(pairs_in_row)
    leaves = _power_of_two(n)
    floats = vectors(max(keys.shape[3], n, k), np.float32)
    tree, ranked = vectors(2 * leaves + 6, np.int64), vectors(2 * side, np.int64)
    work = vectors(max(pairs_in_row.sum(), 2 * side), np.int64)
    for block in range(start, stop):
        first = block * LANES  # searches are numbered head · tokens + token
        lanes = min(LANES, tokens * heads - first)
        for half in range(2):
            if first % tokens + lanes <= tokens and lanes > 4:
                _score_together(queries, keys, half, first, lanes, floats, tree, leaves)
            else:
                _score_one_by_one(queries, keys, half, first, lanes, floats, tree, leaves)
            _tournament(tree, n, side, lanes, finals, one_round, work)
            for rank in range(side):
                store(ranked, (half * side + rank) * LANES, load(work, rank * LANES))

        place = 0
        for r in range(side):
            for s in range(pairs_in_row[r]):
                store(work, place, pair(load(ranked, r * LANES), load(ranked, (side + s) * LANES), splat(n)))
                place += LANES
        _follow(pairs, work)
        for rank in range(k):
            store(floats, rank * LANES, score_of(load(work, rank * LANES)))
        for lane in range(lanes):
            out = ((first + lane) % tokens * heads + (first + lane) // tokens) * k
            for rank in range(k):
                put(scores, out + rank, get(floats, rank * LANES + lane))
                put(slots, out + rank, get(work, rank * LANES + lane) & TAG)


@helper
def _score_together(
    queries: ndarray, keys: ndarray, half: int, first: int, lanes: int, columns: ndarray, tree: ndarray, leaves: int
) -> None:
    """Tagged scores for tokens of one head, into the tree's leaves: a small matmul, with six sums in registers."""
    head, token = first // len(queries), first % len(queries)
    n, size = keys.shape[2], keys.shape[3]
    for lane in range(LANES):
        query = (2 * ((token + min(lane, lanes - 1)) * len(keys) + head) + half) * size
        for d in range(size):
            put(columns, d * LANES + lane, get(queries, query + d))
    last = ((2 * head + half) * n + n - 1) * size
    for i in range(0, n, 6):
        key = ((2 * head + half) * n + i) * size
        s0 = s1 = s2 = s3 = s4 = s5 = splat(0.0)
        for d in range(size):
            column = load(columns, d * LANES)
            s0 = multiply_add(splat(get(keys, key + d)), column, s0)
            s1 = multiply_add(splat(get(keys, min(key + 1 * size, last) + d)), column, s1)
            s2 = multiply_add(splat(get(keys, min(key + 2 * size, last) + d)), column, s2)
            s3 = multiply_add(splat(get(keys, min(key + 3 * size, last) + d)), column, s3)
            s4 = multiply_add(splat(get(keys, min(key + 4 * size, last) + d)), column, s4)
            s5 = multiply_add(splat(get(keys, min(key + 5 * size, last) + d)), column, s5)
        for offset, sums in enumerate((s0, s1, s2, s3, s4, s5)):
            store(tree, (leaves + i + offset) * LANES, tag(sums, splat(i + offset)))


@helper
def _score_one_by_one(
    queries: ndarray, keys: ndarray, half: int, first: int, lanes: int, floats: ndarray, tree: ndarray, leaves: int
) -> None:
    """The same for searches of different heads, as when a single token is generated."""
    tokens, heads, n, size = len(queries), len(keys), keys.shape[2], keys.shape[3]
    for lane in range(lanes):
        head, token = (first + lane) // tokens, (first + lane) % tokens
        query, key = (2 * (token * heads + head) + half) * size, (2 * head + half) * n * size
        for i in range(n):
            floats[i * LANES + lane] = dot(queries, query, keys, key + i * size, size)
    for i in range(n):
        store(tree, (leaves + i) * LANES, tag(load(floats, i * LANES), splat(i)))


@helper
def _tournament(
    tree: ndarray, n: int, side: int, lanes: int, finals: ndarray, one_round: ndarray, work: ndarray
) -> None:
    """Leave the best `side` of the n leaves at the start of `work`, best first.

    Node i is the better of nodes 2i and 2i + 1. The best of one level of the tree are all among the best of the level
    above and those whom they beat. So each level down sorts only 2 · side numbers, however wide it is.
    """
    leaves, width = _power_of_two(n), _power_of_two(side)
    for i in range(n, leaves):
        store(tree, (leaves + i) * LANES, splat(LOSER + i))
    for i in range(leaves - 1, width - 1, -1):
        store(tree, i * LANES, larger(load(tree, 2 * i * LANES), load(tree, (2 * i + 1) * LANES)))
    for i in range(width):
        store(work, i * LANES, load(tree, (width + i) * LANES))
    _follow(finals, work)
    levels = 0
    while width << levels < leaves:
        levels += 1
    for below in range(levels - 1, -1, -1):
        for rank in range(side - 1):  # whoever lost to the last of the best is not among them
            for lane in range(lanes):
                beaten = ((leaves + (get(work, rank * LANES + lane) & TAG)) >> below) ^ 1
                put(work, (side + rank) * LANES + lane, get(tree, beaten * LANES + lane))
        _follow(one_round, work)


@helper
def _follow(network: ndarray, work: ndarray) -> None:
    for step in range(len(network)):
        first, second = get(network, 2 * step) * LANES, get(network, 2 * step + 1) * LANES
        x, y = load(work, first), load(work, second)
        # If LLVM sees a store to the place just loaded it masks the store, which is three times slower on AMD.
        store(work, hidden(first), larger(x, y))
        store(work, hidden(second), smaller(x, y))


@helper
def _power_of_two(at_least: int) -> int:
    power = 1
    while power < at_least:
        power *= 2
    return power


@kernel
def _search_backward(
    start: int, stop: int, queries: ndarray, keys: ndarray, slots: ndarray, gradient: ndarray,
    by_query: ndarray, by_key: ndarray,
) -> None:  # fmt: skip
    """One item is one half of one head, so no two threads add to the same sub-key."""
    tokens, heads, k = slots.shape
    n, size = keys.shape[2], keys.shape[3]
    shares, last_user, used = vectors(n, np.float32), vectors(n, np.int64), vectors(k, np.int64)
    for item in range(start, stop):
        head, half = item // 2, item % 2
        clear(by_key, item * n * size, n * size)
        for sub_key in range(n):
            put(shares, sub_key, 0)
            put(last_user, sub_key, -1)
        for token in range(tokens):
            query, first = (token * 2 * heads + item) * size, (token * heads + head) * k
            for column in range(0, size, LANES):  # tokens lie too far apart for the processor to guess the next
                prefetch(queries, query + 4 * heads * size + column)
                prefetch(by_query, query + 4 * heads * size + column)
            for column in range(0, k, LANES // 2):
                prefetch(slots, first + 2 * heads * k + column)
                prefetch(gradient, first + 2 * heads * k + column)
            # The k slots lie in far fewer than k rows or columns, so first add up the share of each.
            count = 0
            for found in range(first, first + k):
                slot = np.uint32(get(slots, found))
                chosen = np.int64(slot % np.uint32(n) if half else slot // np.uint32(n))
                put(shares, chosen, get(shares, chosen) + get(gradient, found))
                put(used, count, chosen)
                count += get(last_user, chosen) != token
                put(last_user, chosen, token)
            clear(by_query, query, size)
            for place in range(count):
                key, share = (item * n + get(used, place)) * size, get(shares, get(used, place))
                put(shares, get(used, place), 0)
                add_scaled(by_query, query, share, keys, key, size)
                add_scaled(by_key, key, share, queries, query, size)
