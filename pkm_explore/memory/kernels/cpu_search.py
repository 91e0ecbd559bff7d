"""The search on a CPU, in one pass: 16 searches at a time, one in each lane of a vector.

The scores of a block of tokens go straight from the multiplication into a knockout tournament, so they never leave
the cache. The backward pass touches only the k sub-keys that each search chose.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from pkm_explore.memory.kernels.networks import selection_network
from pkm_explore.memory.kernels.simd import (
    LANES,
    add_scaled,
    clear,
    dot,
    get,
    helper,
    kernel,
    larger,
    load,
    multiply_add,
    pair,
    put,
    score_of,
    smaller,
    splat,
    store,
    tag,
    vectors,
)
from pkm_explore.memory.kernels.threads import in_parallel

TAG = 2**32 - 1  # the bits of a tagged score that hold its tag
LOSER = -(2**63)  # below every tagged score


def search(queries: Tensor, keys: Tensor, k: int) -> tuple[Tensor, Tensor]:
    tokens, heads, key_dim = queries.shape
    n = keys.shape[2]
    scores, slots = queries.new_empty((tokens, heads, k)), queries.new_empty((tokens, heads, k), dtype=torch.long)
    arrays = (part.detach().numpy() for part in (queries, keys, scores, slots))
    in_parallel(_search, -(-tokens * heads // LANES), 2 * tokens * heads * n * key_dim, *arrays, *_plan(n, k))
    return scores, slots


def search_backward(queries: Tensor, keys: Tensor, slots: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    by_query, by_key = torch.empty_like(queries), torch.empty_like(keys)
    arrays = (part.detach().numpy() for part in (queries, keys, slots, gradient, by_query, by_key))
    in_parallel(_search_backward, 2 * len(keys), 4 * slots.numel() * queries.shape[2], *arrays)
    return by_query, by_key


@lru_cache(maxsize=32)
def _plan(n: int, k: int) -> tuple[np.ndarray, ...]:
    """How many pairs of each row can win, and the networks for the finalists, for one round and for the pairs."""
    side = min(k, n)
    pairs_in_row = tuple(min(k // rank, n) for rank in range(1, side + 1))
    finals = selection_network((1,) * _power_of_two.py_func(side), side)
    one_round = selection_network((side,) + (1,) * (side - 1), side)
    return np.array(pairs_in_row), finals, one_round, selection_network(pairs_in_row, k)


@kernel
def _search(start, stop, queries, keys, scores, slots, pairs_in_row, finals, one_round, pairs):
    tokens, heads, k = slots.shape
    n, side = keys.shape[2], len(pairs_in_row)
    leaves = _power_of_two(n)
    floats = vectors(max(keys.shape[3], n, k), np.float32)
    tree, work, ranked = (
        vectors(2 * leaves + 8, np.int64),
        vectors(max(pairs_in_row.sum(), 2 * side), np.int64),
        vectors(2 * k, np.int64),
    )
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
def _score_together(queries, keys, half, first, lanes, columns, tree, leaves):
    """Tagged scores for tokens of one head, into the tree's leaves: a small matmul, with eight sums in registers."""
    head, token = first // len(queries), first % len(queries)
    n, size = keys.shape[2], keys.shape[3]
    for lane in range(LANES):
        query = (2 * ((token + min(lane, lanes - 1)) * len(keys) + head) + half) * size
        for d in range(size):
            put(columns, d * LANES + lane, get(queries, query + d))
    last = ((2 * head + half) * n + n - 1) * size
    for i in range(0, n, 8):
        key = ((2 * head + half) * n + i) * size
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0.0)
        for d in range(size):
            column = load(columns, d * LANES)
            s0 = multiply_add(splat(get(keys, key + d)), column, s0)
            s1 = multiply_add(splat(get(keys, min(key + 1 * size, last) + d)), column, s1)
            s2 = multiply_add(splat(get(keys, min(key + 2 * size, last) + d)), column, s2)
            s3 = multiply_add(splat(get(keys, min(key + 3 * size, last) + d)), column, s3)
            s4 = multiply_add(splat(get(keys, min(key + 4 * size, last) + d)), column, s4)
            s5 = multiply_add(splat(get(keys, min(key + 5 * size, last) + d)), column, s5)
            s6 = multiply_add(splat(get(keys, min(key + 6 * size, last) + d)), column, s6)
            s7 = multiply_add(splat(get(keys, min(key + 7 * size, last) + d)), column, s7)
        for offset, sums in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
            store(tree, (leaves + i + offset) * LANES, tag(sums, splat(i + offset)))


@helper
def _score_one_by_one(queries, keys, half, first, lanes, floats, tree, leaves):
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
def _tournament(tree, n, side, lanes, finals, one_round, work):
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
                beaten = (leaves + (get(work, rank * LANES + lane) & TAG)) >> below ^ 1
                put(work, (side + rank) * LANES + lane, get(tree, beaten * LANES + lane))
        _follow(one_round, work)


@helper
def _follow(network, work):
    for step in range(len(network)):
        first, second = get(network, 2 * step) * LANES, get(network, 2 * step + 1) * LANES
        x, y = load(work, first), load(work, second)
        store(work, first, larger(x, y))
        store(work, second, smaller(x, y))


@helper
def _power_of_two(at_least):
    power = 1
    while power < at_least:
        power *= 2
    return power


@kernel
def _search_backward(start, stop, queries, keys, slots, gradient, by_query, by_key):
    """One item is one half of one head, so no two threads add to the same sub-key."""
    tokens, heads, k = slots.shape
    n, size = keys.shape[2], keys.shape[3]
    for item in range(start, stop):
        head, half = item // 2, item % 2
        clear(by_key, item * n * size, n * size)
        for token in range(tokens):
            query = (token * 2 * heads + item) * size
            clear(by_query, query, size)
            for found in range((token * heads + head) * k, (token * heads + head + 1) * k):
                slot, share = np.uint32(get(slots, found)), get(gradient, found)
                key = (item * n + np.int64(slot % np.uint32(n) if half else slot // np.uint32(n))) * size
                add_scaled(by_query, query, share, keys, key, size)
                add_scaled(by_key, key, share, queries, query, size)
