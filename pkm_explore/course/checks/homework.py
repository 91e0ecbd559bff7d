"""The homework's checks. Students can read this file, so it judges by brute force and by properties alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from pkm_explore.course.checking import Answer, Mistake, exercise, expect, must_be_a_tensor, same, several
from pkm_explore.course.watching import WorkMeter


def _budget(slots: int) -> WorkMeter:
    """Stops an answer that computes half as many numbers as there are slots."""
    advice = "It is right on small cases, but does about as much work as scoring every slot."
    return WorkMeter(slots // 2, Mistake(advice, slots=slots))


@exercise(points=10)
def triple_topk(answer: Answer) -> None:
    by_hand = torch.tensor([[[0.0, 5, 1]], [[7, 0, 4]], [[0, 1, 9]]])
    _search_the_cube(answer, by_hand, 2)
    for tokens, n, k in ((1, 4, 4), (3, 7, 5), (2, 12, 1), (4, 9, 8)):
        _search_the_cube(answer, torch.randn(3, tokens, n), k)
    _search_the_cube(answer, torch.randint(3, (3, 4, 6)).float(), 6)
    for part in range(3):  # one part so flat that all the winners differ in it alone
        scores = torch.randn(3, 2, 6)
        scores[part] /= 1000
        _search_the_cube(answer, scores * 100, 6)
    large = torch.randn(3, 1, 100)
    with _budget(100**3):
        answer(*large, 8)


def _search_the_cube(answer: Answer, parts: Tensor, k: int) -> None:
    a, b, c = parts
    case: dict[str, Any] = {"a": a, "b": b, "c": c, "k": k}
    every_slot = (a[:, :, None, None] + b[:, None, :, None] + c[:, None, None, :]).flatten(1)
    best = every_slot.topk(k)
    found = answer(*parts.clone(), k)
    scores, slots = several(found, 2, "It should return two tensors: the scores, then the slots.")
    expect(
        scores,
        best.values,
        case,
        (best.indices, "The scores come first, then the slots."),
        (best.values.flip(-1), "These are the right scores, but the best should come first."),
        otherwise="These are not the k best scores. Could a winner be missing from your candidates?",
    )
    case |= {"yours": slots, "expected": best.indices}
    if not isinstance(slots, Tensor) or slots.shape != scores.shape or slots.is_floating_point():
        raise Mistake("The slots should be a tensor of whole numbers, of the shape (T, k).", **case)
    exists = bool(((slots >= 0) & (slots < every_slot.shape[1])).all())
    if not exists or not same(every_slot.gather(1, slots.long()), best.values):
        raise Mistake(
            "The scores are right, but these slots do not have them. A slot's number is i·n² + j·n + l, where i, j "
            "and l number the sub-keys: they are not ranks.",
            **case,
        )
    if any(len(set(row)) < k for row in slots.tolist()):
        raise Mistake("A slot is listed twice. Slots that tie are still different slots.", **case)


@exercise(points=8)
def captured_mass(answer: Answer) -> None:
    by_hand = torch.tensor([[[3.0, 1]], [[1, 4]]]).log()  # the four slots weigh 3, 12, 1 and 4
    cases = [(by_hand, 2), (torch.randn(2, 3, 6), 4), (torch.randn(2, 5, 9), 1), (torch.randn(2, 2, 8), 8)]
    for (a, b), k in [*cases, (torch.randn(2, 2, 5) + 300, 3)]:
        every_slot = (a[:, :, None].double() + b[:, None, :]).flatten(1).softmax(1)
        yours, case = answer(a.clone(), b.clone(), k), {"a": a, "b": b, "k": k}
        if isinstance(yours, Tensor) and not yours.isfinite().all():
            raise Mistake("The result is not finite. exp overflows on large scores.", **case, yours=yours)
        square = a.softmax(1).topk(k).values.sum(1) * b.softmax(1).topk(k).values.sum(1)
        expect(
            yours,
            every_slot.topk(k).values.sum(1),
            case,
            (torch.ones(len(a)), "This is 1: normalise over all n² slots, and count only the best k."),
            (square, "This is the mass of all k × k candidates, not of the k winners."),
            otherwise="This is not the share of the full softmax that the best k slots hold.",
        )
        must_be_a_tensor(yours)
    large = torch.randn(2, 1, 1000)
    with _budget(1000**2):
        answer(*large, 8)


@exercise(points=10)
def slot_place(answer: Answer) -> None:
    by_hand = torch.tensor([[1, 4, 0], [2, 0, 3]])
    cases = [(by_hand, slot) for slot in (1, 5, 2, 7)]
    cases += [(torch.randint(-spread, spread, (2, 12)), int(torch.randint(144, ()))) for spread in (2, 5, 50, 999) * 3]
    for (a, b), slot in cases:
        grid = a[:, None] + b
        score, mirrored = grid.flatten()[slot], grid.T.flatten()[slot]
        higher = int((grid > score).sum())
        expect(
            answer(a.clone(), b.clone(), slot),
            higher + 1,
            {"a": a, "b": b, "slot": slot},
            (higher, "This is one too few. The best slot has place 1."),
            (int((grid >= score).sum()) + 1, "Slots that tie with it, and the slot itself, are not ahead of it."),
            (int((grid > mirrored).sum()) + 1, "Row and column are swapped: slot = i·n + j, and i belongs to a."),
            otherwise="This is not 1 plus the number of slots that score strictly higher.",
        )
    large = torch.randint(10**6, (2, 2000))
    with _budget(2000**2):
        answer(*large, 1_234_567)


@exercise(points=8)
def smallest_edit(answer: Answer) -> None:
    by_hand = [
        (torch.tensor([[[2, 0]]]), torch.tensor([[[0.75, 0.25]]]), torch.tensor([5.0]), 3),
        (torch.tensor([[[2, 0], [2, 1]]]), torch.full((1, 2, 2), 0.5), torch.tensor([3.0]), 4),
    ]
    for slots, weights, change, rows in [*by_hand, *(_random_reads(1) for _ in range(4))]:
        edit = answer(slots[0].clone(), weights[0].clone(), change.clone(), rows)
        _judge_edit(edit, slots, weights, change, rows)
    with _large_table() as rows:
        answer(slots[0], weights[0], change, rows)


@exercise(points=8)
def guarded_edit(answer: Answer) -> None:
    by_hand = torch.tensor([[[0, 1]], [[1, 2]]]), torch.full((2, 1, 2), 0.5), torch.tensor([3.0]), 4
    for slots, weights, change, rows in [by_hand, *(_random_reads(tokens) for tokens in (2, 3, 5, 4))]:
        edit = answer(slots.clone(), weights.clone(), change.clone(), rows)
        _judge_edit(edit, slots, weights, change, rows)
    with _large_table() as rows:
        answer(slots, weights, change, rows)


@contextmanager
def _large_table(rows: int = 2000) -> Iterator[int]:
    """The next cell edits a real table, for which a matrix of rows × rows would take a gigabyte."""
    advice = "It is right on small tables, but builds a matrix of rows × rows, which is too large for a real one."
    with WorkMeter(rows**2, Mistake(advice, table_rows=rows)):
        yield rows


def _random_reads(tokens: int) -> tuple[Tensor, Tensor, Tensor, int]:
    """From a table so small that heads and tokens often share a slot."""
    rows = 14
    slots = torch.rand(tokens, 3, rows).topk(4).indices
    return slots, torch.randn(tokens, 3, 4).softmax(-1), torch.randn(5), rows


def _judge_edit(edit: Any, slots: Tensor, weights: Tensor, change: Tensor, rows: int) -> None:
    """`slots` and `weights` are (T, H, k). Token 0 must move by `change`, and no other may move."""
    case = {"slots": slots.squeeze(0), "weights": weights.squeeze(0), "change": change, "yours": edit}
    if not isinstance(edit, Tensor) or edit.shape != (rows, len(change)):
        raise Mistake(f"It should return a tensor of the table's shape, {(rows, len(change))}.", **case)

    def outputs(table: Tensor) -> Tensor:
        return (weights[..., None] * table[slots]).sum((1, 2))

    edit = edit.detach().float()
    moved = outputs(edit)
    if not same(moved[0], change, 1e-3):
        shared = any(len(token.unique()) < token.numel() for token in slots)
        advice = " Here two heads read the same slot: do their weights add up?" if shared else ""
        raise Mistake(f"The output does not move by `change`.{advice}", **case, moved=moved[0])
    if not same(moved[1:], torch.zeros_like(moved[1:]), 1e-3):
        raise Mistake("Token 0 moves as it should, but so does a token that must be kept.", **case, moved=moved)
    unseen = torch.linalg.svd(outputs(torch.eye(rows))).Vh[len(slots) :]  # directions that move no output
    if not same(unseen @ edit, torch.zeros(len(unseen), len(change)), 1e-3):
        raise Mistake("The outputs are right, but a smaller edit would give the same ones.", **case)


@exercise(points=6)
def lifted_states(answer: Answer) -> None:
    cases = [(torch.tensor([[1.0], [3], [-2]]), torch.tensor([[1.0], [-1]]))]
    cases += [(torch.randn(20, 4) * torch.rand(20, 1) * scale, torch.randn(8, 4) * scale) for scale in (1, 0.1, 300)]
    for states, queries in cases:
        lifted = answer(states.clone())
        case = {"states": states, "yours": lifted}
        if not isinstance(lifted, Tensor) or lifted.shape != (len(states), states.shape[1] + 1):
            raise Mistake("It should return a tensor with one more column than `states`.", **case)
        if not lifted.isfinite().all():
            raise Mistake("Some numbers are not finite. Is a square root given a negative number?", **case)
        if not same(lifted[:, :-1], states):
            raise Mistake("Leave the states as they are, and put the new number last.", **case)
        for query in queries:
            distances = (lifted - torch.cat([query, torch.zeros(1)])).norm(dim=1)
            products = (states @ query)[distances.argsort()]
            if (products.diff() > 1e-4 * products.abs().max()).any():
                advice = "For this query, a nearer state has a smaller inner product than a farther one."
                raise Mistake(advice, **case, query=query, distances=distances, products=states @ query)
