"""A right answer passes, whatever its style. The lessons' own solutions are tried with the lessons."""

import bisect
import heapq
import itertools
import math
import statistics
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from pkm_explore.course.checking import all_exercises
from pkm_explore.memory import product_topk

EXERCISES = {name: one for group in all_exercises().values() for name, one in group.items()}
ANSWERS = []


def answers(name, *functions):
    ANSWERS.extend(pytest.param(name, function, id=f"{name}-{number}") for number, function in enumerate(functions))


def one_by_one(function):
    """Makes a function of one token into one of a batch, by a loop."""

    def batched(*parts):
        rows = [function(*row) for row in zip(*parts, strict=True)]
        return tuple(map(torch.stack, zip(*rows, strict=True))) if isinstance(rows[0], tuple) else torch.stack(rows)

    return batched


def best_by_sorting(scores, k):
    order = scores.argsort(descending=True)[..., :k]
    return scores.take_along_dim(order, -1), order


# Lessons 1 and 2


def search_by_grids(a, b, k):
    (best_a, rows), (best_b, columns) = best_by_sorting(a, k), best_by_sorting(b, k)
    slots = (rows[:, :, None] * a.shape[1] + columns[:, None]).flatten(1)
    scores, places = (best_a.repeat_interleave(k, 1) + best_b.repeat(1, k)).topk(k)
    return [scores, slots.gather(1, places)]


def queue_with_a_set(a, b, k):
    queue, seen, winners = [(-a[0] - b[0], (0, 0))], {(0, 0)}, []
    for _ in range(k):
        _, (r, c) = heapq.heappop(queue)
        winners.append([r, c])
        for i, j in {(r + 1, c), (r, c + 1)} - seen:
            if i < len(a) and j < len(b):
                seen.add((i, j))
                heapq.heappush(queue, (-a[i] - b[j], (i, j)))
    return winners


def queue_by_merging(a, b, k):
    rows = [zip(itertools.repeat(r), range(len(b))) for r in range(len(a))]
    return list(itertools.islice(heapq.merge(*rows, key=lambda pair: -(a[pair[0]] + b[pair[1]])), k))


answers(
    "keys_and_values",
    lambda block: [block[0].weight.data, block[-1].weight.detach().t().contiguous()],
    lambda block: (block[0].weight, block[2](torch.eye(block[2].in_features)) - block[2].bias),
)
answers(
    "flat_search",
    lambda queries, keys, k: best_by_sorting(torch.einsum("td,nd->tn", queries, keys), k),
    lambda queries, keys, k: F.linear(queries, keys).topk(k),
)
answers(
    "read_values",
    lambda values, slots, scores: F.embedding_bag(slots, values, per_sample_weights=scores.softmax(1), mode="sum"),
    lambda values, slots, scores: one_by_one(lambda read, row: row.softmax(0) @ values[read])(slots, scores),
    lambda values, slots, scores: (scores.softmax(1)[:, None] @ F.embedding(slots, values.contiguous())).squeeze(1),
    lambda values, slots, scores: torch.vmap(lambda read, row: row.softmax(0) @ values.float()[read])(slots, scores),
)
answers("lookup_cost", lambda N, k, d_q, d: float(sum([N * d_q, k * d])), lambda N, k, d_q, d: np.dot([N, k], [d_q, d]))
answers(
    "half_scores",
    lambda q, A, B: (F.linear(q[:, : A.shape[1]], A), F.linear(q[:, A.shape[1] :], B)),
    lambda q, A, B: torch.einsum("thd,hnd->htn", q.view(len(q), 2, -1), torch.stack([A, B])),
)
answers(
    "product_search",
    search_by_grids,
    product_topk,
    lambda a, b, k: one_by_one(lambda *halves: product_topk(*halves, k))(a, b),
)
answers(
    "possible_pairs",
    lambda k: {pair for pair in itertools.product(range(1, k + 1), repeat=2) if math.prod(pair) <= k},
    lambda k: (torch.arange(1, k + 1).outer(torch.arange(1, k + 1)) <= k).nonzero() + 1,
)
answers("queue_search", queue_with_a_set, queue_by_merging)
answers("nearest_product", lambda keys: (keys.mean(1).chunk(2, -1)[0], keys.sum(0).chunk(2, -1)[1] / len(keys)))

# Lessons 3 and 4


def leads_scaled(leads):
    return leads / (leads.sum(1, keepdim=True) + 1e-9)


def step_by_loops(values, slots, weights, g, lr):
    for t, c in itertools.product(*map(range, slots.shape)):
        values[slots[t, c]] -= lr * weights[t, c] * g[t]


def step_by_a_sparse_tensor(values, slots, weights, g, lr):
    rows = (weights[..., None] * g[:, None]).flatten(0, 1)
    values.data.sub_(lr * torch.sparse_coo_tensor(slots.view(1, -1), rows, values.shape, check_invariants=True))


class AllHeadsAtOnce(nn.Module):
    def __init__(self, d, n, H, k, d_q):
        super().__init__()
        self.k, self.query, self.query_norm = k, nn.Linear(d, H * d_q), nn.BatchNorm1d(H * d_q)
        self.keys, self.values = nn.Parameter(torch.randn(H, 2, n, d_q // 2)), nn.Embedding(n * n, d)

    def search(self, x):
        halves = self.query_norm(self.query(x)).view(len(x), len(self.keys), 2, -1)
        a, b = torch.einsum("thsd,hsnd->sthn", halves, self.keys).flatten(1, 2)
        return tuple(part.view(len(x), -1, self.k) for part in search_by_grids(a, b, self.k))

    def forward(self, x):
        scores, slots = self.search(x)
        return torch.einsum("thk,thkd->td", scores.softmax(-1), self.values(slots))


def usage_in_plain_python(slots, weights, N):
    totals = Counter()
    for slot, weight in zip(slots.flatten().tolist(), weights.flatten().tolist(), strict=True):
        totals[slot] += weight / len(slots)
    return len(totals) / N, sum(z * math.log(z * N) for z in totals.values())


def usage_in_numpy(slots, weights, N):
    z = np.bincount(slots.flatten(), weights.flatten(), N) / len(slots)
    return np.mean(z > 0), np.log(N) + np.sum(z * np.log(z + 1e-12))


def sphere_by_svd(queries):
    left, _, right = torch.linalg.svd(queries - queries.mean(0), full_matrices=False)
    return left @ right * len(queries) ** 0.5


def batch_norm(queries):
    return F.batch_norm(queries, None, None, training=True)


answers("combine_heads", lambda reads, how: sum(reads.unbind(1)) if how == "sum" else torch.cat(reads.unbind(1), 1))
answers(
    "score_gradient",
    lambda w, rows, g: (w.diag() - w.outer(w)) @ rows @ g,
    lambda w, rows, g: torch.tensor([w[m] * g.dot(rows[m] - w @ rows) for m in range(len(w))]),
)
answers(
    "continuous_weights",
    lambda s: leads_scaled(s.softmax(1)[:, :-1] - s.softmax(1)[:, -1:]),
    lambda s: F.normalize((s - s.amax(1, True)).exp()[:, :-1] * -(s[:, -1:] - s[:, :-1]).expm1(), p=1),
)
answers(
    "sparse_step",
    step_by_loops,
    step_by_a_sparse_tensor,
    lambda values, slots, w, g, lr: values.index_put_((slots,), -lr * w[..., None] * g[:, None], accumulate=True),
)
answers("MyMemory", AllHeadsAtOnce)
answers("usage_and_kl", usage_in_plain_python, usage_in_numpy)
answers("batch_normalise", batch_norm, lambda queries: nn.BatchNorm1d(queries.shape[1])(queries))
answers("sphere", sphere_by_svd, lambda queries: sphere_by_svd(queries.sub_(queries.mean(0)).double()))
answers("normalise_real_tokens", lambda q, mask: torch.zeros_like(q).index_put([mask], batch_norm(q[mask])))

# Lessons 5 to 7


def bits_with_tensors(facts, C, p):
    p = torch.tensor(p)
    return facts * (math.log(C) + p.xlogy(p) + (1 - p).xlogy((1 - p) / (C - 1))) / math.log(2)


def experts_at_once(x, router, keys, values, k):
    scores, chosen = best_by_sorting(router @ x, k)
    return torch.einsum("g,gn,gnd->d", scores.softmax(0), (keys[chosen] @ x).relu(), values[chosen])


def block_step_by_step(x, norm, attention, feed_forward, memory):
    x += attention(norm(x))
    normalised = norm(x)
    return x + sum(part(normalised) for part in (memory, feed_forward))


def leaks_in_strings(training, held_out, length):
    runs = [" ".join(held_out[start : start + length]) for start in range(len(held_out) - length + 1)]
    return np.mean([f" {run} " in f" {' '.join(training)} " for run in runs])


def neighbours_in_sets(values, places, c):
    similar = F.cosine_similarity(values[:, None], values, dim=2).argsort(descending=True)[:, 1 : c + 1]
    near = (places[:, None] - places).norm(dim=2).argsort()[:, 1 : c + 1]
    return statistics.mean(len({*x} & {*y}) / c for x, y in zip(similar.tolist(), near.tolist(), strict=True))


def rows_in_a_list(u, others, count):
    return sorted(u.nonzero().flatten().tolist(), key=lambda m: -u[m] / (0.01 + others[:, m].sum()))[:count]


answers("bits_learned", bits_with_tensors)
answers("mixture_of_experts", experts_at_once)
answers("cache_vote", lambda q, states, labels, C, theta: labels.bincount((theta * states @ q).softmax(0), C))
answers(
    "error_bars",
    lambda p: [statistics.mean(p.tolist()), statistics.stdev(p.tolist()), statistics.stdev(p.tolist()) / len(p) ** 0.5],
    lambda p: torch.stack([p.mean(), p.std(), (p.var() / len(p)).sqrt()]),
)
answers("block_with_memory", block_step_by_step)
answers(
    "next_token_loss",
    lambda logits, ids: -logits.log_softmax(2)[:, :-1].gather(2, ids[:, 1:, None]).mean().item(),
    lambda logits, ids: F.cross_entropy(logits[:, :-1].mT, ids[:, 1:]),
)
answers(
    "counting_loss",
    lambda seen, held_out, C: statistics.mean(math.log((len(seen) + C) / ((seen == c).sum() + 1)) for c in held_out),
)
answers("leaked_share", leaks_in_strings)
answers(
    "total_weights",
    lambda slots, weights, N: torch.einsum("thkn,thk->tn", F.one_hot(slots, N).float(), weights),
    lambda slots, weights, N: one_by_one(lambda read, w: read.flatten().bincount(w.flatten(), N))(slots, weights),
)
answers("logit_pushes", lambda values, g, U: F.linear(g * (values - values.mean(1)[:, None]), U - U.mean(0)))
answers("neighbours_kept", neighbours_in_sets)
answers("rows_to_edit", rows_in_a_list, lambda *parts: tuple(rows_in_a_list(*parts)))

# Lessons 8 and 9


def attend_with_a_mask(moved, states, W_V, b_V, k):
    scores = states @ moved
    kept = torch.full_like(scores, -torch.inf).scatter(0, *scores.topk(k)[::-1])
    return F.linear(kept.softmax(0) @ states, W_V, b_V)


def attention_head_by_head(x, W_Q, W_O, H):
    pairs = zip(F.linear(x, W_Q)[None].chunk(H, -1), x[None].chunk(H, -1), strict=True)
    return F.linear(torch.cat([F.scaled_dot_product_attention(q, part, part)[0] for q, part in pairs], 1), W_O)


answers("move_queries", lambda q, W_K: torch.block_diag(*q) @ W_K)
answers("retrieve_and_attend", attend_with_a_mask)
answers("stored_numbers", lambda length, L, H, d_h, d: length * np.array([2 * L * H * d_h, d]))
answers("search_recall", lambda found, true: one_by_one(torch.isin)(true, found).sum().item() / true.numel())
answers("patched_weights", lambda scores, estimates, k: estimates.scatter(0, *scores.topk(k)[::-1]).softmax(0))
answers("efficient_attention", attention_head_by_head)
answers(
    "change_basis",
    lambda W_Q, W_K, W_V: [torch.linalg.solve(W_V, W, left=False) for W in (W_Q, W_K)],
    lambda W_Q, W_K, W_V: [torch.linalg.lstsq(W_V.T, W.T).solution.T for W in (W_Q, W_K)],
)
answers("mix_positions", lambda x, M, beta: torch.stack([M[t, : t + 1] @ x[: t + 1] + beta[t] for t in range(len(x))]))
answers("fold_blocks", lambda D_Q, D_K, D_V, W_O: (torch.block_diag(*D_K.mT @ D_Q), W_O @ torch.block_diag(*D_V)))

# Lessons 10 and 11


def credit_by_one_backward_pass(f, count, steps):
    path = ((torch.arange(steps) + 0.5) / steps)[:, None].repeat(1, count).requires_grad_()
    sum(map(f, path)).backward()
    return path.grad.mean(0)


def finetune_with_an_optimizer(loss_of, values, scores, t, steps, lr):
    table, mask = nn.Parameter(values.clone()), scores.argsort(descending=True).argsort() < t
    optimizer = torch.optim.SGD([table], lr)
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(table).backward()
        table.grad *= mask[:, None]
        optimizer.step()
    return table


def finetune_a_small_tensor(loss_of, values, scores, t, steps, lr):
    chosen = scores.argsort(descending=True)[:t]
    rows = values[chosen]
    for _ in range(steps):
        rows = rows - lr * torch.func.grad(lambda rows: loss_of(values.index_copy(0, chosen, rows)))(rows)
    return values.index_copy(0, chosen, rows)


def tf_idf_by_loops(reads, background):
    counts, texts = reads.tolist(), background.tolist()
    readers = [sum(text[slot] > 0 for text in texts) for slot in range(len(counts))]
    pairs = zip(counts, readers, strict=True)
    return torch.tensor([count / sum(counts) * math.log((len(texts) + 1) / (found + 1)) for count, found in pairs])


class PeerByLoops(nn.Module):
    """It has its own search, and runs one neuron at a time."""

    def __init__(self, d, n, H, k, d_q):
        super().__init__()
        self.k, self.query, self.query_norm = k, nn.Linear(d, H * d_q), nn.BatchNorm1d(H * d_q)
        self.keys = nn.Parameter(torch.randn(H, 2, n, d_q // 2))
        self.values, self.patterns = nn.Embedding(n * n, d), nn.Embedding(n * n, d)

    def forward(self, x):
        outputs = torch.zeros_like(x)
        for token, queries in enumerate(self.query_norm(self.query(x)).view(len(x), len(self.keys), 2, -1)):
            for (A, B), (q_a, q_b) in zip(self.keys, queries, strict=True):
                (scores,), (slots,) = search_by_grids((A @ q_a)[None], (B @ q_b)[None], self.k)
                for weight, slot in zip(scores.softmax(0), slots, strict=True):
                    outputs[token] += weight * nn.GELU()(self.patterns.weight[slot] @ x[token]) * self.values(slot)
        return outputs


class EngramByEinsum(nn.Module):
    def __init__(self, d, sizes):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(size, d // len(sizes)) for size in sizes)
        self.key, self.value = nn.Linear(d, d, bias=False), nn.Linear(d, d, bias=False)

    def forward(self, x, slots):
        r = torch.hstack([table.weight[column] for table, column in zip(self.tables, slots.T, strict=True)])
        match = torch.einsum("ti,ij,tj->t", x, self.key.weight, r) / math.sqrt(x.size(-1))
        return self.value(r / (1 + (-match).exp()).unsqueeze(1))


def hash_by_loops(ids, length, vocabulary, sizes):
    ids = ids.tolist()
    numbers = [sum(ids[t - back] * vocabulary**back for back in range(min(length, t + 1))) for t in range(len(ids))]
    return torch.tensor([[number % size for size in sizes] for number in numbers])


def hash_by_windows(ids, length, vocabulary, sizes):
    windows = torch.cat([ids.new_zeros(length - 1), ids]).unfold(0, length, 1)
    return torch.stack([windows @ vocabulary ** torch.arange(length).flip(0) % size for size in sizes], dim=1)


answers(
    "integrated_gradients",
    credit_by_one_backward_pass,
    lambda f, count, steps: (
        sum(torch.func.grad(f)(torch.ones(count) * (s + 0.5) / steps) for s in range(steps)) / steps
    ),
)
answers(
    "tf_idf",
    tf_idf_by_loops,
    lambda c, bg: c.double() / c.sum() * (math.log(len(bg) + 1) - bg.count_nonzero(0).log1p()),
)
answers("sparse_finetune", finetune_with_an_optimizer, finetune_a_small_tensor)
answers(
    "gated_output",
    lambda x, read, W1, W2: F.linear(read * F.linear(x, W1) * F.linear(x, W1).sigmoid(), W2),
    lambda x, read, W1, W2: (W2 @ (read.T * F.silu(W1 @ x.T))).T,
)
answers("MyPeer", PeerByLoops)
answers("ngram_slots", hash_by_loops, hash_by_windows)
answers("MyEngram", EngramByEinsum)


# The homework


def triple_by_pairs_of_pairs(a, b, c, k):
    n, (scores, pairs) = a.shape[1], search_by_grids(a, b, k)
    scores, cells = (scores[:, :, None] + c[:, None]).flatten(1).topk(k)
    return scores, pairs.gather(1, cells // n) * n + cells % n


def triple_by_a_cube(a, b, c, k):
    (a, i), (b, j), (c, last), n = a.topk(k), b.topk(k), c.topk(k), a.shape[1]
    scores, cells = (a[:, :, None, None] + b[:, None, :, None] + c[:, None, None]).flatten(1).topk(k)
    return scores, i.gather(1, cells // k**2) * n * n + j.gather(1, cells // k % k) * n + last.gather(1, cells % k)


def place_by_a_staircase(a, b, slot):
    score, columns, ahead, place = a[slot // len(a)] + b[slot % len(a)], b.sort(descending=True).values, 0, 1
    for row in a.sort().values:
        while ahead < len(b) and row + columns[ahead] > score:
            ahead += 1
        place += ahead
    return torch.tensor(place)


def place_row_by_row(a, b, slot):
    score, b = a[slot // len(a)] + b[slot % len(a)], b.sort().values
    return 1 + sum(len(b) - int(torch.searchsorted(b.contiguous(), score - row, right=True)) for row in a)


def place_by_bisection(a, b, slot):
    score, b = int(a[slot // len(a)] + b[slot % len(a)]), sorted(b.tolist())
    return 1 + sum(len(b) - bisect.bisect(b, score - row) for row in a.tolist())


def reads_of(slots, weights, rows):
    return (F.one_hot(slots, rows) * weights[..., None]).sum((1, 2))


def edit_by_least_squares(slots, weights, change, rows):
    return torch.linalg.lstsq(reads_of(slots, weights, rows), torch.eye(len(slots))[:, :1] * change).solution


answers("triple_topk", triple_by_pairs_of_pairs, triple_by_a_cube)
answers(
    "captured_mass",
    lambda a, b, k: (search_by_grids(a, b, k)[0].logsumexp(1) - a.logsumexp(1) - b.logsumexp(1)).exp(),
)
answers("slot_place", place_row_by_row, place_by_bisection, place_by_a_staircase)
answers("smallest_edit", lambda slots, weights, *rest: edit_by_least_squares(slots[None], weights[None], *rest))
answers(
    "guarded_edit",
    edit_by_least_squares,
    lambda slots, weights, change, rows: reads_of(slots, weights, rows).double().pinverse()[:, :1] * change,
)
answers(
    "lifted_states",
    lambda e: torch.column_stack([e, (e.norm(dim=1).max() ** 2 - e.norm(dim=1) ** 2).sqrt()]),
    lambda e: torch.column_stack([e, -((2 * e.norm(dim=1).max()) ** 2 - e.norm(dim=1) ** 2).sqrt()]),
)


@pytest.mark.parametrize(("name", "function"), ANSWERS)
def test_it_passes(name, function):
    verdict = EXERCISES[name].judge(function)
    assert verdict, verdict


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("change_basis", "W_Q @ undo, W_K @ undo", "2 * W_Q @ undo, W_K @ undo / 2"),
        ("MyPeer", ".sum(-1))", '.sum(-1), approximate="tanh")'),
    ],
)
def test_a_harmless_change_to_a_solution_passes(answer, name, old, new):
    verdict = EXERCISES[name].judge(answer(name, old, new))
    assert verdict, verdict


def test_every_exercise_is_tried():
    assert {answer.values[0] for answer in ANSWERS} == set(EXERCISES)


def test_least_squares_passes_every_time_and_the_learner_hears_of_its_driver():
    for _ in range(30):
        verdict = EXERCISES["guarded_edit"].judge(edit_by_least_squares)
        assert verdict and "gelsd" in verdict.message
