"""Checks for lesson 4: dead slots."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.analysis.slot_usage import Usage
from pkm_explore.course.checking import Answer, Mistake, exercise, expect, same, several

EPSILON = 1e-5
BY_T = "The variance is a mean over T tokens, but you divided by T − 1. Pass correction=0."


@exercise()
def usage_and_kl(answer: Answer) -> None:
    cases = [(torch.tensor([[0, 1], [0, 2]]), torch.tensor([[0.75, 0.25], [0.5, 0.5]]), 4)]
    for tokens, k, count in [(3, 2, 9), (20, 3, 64), (50, 4, 16)]:
        cases.append((torch.rand(tokens, count).topk(k).indices, torch.randn(tokens, k).softmax(-1), count))
    for slots, weights, count in cases:
        yours, case = answer(slots.clone(), weights.clone(), count), {"slots": slots, "weights": weights, "N": count}
        yours = several(yours, 2, "Return two numbers: usage, then KL.")
        totals = slots.flatten().bincount(weights.flatten(), count)
        usage, kl, dead = Usage.of(totals)
        expect(
            yours[0],
            usage,
            case,
            (count - dead, "That is the number of slots that were read. Usage is their share of all N."),
            (1 - usage, "That is the share of dead slots. Usage is the share of live ones."),
            (1.0, "Dead slots are missing from your count. Make room for all N, also after the last that was read."),
            otherwise="The first number, usage, should be the share of the N slots that got any weight.",
        )
        if not math.isfinite(torch.as_tensor(yours[1]).sum().item()):
            raise Mistake("A dead slot gives 0 · ln 0, which should count as 0. Try torch.xlogy.", **case, yours=yours)
        last_reads = torch.zeros(count).scatter(0, slots.flatten(), weights.flatten())
        expect(
            yours[1],
            kl,
            case,
            (Usage.of(slots.flatten().bincount(minlength=count)).kl, "You counted reads. Add up their weights."),
            (Usage.of(last_reads).kl, "Reads of one slot overwrote each other. Add them up, as index_add does."),
            (math.log(count) + totals.xlogy(totals).sum(), "Scale the totals so that z adds up to 1."),
            (math.log(count) - kl, "That is the entropy of z. KL is ln N minus the entropy."),
            (kl + math.log(usage), "The N in ln N counts all slots, the dead ones too."),
            (kl / math.log(2), "That is in bits. Use the natural logarithm."),
            otherwise="Usage is right. KL should be ln N + Σ z ln z, with z each slot's share of all the weight.",
        )


@exercise()
def batch_normalise(answer: Answer) -> None:
    by_hand, constant = torch.tensor([[1.0, 10, 2], [5, 4, 0]]), torch.tensor([[1.0, 7], [5, 7]])
    for queries in [by_hand, _cloud(6, 6), _cloud(40, 8), constant]:
        yours, centred = answer(queries.clone()), queries - queries.mean(0)
        if queries is constant and isinstance(yours, Tensor) and yours.isnan().any():
            raise Mistake("A coordinate that never varies gives 0 / 0. Add ε under the root.", queries=queries)
        variance = centred.square().mean(0) + EPSILON
        expect(
            yours,
            _normalised(queries, queries),
            {"queries": queries},
            (
                F.layer_norm(queries, queries.shape[1:]),
                "That is LayerNorm. Take the statistics over the tokens, axis 0.",
            ),
            (F.layer_norm(queries, queries.shape), "Each coordinate needs a mean and a variance of its own."),
            (centred / queries.std(0), BY_T),
            (centred / variance, "Divide by the square root of the variance."),
            (queries / variance.sqrt(), "The offset is still there. Subtract the mean."),
            (centred, "The mean is gone. Now divide by the standard deviation."),
            otherwise="Each column should come out with mean 0 and variance 1.",
        )


@exercise()
def sphere(answer: Answer) -> None:
    by_hand = torch.tensor([[4.0, 5], [-2, -1], [2, 1], [0, 3]])  # its covariance has the eigenvalues 1 and 9
    for queries in [by_hand, _cloud(30, 3), _cloud(200, 6)]:
        yours, centred = answer(queries.clone()), queries - queries.mean(0)
        covariance = centred.T.cov(correction=0)
        eigenvalues, vectors = torch.linalg.eigh(covariance)
        whitening = vectors * eigenvalues.rsqrt() @ vectors.T
        expected, case = centred @ whitening, {"queries": queries}
        if same(yours, expected, 1e-3):  # loosely, so that a small ridge or an iterated root passes
            continue
        shaped = isinstance(yours, Tensor) and yours.shape == queries.shape
        is_round = shaped and same(yours.T @ yours / len(yours), torch.eye(len(covariance)), 1e-3)
        expect(
            yours,
            expected,
            case,
            (queries @ whitening, "The offset is still there. Apply the matrix to the centred queries."),
            (expected * (1 - 1 / len(queries)) ** 0.5, BY_T),
            (expected / len(queries) ** 0.5, "The covariance is a mean over the tokens. Divide by T."),
            (_normalised(queries, queries), "That is BatchNorm: the coordinates are still correlated."),
            (expected @ whitening, "That is the inverse of the covariance. You need the power −1/2."),
            (centred @ covariance.rsqrt(), "The power −1/2 applies to the eigenvalues, not to the matrix's entries."),
            otherwise="Your cloud is round, but turned. Turn it back, with the same eigenvectors."
            if is_round
            else "The result's covariance should be the identity. Are the eigenvectors the columns of your U?",
        )


@exercise()
def normalise_real_tokens(answer: Answer) -> None:
    cases = [(torch.tensor([[1.0, 10], [5, 4], [9, 9]]), torch.tensor([True, True, False]))]
    cases += [(_cloud(tokens, 6), torch.randperm(tokens) < real) for tokens, real in [(6, 4), (30, 11), (5, 5)]]
    for queries, mask in cases:
        real, kept = queries[mask], mask[:, None]
        yours, zeroed, centred = answer(queries.clone(), mask.clone()), queries * kept, queries - real.mean(0)
        counted = "The padding is still in the mean and the variance."
        zeros = "Zeros still count in a mean. Divide by the number of real tokens, not by T."
        half_way = "The mean is right, but the padding is still in the variance."
        expect(
            yours,
            _normalised(queries, real) * kept,
            {"queries": queries, "mask": mask},
            (_normalised(queries, real), "The real tokens are right. Now return zeros at the padding."),
            (_normalised(real, real), "Keep all T rows, with zeros at the padding."),
            (_normalised(queries, queries), counted),
            (_normalised(queries, queries) * kept, counted),
            (_normalised(zeroed, zeroed), zeros),
            (_normalised(zeroed, zeroed) * kept, zeros),
            (centred / queries.std(0, correction=0) * kept, half_way),
            (centred / real.std(0) * kept, "Divide the variance by the number of real tokens: pass correction=0."),
            otherwise="Over the real rows, each column should have mean 0 and variance 1. Padding can be anywhere.",
        )


def _normalised(queries: Tensor, counted: Tensor) -> Tensor:
    return (queries - counted.mean(0)) / (counted.var(0, correction=0) + EPSILON).sqrt()


def _cloud(tokens: int, width: int) -> Tensor:
    """Off centre and correlated, but wide in every direction."""
    return 3 * (torch.randn(tokens, width) + torch.randn(tokens, 1) + torch.randn(width))
