"""Checks for lesson 8: Unlimiformer."""

import torch
from torch import Tensor

from pkm_explore.course.checking import Answer, Mistake, exercise, expect, several


@exercise()
def move_queries(answer: Answer) -> str:
    by_hand = torch.tensor([[1.0, 2], [3, 0]]), torch.tensor([[1.0, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]])
    shapes = [(3, 4, 4), (2, 3, 6), (1, 2, 5)]
    random = [(torch.randn(heads, narrow), torch.randn(heads * narrow, wide)) for heads, narrow, wide in shapes]
    for queries, weight in [by_hand, *random]:
        blocks = weight.unflatten(0, queries.shape)
        interleaved = weight.unflatten(0, queries.shape[::-1]).transpose(0, 1)
        expected = (queries[:, :, None] * blocks).sum(1)
        expect(
            answer(queries.clone(), weight.clone()),
            expected,
            {"q": queries, "W_K": weight},
            (expected.sum(0), "The heads have been added together. Each searches on its own, with its own query."),
            (
                (queries[:, :, None] * interleaved).sum(1),
                "The heads' rows are interleaved. A head owns d_h rows in a run: view W_K as (H, d_h, d).",
            ),
            (queries @ blocks[0], "Every head has used the first head's rows of W_K."),
            (expected / queries.shape[1] ** 0.5, "Do not scale: any division by √d_h is already in q."),
            otherwise="Row h should be q[h] @ W_K[h * d_h : (h + 1) * d_h].",
        )
    return "Each row can now be scored against the bare states."


@exercise()
def retrieve_and_attend(answer: Answer) -> str:
    states = torch.tensor([[0.0, 8], [1, 0], [-1, 5], [1, 2]])
    by_hand = torch.tensor([1.0, 0]), states, torch.tensor([[1.0, 1]]), torch.tensor([10.0]), 2
    random = [
        (torch.randn(wide) / 2, torch.randn(length, wide), torch.randn(narrow, wide), torch.randn(narrow), k)
        for length, wide, narrow, k in [(5, 3, 2, 3), (9, 4, 4, 1), (7, 6, 3, 7), (30, 4, 4, 5)]
    ]
    for moved, states, weight, bias, k in [by_hand, *random]:
        scores, values = states @ moved, states @ weight.T + bias
        best, positions = scores.topk(k)
        weights, unscaled = best.softmax(0), scores.softmax(0)[positions]
        closest = (states - moved).norm(dim=1).topk(k, largest=False).indices
        unnormalised = "The weights do not sum to 1. Take the softmax after choosing the best k, not before."
        expect(
            answer(moved.clone(), states.clone(), weight.clone(), bias.clone(), k),
            weights @ values[positions],
            {"moved": moved, "states": states, "W_V": weight, "b_V": bias, "k": k},
            (scores.softmax(0) @ values, "This is attention over every state. Keep only the best k."),
            (unscaled @ values[positions], unnormalised),
            (unscaled @ (values[positions] - bias) + bias, unnormalised),
            (weights @ values[positions] - bias, "The bias b_V is missing. Unlike the key's, it does not cancel."),
            (weights @ values[:k], "These are the first k states. Fetch the positions that topk returns."),
            (weights @ states[positions], "This is the blend of the states. It still needs W_V and b_V."),
            (values[positions].mean(0), "The best k have equal weights. Use the softmax of their scores."),
            (scores[closest].softmax(0) @ values[closest], "Rank the states by inner product, not by distance."),
            otherwise="Blend the best k states by the softmax of their unscaled scores, then apply W_V and b_V.",
        )
    return "That is one head of Unlimiformer."


@exercise()
def stored_numbers(answer: Answer) -> str:
    random = [torch.randint(2, 12, (5,)).tolist() for _ in range(4)]
    for length, layers, heads, narrow, wide in [[10, 3, 2, 4, 8], [10, 3, 2, 4, 16], *random]:
        case = {"length": length, "L": layers, "H": heads, "d_h": narrow, "d": wide}
        yours = answer(length, layers, heads, narrow, wide)
        yours = several(yours, 2, "Return two numbers: the count for keys and values, then that for the index.")
        separate, shared = 2 * layers * heads * narrow * length, wide * length
        expect(
            yours,
            (separate, shared),
            case,
            ((2 * layers * heads * wide * length, shared), "A head's keys and values are d_h wide, not d."),
            ((separate // 2, shared), "Each head stores values as well as keys."),
            ((2 * layers * wide * length, shared), "This assumes that H * d_h = d, which is not so in every model."),
            ((separate, 2 * shared), "The index holds each state once. It serves for keys and for values."),
            ((separate, layers * shared), "Every layer searches the same index."),
            ((separate // length, wide), "That is for one token. Multiply by the length."),
            ((shared, separate), "The two counts are the wrong way round."),
            otherwise="Count the tables, the rows in each, and the numbers in a row.",
        )
    return "Divide the first by the second, and see what becomes of H when H * d_h = d."


@exercise()
def search_recall(answer: Answer) -> str:
    by_hand = torch.tensor([[7, 2, 5, 1], [3, 9, 4, -1]]), torch.tensor([[2, 7, 5, 3], [3, 1, 8, 6]])
    random = [tuple(torch.rand(2, queries, 12).topk(k).indices) for queries, k in [(3, 5), (7, 4), (1, 9)]]
    for found, true in [by_hand, *random]:
        hits = float((true[:, :, None] == found[:, None, :]).sum())
        expect(
            answer(found.clone(), true.clone()),
            hits / true.numel(),
            {"found": found, "true": true},
            ((found == true).float().mean(), "This counts only hits at the same rank. Order does not matter."),
            (torch.isin(true, found).float().mean(), "A position counts only if it was found for the same query."),
            (torch.isin(found, true).float().mean(), "A position counts only if it was found for the same query."),
            (hits / int((found >= 0).sum()), "A −1 is a miss. Divide by the number of true positions."),
            (hits / len(true), "This is the number found for each query. Divide by k for the share."),
            otherwise="Count the true positions that appear in their own row of found, and divide by all of them.",
        )
    return "Never fetch states with a −1: PyTorch would quietly give you the last one."


@exercise()
def patched_weights(answer: Answer) -> str:
    by_hand = torch.tensor([1.0, 6, 2, 1]).log(), torch.tensor([1.0, 1, 1, 2]).log(), 1
    random = [(torch.randn(length), torch.randn(length), k) for length, k in [(5, 2), (9, 4), (6, 6)]]
    large = torch.tensor([200.0, 198, 197]), torch.tensor([199.0, 199, 198]), 1
    for scores, estimates, k in [by_hand, *random, large]:
        case, given = {"scores": scores, "estimates": estimates, "k": k}, estimates.clone()
        yours, chosen = answer(scores.clone(), given, k), _among_best(scores, k)
        if isinstance(yours, Tensor) and not yours.isfinite().all():
            raise Mistake("exp has overflowed. Use softmax, or take away the largest score first.", **case, yours=yours)
        only_best = scores.where(chosen, -torch.inf)
        expect(
            yours,
            scores.where(chosen, estimates).softmax(0),
            case,
            (only_best.softmax(0), "This is plain top-k. The other tokens should keep their estimates."),
            (scores.softmax(0), "This is full attention. Outside S, only the estimates are known."),
            (
                only_best.logaddexp(estimates).softmax(0),
                "The retrieved tokens are counted twice. A true score replaces its estimate.",
            ),
            (
                scores.where(_among_best(estimates, k), estimates).softmax(0),
                "S should be the best k by true score, not by estimate.",
            ),
            (scores.where(chosen, estimates), "These are the patched scores. Turn them into weights."),
            otherwise="Take one softmax, over the true scores of the best k and the estimates of the rest.",
        )
        if not torch.equal(given, estimates):
            raise Mistake("The weights are right, but the caller's estimates were overwritten. Clone them first.")
    return "Times the states, these weights give what the library's gist gives."


def _among_best(scores: Tensor, k: int) -> Tensor:
    return scores >= scores.topk(k).values[-1]
