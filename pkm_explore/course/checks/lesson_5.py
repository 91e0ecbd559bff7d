"""Checks for lesson 5: capacity."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.course.checking import Answer, Mistake, exercise, expect, several


@exercise()
def bits_learned(answer: Answer) -> None:
    cases = [(100, 4, 0.5), (100, 4, 0.25), (100, 4, 1.0)]
    cases += [(int(torch.randint(50, 500, ())), labels, 0.2 + 0.7 * torch.rand(()).item()) for labels in (7, 64)]
    for facts, labels, p in cases:
        case = {"facts": facts, "C": labels, "p": p}
        try:
            yours = answer(facts, labels, p)
        except ValueError:
            if p < 1:
                raise
            yours = math.nan
        if p == 1 and yours != yours:
            raise Mistake("With every fact right, the last term is 0 · log 0. Let it count as 0.", **case)
        shares = torch.tensor([p, 1 - p], dtype=torch.float64)
        whole, doubt = math.log2(labels), -shares.xlogy(shares).sum().item() / math.log(2)
        bits = facts * (whole - doubt - (1 - p) * math.log2(labels - 1))
        if isinstance(yours, float | int | Tensor) and abs(torch.as_tensor(yours).sum().item() - bits) < 0.01:
            continue
        expect(
            yours,
            bits,
            case,
            (bits / facts, "That is for one fact. Multiply by their number."),
            (bits * math.log(2), "That is in nats. Bits need logarithms to the base 2."),
            (facts * p * whole, "A right answer is not worth a whole label: you do not know which answers are right."),
            (facts * (whole - doubt - (1 - p) * whole), "A wrong answer leaves C − 1 other labels, not C."),
            (facts * (whole - doubt), "A wrong answer could stand for any of C − 1 labels. Divide 1 − p by that."),
            otherwise="Check the signs: the last two terms are negative as they stand, and are added.",
        )


@exercise()
def mixture_of_experts(answer: Answer) -> None:
    # Experts 2 and 1 are chosen, with the weights 3/4 and 1/4.
    router = torch.tensor([[-1.0, 0], [0, 0], [math.log(3), 0]])
    keys, values = torch.tensor([[[1.0, 0]], [[-2, 0]], [[4, 0]]]), torch.tensor([[[5.0, 5]], [[0, 2]], [[1, 0]]])
    cases = [(torch.tensor([1.0, 0]), router, keys, values, 2)]
    for experts, neurons, width, k in [(5, 3, 3, 2), (6, 4, 5, 1), (4, 2, 3, 4), (8, 5, 4, 3)]:
        keys, values = torch.randn(2, experts, neurons, width)
        cases.append((torch.randn(width), torch.randn(experts, width), keys, values, k))
    for x, router, keys, values, k in cases:
        scores = router @ x
        best, chosen = scores.topk(k)
        outputs, linear = (torch.einsum("gn,gnd->gd", hidden, values) for hidden in ((keys @ x).relu(), keys @ x))
        expect(
            answer(x.clone(), router.clone(), keys.clone(), values.clone(), k),
            best.softmax(0) @ outputs[chosen],
            {"x": x, "router scores": scores, "k": k, "experts' outputs": outputs},
            (scores.softmax(0) @ outputs, "Every expert is in your sum. Keep the best k alone."),
            (scores.softmax(0)[chosen] @ outputs[chosen], "Your weights add up to less than 1. Choose, then softmax."),
            (best.softmax(0) @ outputs[:k], "These are the first k experts. Use the numbers that topk returns."),
            (best.softmax(0) @ linear[chosen], "The ReLU between an expert's keys and its values is missing."),
            (best @ outputs[chosen], "The weights are the raw scores. Take their softmax."),
            (outputs[chosen].sum(0), "The experts are right, but each needs its weight."),
            (outputs[chosen].mean(0), "The experts count equally here. Weight them by the softmax of their scores."),
            otherwise="Add up the outputs of the best k experts, weighted by the softmax of their k scores.",
        )


@exercise()
def cache_vote(answer: Answer) -> None:
    # The weights are 2/5, 2/5 and 1/5.
    by_hand = torch.tensor([1.0, 0]), torch.tensor([[1.0, 0], [1, 0], [0, 1]]), torch.tensor([2, 0, 2]), 4, math.log(2)
    cases = [by_hand]
    for count, width, kinds, theta in [(4, 4, 3, 2.0), (30, 5, 7, 5.0), (12, 3, 5, 200.0)]:
        query, states = F.normalize(torch.randn(width), dim=0), F.normalize(torch.randn(count, width), dim=1)
        cases.append((query, states, torch.randint(kinds, (count,)), kinds, theta))
    for query, states, labels, kinds, theta in cases:
        yours, similarities = answer(query.clone(), states.clone(), labels.clone(), kinds, theta), states @ query
        case = {"similarities": similarities, "labels": labels, "C": kinds, "theta": theta}
        if theta > 100 and isinstance(yours, Tensor) and yours.isnan().any():
            raise Mistake("With a large θ, exp overflows. torch.softmax avoids that.", **case, yours=yours)
        weights, ballots = (theta * similarities).softmax(0), F.one_hot(labels, kinds).float()
        expect(
            yours,
            weights @ ballots,
            case,
            (weights, "These are the weights of the states. Now add them up by label."),
            (labels.bincount(weights), "Make room for all C labels, also those that no state has."),
            (
                torch.zeros(kinds).scatter(0, labels, weights),
                "States with one label overwrote each other. Add them up.",
            ),
            (similarities.softmax(0) @ ballots, "θ is missing: multiply the similarities by it."),
            ((similarities / theta).softmax(0) @ ballots, "θ is a sharpness, not a temperature: multiply by it."),
            ((theta * similarities @ ballots).softmax(0), "Take the softmax over the states, and then add by label."),
            ((theta * similarities).exp() @ ballots, "The probabilities should add up to 1."),
            otherwise="Each label should get the summed softmax weights of the states that have it.",
        )


@exercise()
def error_bars(answer: Answer) -> None:
    for scores in [torch.tensor([1.0, 5, 5, 5]), torch.rand(3) * 10, torch.rand(11) * 10]:
        yours, case, count, deviation = answer(scores.clone()), {"scores": scores}, len(scores), scores.std().item()
        yours = several(yours, 3, "Return three numbers: the mean, the standard deviation and the standard error.")
        expect(yours[0], scores.mean().item(), case, otherwise="The first number should be the mean.")
        expect(
            yours[1],
            deviation,
            case,
            (scores.std(correction=0), "Your deviation divides by M. Divide by M − 1."),
            (deviation**2, "That is the variance. Take its square root."),
            (deviation / count**0.5, "The standard deviation comes second, and the standard error third."),
            otherwise="The second number should be the standard deviation.",
        )
        expect(
            yours[2],
            deviation / count**0.5,
            case,
            (deviation / count, "The error falls with the square root of M: four times the runs halve it."),
            (deviation / (count - 1) ** 0.5, "The M − 1 is in the deviation already. Divide that by √M."),
            otherwise="The third number should be the deviation divided by √M.",
        )
