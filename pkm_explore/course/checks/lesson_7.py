"""Checks for lesson 7: reading and rewriting a memory."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.course.checking import Answer, exercise, expect


@exercise()
def total_weights(answer: Answer) -> str:
    by_hand = torch.tensor([[[0, 2], [2, 3]]]), torch.tensor([[[0.75, 0.25], [0.5, 0.5]]]), 5
    random = [
        (torch.rand(tokens, heads, count).topk(k).indices, torch.randn(tokens, heads, k).softmax(-1), count)
        for tokens, heads, k, count in [(2, 2, 2, 4), (5, 3, 4, 9), (3, 1, 2, 30)]
    ]
    for slots, weights, count in [by_hand, *random]:
        by_head = (F.one_hot(slots, count) * weights[..., None]).sum(2)
        expected = by_head.sum(1)
        expect(
            answer(slots.clone(), weights.clone(), count),
            expected,
            {"slots": slots, "weights": weights, "N": count},
            (
                torch.zeros_like(expected).scatter(1, slots.flatten(1), weights.flatten(1)),
                "Where two heads read the same slot, one weight has overwritten the other. They should add up.",
            ),
            (by_head.mean(1), "This is the mean over the heads. The layer sums them, so a row of u adds up to H."),
            (F.one_hot(slots, count).sum((1, 2)), "These are counts of reads. Add up the weights."),
            (expected.sum(0), "The tokens have been added together. Each needs a row of its own."),
            (by_head, "The heads are still apart. Add them up."),
            otherwise="Entry (t, m) should be the sum of the weights that token t's heads gave to slot m.",
        )
    return "The memory's output for all the tokens is now u @ V."


@exercise()
def logit_pushes(answer: Answer) -> str:
    by_hand = torch.tensor([[3.0, 1], [0, 4]]), torch.tensor([1.0, 2]), torch.tensor([[1.0, 0], [0, 1], [2, 0]])
    random = [(torch.randn(count, 5), torch.rand(5) + 0.5, torch.randn(words, 5)) for count, words in [(5, 5), (1, 9)]]
    for values, gain, rows in [by_hand, *random]:
        pushes = (_centred(values) * gain) @ rows.T
        expect(
            answer(values.clone(), gain.clone(), rows.clone()),
            _centred(pushes),
            {"values": values, "g": gain, "U": rows},
            (pushes, "The pushes are not centred. Take away each slot's mean over the vocabulary."),
            (_centred((values * gain) @ rows.T), "LayerNorm first takes away each value's own mean."),
            (_centred(_centred(values) @ rows.T), "The gain g is missing."),
            (_centred(_centred(values * gain) @ rows.T), "Centre each value first, and then multiply by the gain."),
            (pushes - pushes.mean(0), "This centres over the slots. Centre each slot over the vocabulary."),
            (pushes - pushes.mean(), "This takes away one mean for all the slots. Each slot has its own."),
            otherwise="Centre each value, multiply by g, multiply by the transpose of U, and centre each row.",
        )
    return "Divide each column by its root mean square over the slots, and you have pushes against a typical slot's."


@exercise()
def neighbours_kept(answer: Answer) -> str:
    by_hand = torch.tensor([[1.0, 0], [9, 1], [0, 1], [1, 5]]), torch.tensor([[0.0, 0], [1, 0], [3, 0], [7, 0]]), 1
    vectors = [torch.randn(count, 4) * torch.rand(count, 1).add(0.2) for count in (12, 20, 24)]
    random = [(values, values[:, :2].clone(), count) for values, count in zip(vectors, (2, 3, 6), strict=True)]
    for values, places, count in [by_hand, *random]:
        directions = F.normalize(values, dim=1)
        cosines, nearness = directions @ directions.T, -torch.cdist(places, places)
        similar, near = _best_others(cosines, count), _best_others(nearness, count)
        expected = _shared(similar, near)
        expect(
            answer(values.clone(), places.clone(), count),
            expected,
            {"values": values, "places": places, "c": count},
            (
                _shared(cosines.topk(count).indices, nearness.topk(count).indices),
                "Each slot seems to count as its own neighbour, which flatters the map. Leave out the diagonal.",
            ),
            (
                _shared(_best_others(values @ values.T, count), near),
                "These look like neighbours by dot product, which favours long values. Use the cosine.",
            ),
            ((similar == near).float().mean(), "A neighbour counts at any rank: compare the sets, not their order."),
            (expected * count, "This is the number of neighbours kept. Divide by c for the share."),
            otherwise="For each slot, compare the c others of highest cosine with the c others at least distance.",
        )
    return "It will audit any map: UMAP, t-SNE or principal components."


@exercise()
def rows_to_edit(answer: Answer) -> str:
    u, others = torch.tensor([0.5, 0, 0.3, 0.2, 0]), torch.tensor([[0.9, 0.1, 0, 0, 0], [0.7, 0, 0.3, 0, 0]])
    random = [(torch.rand(12) * (torch.randperm(12) < 8), torch.rand(3, 12) / 50, count) for count in (3, 6, 10)]
    for taught, kept, count in [(u, others, 2), (u, others, 4), *random]:
        specificity = taught / (0.01 + kept.sum(0))
        yours, expected = answer(taught.clone(), kept.clone(), count), _best_read(specificity, count)
        expect(
            torch.tensor(yours) if isinstance(yours, list) else yours,
            expected,
            {"u": taught, "others": kept, "count": count},
            (_best_read(taught, count), "These are the strongest slots, which other tokens may read just as much."),
            (specificity[expected], "These are the scores. Return the slot numbers."),
            (expected.sort().values, "The slots are right. Put the best first."),
            (_best_read(taught / (0.01 + kept.mean(0)), count), "Sum the other tokens' weights, do not average them."),
            (specificity.topk(count).indices, "Some of these slots are not read by the taught token. Drop them."),
            otherwise="Score every slot by the formula, and keep the best of those whose score is above zero.",
        )
    return "If two tokens read the same slots, though, no choice of rows can keep an edit away from one of them."


def _best_read(scores: Tensor, count: int) -> Tensor:
    return scores.topk(min(count, int((scores > 0).sum()))).indices


def _centred(rows: Tensor) -> Tensor:
    return rows - rows.mean(1, keepdim=True)


def _best_others(scores: Tensor, count: int) -> Tensor:
    return scores.clone().fill_diagonal_(-torch.inf).topk(count).indices


def _shared(first: Tensor, second: Tensor) -> float:
    return float((first[:, :, None] == second[:, None, :]).any(2).float().mean())
