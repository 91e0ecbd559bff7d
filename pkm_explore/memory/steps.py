"""Every intermediate step of one lookup, as data for the views."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pkm_explore.errors import UserError
from pkm_explore.memory.layer import ProductKeyMemory
from pkm_explore.memory.search import pairs_that_can_win
from pkm_explore.memory.simple_search import flat_topk


@dataclass(frozen=True)
class LookupSteps:
    """One head's lookup for one token. An axis of 2 is the half: 0 picks the grid's row and 1 its column."""

    query: Tensor
    """(key_dim,), after normalisation."""
    halves: Tensor
    """(2, key_dim / 2)"""
    sub_key_scores: Tensor
    """(2, n)"""
    best_scores: Tensor
    """(2, m), best first. m is min(k, n), or min(k + 1, n) for continuous top-k."""
    best_sub_keys: Tensor
    """(2, m), the sub-keys that have those scores."""
    pair_scores: Tensor
    """(m, m), the sum for every pair of ranks, also those that the search leaves out."""
    scored: Tensor
    """(m, m), True for the pairs that the search scores."""
    winner_ranks: Tensor
    """(k, 2), where the winners lie in `pair_scores`."""
    scores: Tensor
    """(k,), best first."""
    slots: Tensor
    """(k,)"""
    weights: Tensor
    """(k,)"""
    values: Tensor
    """(k, value_dim), the rows read."""
    output: Tensor
    """(value_dim,), their weighted sum: this head's part of the layer's read."""
    brute_force_slots: Tensor
    """(k,), from scoring all n² slots."""
    agrees_with_brute_force: bool
    """Whether the slots found score as well as those. Under ties the slots themselves may differ."""
    operations: int
    """Multiply-adds for the sub-key scores, plus one addition for each pair scored."""
    flat_operations: int
    """Multiply-adds that a whole key for each slot would take."""


@torch.no_grad()
def explain_lookup(layer: ProductKeyMemory, x: Tensor, head: int = 0) -> LookupSteps:
    """The steps by which `head` reads for one input vector (dim,). The layer must be in evaluation mode."""
    config = layer.config
    if config.flat_keys:
        raise UserError("a memory with flat_keys scores every slot, so it has no product search to explain")
    if layer.training:
        raise UserError("call layer.eval() first: in training, a lookup may use and change the norm's statistics")
    if not 0 <= head < config.heads:
        raise UserError(f"head must be between 0 and {config.heads - 1}, not {head}")
    n, k = config.sub_keys, config.k

    queries = layer.queries(x[None])
    best = layer.search(queries)
    found_scores = best.scores[0, head]
    slots, weights = (part[0, head] for part in layer.softmax(best))
    values = layer.values.rows_at(slots).to(weights.dtype)

    a, b = sub_key_scores = layer.sub_key_scores(queries)[0, head].to(weights.dtype)
    won = torch.stack([slots // n, slots % n])
    # Among sub-keys that tie, list the winners' first, so that every winner lies in the grid that is drawn.
    winners_first = torch.ones_like(sub_key_scores).scatter(1, won, 0).argsort(stable=True)
    order = winners_first.gather(1, sub_key_scores.gather(1, winners_first).argsort(descending=True, stable=True))
    best_sub_keys = order[:, : len(found_scores)]
    best_scores = sub_key_scores.gather(1, best_sub_keys)
    pair_scores = best_scores[0, :, None] + best_scores[1]
    scored = torch.zeros_like(pair_scores, dtype=torch.bool)
    scored[pairs_that_can_win(len(found_scores), n, x.device)] = True
    brute_force = flat_topk(a, b, k)

    return LookupSteps(
        query=queries[0, head],
        halves=queries[0, head].view(2, -1),
        sub_key_scores=sub_key_scores,
        best_scores=best_scores,
        best_sub_keys=best_sub_keys,
        pair_scores=pair_scores,
        scored=scored,
        winner_ranks=order.argsort().gather(1, won).T,
        scores=found_scores[:k],
        slots=slots,
        weights=weights,
        values=values,
        output=weights @ values,
        brute_force_slots=brute_force.slots,
        agrees_with_brute_force=torch.allclose(a[won[0]] + b[won[1]], brute_force.scores, atol=1e-5),
        operations=n * config.key_dim + int(scored.sum()),
        flat_operations=config.slots * config.key_dim,
    )
