"""Checks for lesson 1, key-value memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pkm_explore.course import own_layer
from pkm_explore.course.checking import Answer, Mistake, exercise, expect, later_use, several
from pkm_explore.course.watching import WorkMeter


def pair(result: Any, names: str) -> tuple[Any, ...]:
    return several(result, 2, f"It should return two tensors, as in `return {names}`.")


def differentiable(answer: Callable[..., Tensor], **inputs: Tensor) -> None:
    """A part of a layer must let gradients through to each of `inputs`, or the layer would not learn."""
    leaves = [part.clone().requires_grad_() for part in inputs.values()]
    result = answer(*(leaf.clone() for leaf in leaves))
    if result.requires_grad:
        result.sum().backward()
    if cut_off := [name for name, leaf in zip(inputs, leaves, strict=True) if leaf.grad is None]:
        raise Mistake(
            f"The numbers are right, but no gradient reaches {' or '.join(cut_off)}, so a layer could not learn with "
            "it. Keep to tensor operations, without .item(), .tolist() or .detach()."
        )


def in_a_layer(
    half_scores: Answer = own_layer.half_scores,
    product_search: Answer = own_layer.product_search,
    read_values: Answer = own_layer.read_values,
) -> None:
    """Takes a backward pass through the layer of lessons 3 and 11, with the library's parts around the given one."""
    keys, values = nn.Parameter(torch.randn(2, 2, 3, 2)), nn.Parameter(torch.randn(9, 6))
    with later_use("lesson 3 gives it one head's slice of a larger tensor, and trains a float32 model through it"):
        queries = nn.Linear(4, 4)(torch.randn(5, 2, 4))
        found = [product_search(*half_scores(queries[:, h], keys[h, 0], keys[h, 1]), 2) for h in range(2)]
        scores, slots = (torch.stack(part, dim=1) for part in zip(*found, strict=True))
        y = sum(read_values(values, slots[:, h], scores[:, h]) for h in range(2))
        nn.Linear(6, 1)(y).sum().backward()


def sparse(answer: Callable[[Tensor], Any], width: int, advice: str) -> None:
    """Given a large table of values, the answer must make no tensor that grows with it."""
    table = torch.randn(5000, width)
    with WorkMeter() as work:
        answer(table)
    if work.largest >= len(table):
        fault = "The result is right, but it builds a tensor with a place for every slot, so its cost grows with N."
        raise Mistake(f"{fault} {advice}", N=len(table), largest_tensor=work.largest)


@exercise()
def keys_and_values(answer: Answer) -> str:
    by_hand = torch.tensor([[1.0, 2], [3, 4], [5, 6]]), torch.tensor([[10.0, 30, 50], [20, 40, 60]])
    for first, second in (by_hand, torch.randn(2, 3, 3), (torch.randn(20, 5), torch.randn(5, 20))):
        block = nn.Sequential(nn.Linear(*first.T.shape), nn.GELU(), nn.Linear(*first.shape))
        block[0].weight, block[2].weight = nn.Parameter(first.clone()), nn.Parameter(second.clone())
        keys, values = pair(answer(block), "keys, values")
        case = {"block[0].weight": first, "block[2].weight": second}
        expect(
            keys,
            first,
            case,
            (first.T, "nn.Linear stores its weight as (out, in), so the keys are already its rows."),
            (second.T, "These are the values. The keys are what the input is compared with, in the first layer."),
            otherwise="The keys should be the rows that the input is multiplied with, in the first layer.",
        )
        expect(
            values,
            second.T,
            case,
            (second, "The keys are right. But a slot's value is a column of the second weight: transpose it."),
            (second.reshape(first.shape), "The shape is right, but reshaping jumbles the numbers: transpose instead."),
            otherwise="The keys are right. values[m] should be what the block adds when only hidden unit m is 1.",
        )
    return "One hidden unit is one slot."


@exercise()
def flat_search(answer: Answer) -> str:
    by_hand = torch.tensor([[1.0, 0], [1, -2]]), torch.tensor([[1.0, 1], [-5, 0], [4, 3], [2, 0]]), 2
    cases = [by_hand, *((torch.randn(T, 4), torch.randn(N, 4), k) for T, N, k in ((4, 4, 4), (3, 9, 1), (7, 30, 5)))]
    for queries, keys, k in cases:
        scores, slots = pair(answer(queries.clone(), keys.clone(), k), "scores, slots")
        every, case = queries @ keys.T, {"queries": queries, "keys": keys, "k": k}
        best, smallest = every.topk(k), every.topk(k, largest=False).values
        expect(
            scores,
            best.values,
            case,
            (best.indices, "The order is scores, slots: yours are the other way round."),
            (smallest, "These are the lowest scores. The best slot is the one with the highest."),
            (every.topk(min(k, len(queries)), dim=0).values, "This is the best k for each slot, not for each query."),
            (every.abs().topk(k).values, "A large negative score is a bad match, not a good one."),
            (every.softmax(-1).topk(k).values, "Return the scores themselves. The softmax comes after the search."),
            (best.values.softmax(-1), "Return the scores themselves. The softmax comes after the search."),
            (best.values / keys.shape[1] ** 0.5, "Unlike attention, a memory does not divide its scores by √d."),
            otherwise="The scores should be each query's k largest dot products with the keys, best first.",
        )
        expect(slots, best.indices, case, otherwise="The scores are right, but slots should say which keys gave them.")
    return "It is the brute force that lesson 2 has to match."


@exercise()
def read_values(answer: Answer) -> str:
    values = torch.tensor([[4.0, 0], [100, 100], [0, 8]])
    cases = [(values, torch.tensor([[2, 0]]), torch.tensor([[3.0, 1]]).log() + 1)]
    for T, k, N, d in ((3, 3, 5, 3), (5, 4, 12, 6), (2, 1, 4, 3)):
        cases.append((torch.randn(N, d), torch.rand(T, N).topk(k).indices, torch.randn(T, k)))
    for values, slots, scores in cases:
        rows = values[slots]

        def mixed(weights: Tensor, rows: Tensor = rows) -> Tensor:
            return (weights[..., None] * rows).sum(1)

        weights = scores.softmax(-1)
        expect(
            answer(values.clone(), slots.clone(), scores.clone()),
            mixed(weights),
            {"values": values, "slots": slots, "scores": scores, "softmax(scores)": weights},
            (mixed(scores), "The scores are used as weights. Put them through a softmax first."),
            (mixed(scores.softmax(0)), "One token's k weights should sum to 1: take the softmax over the last axis."),
            (mixed(scores.exp()), "The weights do not sum to 1. Divide by their sum, or use softmax."),
            (rows.mean(1), "Every slot has the same weight here. A better score should give a larger one."),
            (mixed(weights) / slots.shape[1], "The weights already sum to 1, so add the rows and do not average them."),
            (mixed(weights, values[: slots.shape[1]]), "This reads the first k rows, not the rows that `slots` names."),
            otherwise="Row t should be the sum of values[slots[t]], weighted by the softmax of scores[t].",
        )
    values, slots, scores = cases[2]
    if not answer(values.clone(), slots.clone(), scores + 200).isfinite().all():
        raise Mistake(
            "Scores near 200 give nan, because exp overflows. Use softmax, which subtracts the largest first."
        )
    sparse(lambda table: answer(table, slots, scores), 6, "Fetch only the rows that `slots` names.")
    differentiable(lambda values, scores: answer(values, slots, scores), values=values, scores=scores)
    in_a_layer(read_values=answer)
    return "This is the first part of your layer."


@exercise()
def lookup_cost(answer: Answer) -> str:
    for N, k, d_q, d in ((10, 2, 3, 5), (7, 7, 4, 4), (1000, 1, 16, 64), (512**2, 32, 128, 1024)):
        expect(
            answer(N, k, d_q, d),
            N * d_q + k * d,
            {"N": N, "k": k, "d_q": d_q, "d": d},
            (k * d_q + k * d, "To know which k keys are best, all N must be scored."),
            (N * d_q + N * d, "Only k values are read, not all N."),
            (N * d_q, "That is the search. Reading k values costs something too."),
            (N * d + k * d_q, "The widths are exchanged: a key has d_q numbers, and a value has d."),
            (2 * (N * d_q + k * d), "Count a multiplication and its addition as one multiply-add."),
            otherwise="Count one multiply-add for each number of each key scored, and of each value read.",
        )
    with later_use("the next cell gives it N = 0, to count the read alone"):
        expect(
            answer(0, 8, 4, 5), 40, {"N": 0, "k": 8, "d_q": 4, "d": 5}, otherwise="With N = 0, count the read alone."
        )
    return "The first term grows with the table, and the second does not."
