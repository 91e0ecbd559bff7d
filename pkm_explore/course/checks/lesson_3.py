"""Checks for lesson 3, the layer."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from pkm_explore.course.checking import Answer, Mistake, exercise, expect, later_use, must_be_a_tensor, same
from pkm_explore.course.checks.lesson_1 import pair, sparse
from pkm_explore.course.watching import WorkMeter
from pkm_explore.memory import ProductKeyMemory, TopK
from pkm_explore.memory.layer import continuous_softmax


@exercise()
def combine_heads(answer: Answer) -> str:
    by_hand = torch.tensor([[[1.0, 2, 3], [10, 20, 30]]])
    for reads in (by_hand, torch.randn(3, 3, 3), torch.randn(5, 4, 2)):
        expect(
            answer(reads.clone(), "sum"),
            reads.sum(1),
            {"reads": reads, "combine": "sum"},
            (reads.mean(1), "The heads are added, not averaged."),
            (reads.sum(0), "This adds up the tokens. The heads are the second axis."),
            (reads.sum(2), "This adds up the numbers of each read. The heads are the second axis."),
            otherwise="Each token's output should be the sum of its heads' reads.",
        )
        expect(
            answer(reads.clone(), "concat"),
            reads.flatten(1),
            {"reads": reads, "combine": "concat"},
            (reads.mT.flatten(1), "The heads' numbers are interleaved. All of head 0 should come before head 1."),
            (reads.transpose(0, 1).reshape(len(reads), -1), "Reads of different tokens have ended up in one row."),
            otherwise="Each token's output should be its heads' reads, end to end.",
        )
    return "To give the same width, concatenated heads need values H times narrower."


@exercise(points=2)
def score_gradient(answer: Answer) -> str:
    cases = [(torch.tensor([0.75, 0.25]), torch.tensor([[4.0, 0], [0, 8]]), torch.tensor([1.0, 0]))]
    cases += [(torch.randn(k).softmax(0), torch.randn(k, d), torch.randn(d)) for k, d in ((3, 3), (8, 5), (1, 4))]
    for weights, rows, g in cases:
        with torch.enable_grad():
            scores = weights.log().requires_grad_()
            (expected,) = torch.autograd.grad(scores.softmax(0) @ rows @ g, scores)
        pulls = rows @ g
        expect(
            answer(weights.clone(), rows.clone(), g.clone()),
            expected,
            {"weights": weights, "rows": rows, "g": g, "y": weights @ rows},
            (pulls, "This is the gradient of the weights. It has still to pass through the softmax."),
            (weights * pulls, "A slot gains weight only as the others lose it. Compare its value with y."),
            (weights * (1 - weights) * pulls, "A score changes the other slots' weights too, not only its own."),
            (pulls - weights @ pulls, "Each slot's gradient should also be scaled by its weight."),
            (weights * (pulls - pulls.mean()), "Compare each value with y, the weighted mean, not the plain mean."),
            (-expected, "The sign is the wrong way round. Give the gradient, not the step against it."),
            otherwise="This differs from what autograd finds. Start from the derivative of the softmax in the hint.",
        )
    with WorkMeter() as work:
        answer(weights.clone(), rows.clone(), g.clone())
    if work.used_autograd:
        raise Mistake("The result is right, but autograd found it. Write out the formula that you derived.")
    return "Autograd agrees."


@exercise(points=2)
def continuous_weights(answer: Answer) -> str:
    cases = [torch.tensor([[5.0, 3, 2]]).log(), torch.tensor([[2.0, 1, 1]])]
    cases += [torch.randn(T, k + 1).sort(descending=True).values for T, k in ((3, 3), (6, 8))]
    for scores in cases:
        best, runner_up, every = scores[:, :-1], scores[:, -1:], scores.softmax(-1)
        leads, gaps = best.exp() - runner_up.exp(), best - runner_up
        expect(
            answer(scores.clone()),
            continuous_softmax(scores),
            {"scores": scores, "exp(scores)": scores.exp()},
            (best.softmax(-1), "This is the plain softmax, which ignores any shift. Subtract after exp, not before."),
            (nn.functional.pad(continuous_softmax(scores), (0, 1)), "Return k weights: the runner-up is not read."),
            (gaps / gaps.sum(-1, keepdim=True), "Subtract the exponentials of the scores, not the scores."),
            (leads / leads.sum(), "Each token's weights should sum to 1, so sum over the last axis only."),
            *(
                (unscaled, "The proportions are right, but the weights must sum to 1. Divide after subtracting.")
                for unscaled in (leads, leads / scores[:, :1].exp(), every[:, :-1] - every[:, -1:])
            ),
            otherwise="Each weight should be in proportion to exp(its score) − exp(the runner-up's score).",
        )
    extreme = torch.tensor([[202.0, 201, 201], [200, 100, 0], [-200, -201, -201]])
    if not same(yours := answer(extreme.clone()), [[1, 0]] * 3):
        message = "exp overflows here, or gives only zeros. Subtract each token's own best score before exp."
        raise Mistake(message, scores=extreme, yours=yours, expected=torch.tensor([[1.0, 0]] * 3))
    if not (yours := answer(tied := torch.ones(1, 3))).isfinite().all():
        message = "When all k + 1 scores tie, this divides 0 by 0. Clamp the divisor at a small positive number."
        raise Mistake(message, scores=tied, yours=yours)
    return "A slot now leaves with a weight of zero."


@exercise(points=2)
def sparse_step(answer: Answer) -> str:
    weights, g = torch.tensor([[0.75, 0.25], [0.5, 0.5]]), torch.tensor([[4.0], [2]])
    cases = [
        (torch.zeros(5, 1), torch.tensor(slots), weights, g, 0.5) for slots in ([[3, 0], [1, 4]], [[3, 0], [1, 3]])
    ]
    slots = torch.rand(9, 12).topk(3).indices
    cases.append((torch.randn(20, 4), slots, torch.randn(9, 3).softmax(-1), torch.randn(9, 4), 0.1))
    for values, slots, weights, g, lr in cases:
        yours, shares = values.clone(), (weights[..., None] * g[:, None]).flatten(0, 1)
        returned = answer(yours, slots.clone(), weights.clone(), g.clone(), lr)
        if isinstance(returned, Tensor) and same(yours, values):
            raise Mistake("`values` has not changed. Change it in place: a copy would cost as much as the whole table.")
        rows = slots.flatten()
        gradient = torch.zeros_like(values).index_add(0, rows, shares)
        unweighted = values.index_add(0, rows, g.repeat_interleave(slots.shape[1], 0), alpha=-lr)
        lost = (
            "A slot that is read twice gets only one of its updates. `values[slots] -= ...` does that: use index_add_."
        )
        expect(
            yours,
            values - lr * gradient,
            {"values": values, "slots": slots, "weights": weights, "g": g, "lr": lr},
            (values, "`values` has not changed. Indexing with a tensor makes a copy: try values.index_add_."),
            (values + lr * gradient, "This step goes uphill. Subtract the gradient."),
            (values - gradient, "The step should be scaled by lr."),
            (unweighted, "Each read should be scaled by its weight."),
            (values.index_put((rows,), values[rows] - lr * shares), lost),
            otherwise="Row slots[t, c] should move by −lr · weights[t, c] · g[t], for every t and c.",
        )
    sparse(lambda table: answer(table, slots, weights, g, lr), 4, "Add each read's change to `values` directly.")
    return "Its cost depends on the reads, and not on the size of the table."


def _search_slips(library: ProductKeyMemory, x: Tensor) -> list[tuple[Tensor, str]]:
    """The scores that typical mistakes in making the queries give."""
    heads, raw = library.config.heads, library.query(x)
    queries = library.queries(x)
    by_half = queries.reshape(len(x), 2, heads, -1).transpose(1, 2).flatten(2)
    one_set_of_keys = [library.search(queries[:, head, None].expand_as(queries)).scores[:, 0] for head in range(heads)]
    slips = [
        (raw.view_as(queries), "The queries are not normalised. Put them through self.query_norm."),
        (queries[:, :1].expand_as(queries), "Every head uses the query of head 0."),
        (by_half, "The queries are cut into halves first. Cut them into heads first, and then each head in two."),
        (queries.reshape(len(x), -1, heads).mT, "The heads' numbers are interleaved. Reshape to (T, H, d_q)."),
    ]
    named = [(library.search(wrong).scores, message) for wrong, message in slips]
    return [*named, (torch.stack(one_set_of_keys, 1), "Every head uses the sub-keys of head 0.")]


def _check_layer(yours: Any, library: ProductKeyMemory, x: Tensor) -> None:
    config = library.config
    case = {"sizes": f"T = {len(x)}, d = {config.dim}, n = {config.sub_keys}, H = {config.heads}, k = {config.k}"}
    best = TopK(*library.search(library.queries(x)))
    scores, slots = pair(yours.search(x.clone()), "scores, slots")
    expect(
        scores,
        best.scores,
        case,
        (best.slots, "The order is scores, slots: yours are the other way round."),
        (best.scores.transpose(0, 1), "search gives (H, T, k). Stack the heads along dim=1, for (T, H, k)."),
        *_search_slips(library, x),
        otherwise="search gives other scores than the library's. Head h has A = keys[h, 0] and B = keys[h, 1].",
    )
    expect(slots, best.slots, case, otherwise="search gives the right scores, but not their slots.")
    must_be_a_tensor(slots, "slots")
    expected, rows = library(x), library.values.weight[best.slots]
    together = (best.scores.flatten(1).softmax(-1)[..., None] * rows.flatten(1, 2)).sum(1)
    output = yours(x.clone())
    expect(
        output,
        expected,
        case,
        (together, "search is right, but all heads share one softmax. Each head takes its own, over its k scores."),
        (expected / config.heads, "search is right, but the heads should be added, not averaged."),
        (expected + x, "Return the read alone. The transformer adds it to x."),
        otherwise="search is right, but forward should give the sum of every head's read.",
    )
    same_gradients(yours, output, dict(library.named_parameters()), expected)


def loaded(layer: nn.Module, weights: dict[str, Any]) -> nn.Module:
    try:
        layer.load_state_dict(weights)
    except RuntimeError as error:
        raise Mistake("The check's weights do not fit: leave __init__ as it was given.", error=error) from None
    return layer.eval()


def same_gradients(yours: nn.Module, output: Tensor, weights: dict[str, Any], expected: Tensor) -> None:
    if output.requires_grad:
        output.square().sum().backward()
    expected.square().sum().backward()
    for name, weight in weights.items():
        if not same(yours.get_parameter(name).grad, weight.grad, 1e-3):
            raise Mistake(f"The output is right, but the gradient of {name} is not. Is something detached?")


def trains(layer: nn.Module, *inputs: Tensor) -> None:
    """Takes two backward passes in training mode, and then asks for fewer tokens without gradients."""
    following = nn.Linear(inputs[0].shape[1], 1)
    with later_use("the next cells train it in a float32 model, on a whole batch at once"):
        for _ in range(2):
            following(layer.train()(*inputs)).mean().backward()
        with torch.no_grad():
            layer.eval()(*(part[:2] for part in inputs))


@exercise(points=3)
def MyMemory(answer: Answer) -> str:
    for T, d, n, heads, k, d_q in ((1, 3, 3, 2, 2, 4), (4, 6, 7, 4, 4, 8), (9, 8, 12, 3, 5, 10)):
        library = ProductKeyMemory(d, n, heads, k, d_q, query_norm="batch").eval()
        # Statistics as after training, or leaving the norm out would not show.
        library.get_buffer("query_norm.running_mean").normal_(std=0.3)
        library.get_buffer("query_norm.running_var").uniform_(0.5, 2)
        yours = loaded(answer(d, n, heads, k, d_q), library.state_dict())
        with torch.enable_grad():
            _check_layer(yours, library, torch.randn(T, d))
    trains(yours, torch.randn(7, d))
    with later_use("a later cell copies it into a model"):
        copy.deepcopy(yours)
    return "It has the library's slots, outputs and gradients."
