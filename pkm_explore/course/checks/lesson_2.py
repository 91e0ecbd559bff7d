"""Checks for lesson 2, product search."""

from typing import Any

import torch
from torch import Tensor

from pkm_explore.course.checking import (
    Answer,
    Mistake,
    exercise,
    expect,
    later_use,
    must_be_a_tensor,
    must_be_slots,
    same,
)
from pkm_explore.course.checks.lesson_1 import differentiable, in_a_layer, pair
from pkm_explore.course.watching import WorkMeter
from pkm_explore.memory import flat_topk


@exercise()
def half_scores(answer: Answer) -> str:
    by_hand = [[[1.0, 2, 3, 4]], [[1.0, 0], [1, 2]], [[0.0, 1], [2, -1]]]
    cases = [[torch.tensor(part) for part in by_hand]]
    cases += [[torch.randn(T, 2 * half), *torch.randn(2, n, half)] for T, n, half in ((3, 4, 3), (6, 7, 5))]
    for queries, A, B in cases:
        q_a, q_b = queries.chunk(2, dim=-1)
        a, b = pair(answer(queries.clone(), A.clone(), B.clone()), "a, b")
        case = {"queries": queries, "A": A, "B": B}
        expect(
            a,
            q_a @ A.T,
            case,
            (q_b @ B.T, "The order is a, b: yours are the other way round."),
            (q_b @ A.T, "A is scored against the second half of the query. It belongs to the first."),
            (queries[:, ::2] @ A.T, "A half is not every other number: cut the query in the middle."),
            (q_a @ A if A.shape[0] == A.shape[1] else None, "A sub-key is a row of A, so A needs transposing."),
            otherwise="a is wrong: a[t, i] is the dot product of A[i] with the first half of queries[t].",
        )
        expect(
            b,
            q_b @ B.T,
            case,
            (q_a @ B.T, "a is right, but b uses the first half of the query too. It should use the second."),
            (q_b @ A.T, "a is right, but b uses A. The second half has its own sub-keys, B."),
            otherwise="a is right, but b[t, j] should be the dot product of B[j] with the second half of queries[t].",
        )
    differentiable(lambda *parts: torch.cat(list(answer(*parts))), queries=queries, A=A, B=B)
    in_a_layer(half_scores=answer)
    return "2n scores now stand for all n² slots."


def _search_case(answer: Answer, a: Tensor, b: Tensor, k: int) -> None:
    n, case = a.shape[-1], {"a": a, "b": b, "k": k}
    scores, slots = pair(answer(a.clone(), b.clone(), k), "scores, slots")
    best, (best_a, rows), (best_b, columns) = flat_topk(a, b, k), a.topk(k), b.topk(k)
    expect(
        scores,
        best.scores,
        case,
        (best.slots, "The order is scores, slots: yours are the other way round."),
        (best_a + best_b, "Only pairs of equal rank are scored. The best row must meet every one of the k columns."),
        ((best_a[..., None] * best_b[:, None]).flatten(1).topk(k).values, "A slot's score is a sum, not a product."),
        (best.scores.flip(-1), "These are the right scores, but the best should come first."),
        (best.scores.softmax(-1), "Return the scores themselves. The softmax comes later, when the values are read."),
        otherwise="The scores are not the k largest sums a[i] + b[j], best first.",
    )
    cells = flat_topk(best_a, best_b, k).slots
    (r, r_prime), (i, j) = (cells // k, cells % k), (best.slots // n, best.slots % n)
    ranks = "The scores are right, but these are ranks among the candidates, not slot numbers."
    advice = "Use the ranks to look up the row i and the column j that each half's topk gave, then take i * n + j."
    expect(
        slots,
        best.slots,
        case,
        (cells, f"{ranks} {advice}"),
        (r * n + r_prime, f"{ranks} {advice}"),
        (i * k + j, "A row of the memory has n slots, not k: the slot is i * n + j."),
        (j * n + i, "Rows and columns are exchanged: the slot is i * n + j, with i from a and j from b."),
        (i + j, "Many slots have the same i + j. The slot is i * n + j."),
        (rows * n + columns, "This pairs rows and columns of equal rank. Look up each winner's own row and column."),
        (
            rows.gather(1, r_prime) * n + columns.gather(1, r),
            "The two ranks are exchanged. In the flattened k × k grid, // k gives the row's and % k the column's.",
        ),
        otherwise="The scores are right, but they are not those of these slots. Slot i * n + j scores a[i] + b[j].",
    )
    must_be_slots(slots)


@exercise(points=2)
def product_search(answer: Answer) -> str:
    _search_case(answer, torch.tensor([[1.0, 7, -2, 4]]), torch.tensor([[1.0, -1, 5, 3]]), 3)
    for T, n, k in ((2, 5, 2), (3, 6, 6), (4, 7, 1), (40, 20, 8)):
        a, b = torch.randn(2, T, n, dtype=torch.float64)  # so precise that no two sums tie
        _search_case(answer, a, b, k)
    a, b = torch.randn(2, 1, 100)
    with WorkMeter() as work:
        answer(a, b, 3)
    if work.total >= 100 * 100:
        message = "The answer is right, but it scores all n² slots. Take each half's best k first, and add only those."
        raise Mistake(message, n=100, k=3, numbers_computed=work.total)
    differentiable(lambda a, b: answer(a, b, 3)[0], a=a, b=b)
    with later_use("scores tie, as they sometimes do in training"):
        slots = answer(torch.zeros(2, 4), torch.zeros(2, 4), 3)[1]
        if [len(row.unique()) for row in slots] != [3, 3]:
            raise Mistake("When scores tie, it must still return k different slots.", k=3, yours=slots)
    in_a_layer(product_search=answer)
    return "It finds what brute force finds, without scoring every slot."


def _pairs(result: Any) -> list[tuple[int, int]]:
    try:
        return [(int(r), int(r_prime)) for r, r_prime in result]
    except (TypeError, ValueError):
        raise Mistake("It should return a list of pairs of ranks, such as [(1, 1), (1, 2)].", yours=result) from None


@exercise()
def possible_pairs(answer: Answer) -> str:
    for k in (4, 1, 2, 7, 12, 32):
        grid = [(r, r_prime) for r in range(1, k + 1) for r_prime in range(1, k + 1)]
        yours, expected = sorted(_pairs(answer(k))), [(r, r_prime) for r, r_prime in grid if r * r_prime <= k]
        missing, extra = sorted(set(expected) - set(yours)), sorted(set(yours) - set(expected))
        if any(0 in ranks for ranks in yours):
            raise Mistake(
                "Ranks are counted from 1 here. With a rank of 0, every product would be 0.", k=k, yours=yours
            )
        if missing and all(r * r_prime == k for r, r_prime in missing):
            message = "A pair with r·r′ = k has only k − 1 sure rivals, so it can take the last place."
            raise Mistake(message, k=k, missing=missing)
        if missing:
            raise Mistake("Some pairs that can win are left out.", k=k, missing=missing)
        if extra:
            r, r_prime = extra[0]
            message = f"({r}, {r_prime}) cannot win: the rectangle above and left of it holds {r * r_prime - 1} rivals."
            raise Mistake(message, k=k, extra=extra)
        if yours != expected:
            raise Mistake("Some pairs are listed twice.", k=k, yours=yours)
    return f"For k = 32, that is {len(yours)} pairs of {len(grid):,}."


def _counted(numbers: list[float], sums: list[float]) -> list[float]:
    """The same numbers, which add an entry to `sums` whenever they are added or subtracted."""

    class Counted(float):
        def __add__(self, other: float) -> float:
            sums.append(float(self) + float(other))
            return sums[-1]

        def __sub__(self, other: float) -> float:
            return self + -float(other)

        def __neg__(self) -> float:
            return Counted(-float(self))

    return [Counted(number) for number in numbers]


@exercise(points=2)
def queue_search(answer: Answer) -> str:
    by_hand = [7.0, 4, 1, -2], [5.0, 3, 1.5, -1]
    cases = [(*by_hand, 3), (*by_hand, 7), ([9.0, 8, 7], [9.0, 2, 0], 9), ([2.0, 2], [1.0, 1], 4)]
    cases += [(a, b, 20) for a, b in torch.randn(5, 2, 12).sort(descending=True).values.tolist()]
    for a, b, k in cases:
        try:
            yours = _pairs(answer(list(a), list(b), k))
        except IndexError:
            message = "An IndexError: either a pair beyond the table's edge was queued, or the queue ran dry."
            raise Mistake(message, a=a, b=b, k=k) from None
        case = {"a": a, "b": b, "k": k, "yours": yours}
        if len(yours) != k:
            raise Mistake(f"It should return k = {k} pairs, not {len(yours)}.", **case)
        if not all(0 <= r < len(a) and 0 <= c < len(b) for r, c in yours) or (0, 0) not in yours:
            raise Mistake("Return places in the lists, counted from 0. The best pair is (0, 0).", **case)
        if len(set(yours)) < k:
            message = "A pair was taken twice: it was queued both from above and from the left. Allow it one way in."
            raise Mistake(message, **case)
        scores, best = [a[r] + b[c] for r, c in yours], sorted((x + y for x in a for y in b), reverse=True)[:k]
        if not same(scores, best):
            message = "These are not the best k in order. heapq pops the smallest entry: are the scores negated?"
            raise Mistake(message, **case, their_scores=scores, best_scores=best)
    sums: list[float] = []
    a, b = (_counted(half, sums) for half in torch.randn(2, 100).sort(descending=True).values.tolist())
    answer(a, b, 100)
    if len(sums) > 1000:
        message = "The answer is right, but it scores too many pairs. The queue needs about two for each winner."
        raise Mistake(message, k=100, pairs_scored=len(sums))
    return "It scores only the winners and their next neighbours."


@exercise()
def nearest_product(answer: Answer) -> str:
    by_hand = torch.tensor([[[1.0, 10], [3, 20]], [[5, 30], [9, 60]]])
    for keys in (by_hand, torch.randn(3, 3, 4), torch.randn(5, 5, 12)):
        first, second = keys.chunk(2, dim=-1)
        A, B = pair(answer(keys.clone()), "A, B")
        expect(
            A,
            first.mean(1),
            {"keys": keys.tolist() if keys is by_hand else f"random, {tuple(keys.shape)}"},
            (first.mean(0), "A[i] serves every slot of row i, so average over j, the second axis."),
            (first.sum(1), "This is the sum. The point nearest to several points is their mean."),
            (first[:, 0], "This fits the first column alone. A[i] must be near the first halves of all of row i."),
            (keys.mean(1), "A sub-key is half as wide as a key: A takes only the first halves."),
            otherwise="A[i] should be as near as possible to the first halves of the keys in row i.",
        )
        expect(
            B,
            second.mean(0),
            {"keys": keys.tolist() if keys is by_hand else f"random, {tuple(keys.shape)}"},
            (second.mean(1), "A is right. B[j] serves every slot of column j, so average over i, the first axis."),
            (first.mean(0), "A is right, but B should fit the second halves."),
            otherwise="A is right, but B[j] should be as near as possible to the second halves in column j.",
        )
        must_be_a_tensor(A)
        must_be_a_tensor(B)
    return "Each sub-key is a compromise between n slots."
