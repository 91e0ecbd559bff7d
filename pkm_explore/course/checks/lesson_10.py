"""Checks for lesson 10: attribution, and sparse memory finetuning."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor

from pkm_explore.course.checking import Mistake, exercise, expect, later_use, must_be_a_tensor, same

NO_VMAP = "A model cannot run under `vmap`, so use a loop"


@exercise(points=2)
def integrated_gradients(answer: Callable[..., Any]) -> str:
    # Each case has its gradient worked by hand, as a function of the one volume that all the slots share.
    gains = torch.tensor([3.0, 1, -0.5])
    cases: list[tuple[str, Callable[[Tensor], Tensor], Callable[[Tensor], Tensor], int]] = [
        ("v[0]**3 + 2 * v[1]", lambda v: v[0] ** 3 + 2 * v[1], lambda t: torch.stack([3 * t**2, 2 + 0 * t]), 2),
        ("v[0] * v[1]**2", lambda v: v[0] * v[1] ** 2, lambda t: torch.stack([t**2, 2 * t**2]), 4),
        ("tanh(3 * v[0] + v[1] - v[2] / 2)", lambda v: (gains @ v).tanh(), lambda t: gains / (3.5 * t).cosh() ** 2, 5),
    ]
    for written, f, gradient, steps in cases:
        middles = (torch.arange(steps) + 0.5) / steps
        at_middles, tried = torch.stack([gradient(t) for t in middles]), set[float]()
        count = at_middles.shape[1]
        yours, case = answer(_noting(f, tried), count, steps), {"f(v)": written, "count": count, "steps": steps}
        if tried and not same(yours, at_middles.mean(0)) and not same(sorted(tried), middles):
            if tried == {1}:
                raise Mistake("This is the gradient at full volume alone. Take the mean over the whole way up.", **case)
            message = "The volumes are wrong. Take each gradient in the middle of its step, at (s + 0.5) / steps."
            raise Mistake(message, **case, your_volumes=sorted(tried), expected=middles)
        expect(
            yours,
            at_middles.mean(0),
            case,
            (at_middles.sum(0), "This is the sum of the gradients. Divide by the number of steps."),
            (at_middles[-1] / steps, "Only the last step counts. Add each step's gradient to the total."),
            (at_middles.cumsum(0).mean(0), "`backward` adds to `.grad`, so old gradients count again. Clear it."),
            (at_middles.mean(0).sum(), "The slots have been added together. Return one number for each."),
            otherwise="At each step give all the slots the same volume, and take the gradient. Return the mean.",
        )
        must_be_a_tensor(yours)
    values, log_probability = _real_model()
    with later_use(f"the next cell gives it an f that runs a real model. {NO_VMAP}"):
        answer(lambda volumes: log_probability(volumes[:, None] * values), len(values), 2)
    return "With enough steps, the credits add up to the whole rise of f."


def _noting(f: Callable[[Tensor], Tensor], tried: set[float]) -> Callable[[Tensor], Tensor]:
    """The same function, which adds the volumes that it is given to `tried`."""

    def noted(volumes: Tensor) -> Tensor:
        with suppress(RuntimeError):  # under vmap, numbers cannot be looked at
            tried.update(round(volume.item(), 5) for volume in volumes.flatten())
        return f(volumes)

    return noted


@cache
def _real_model() -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """A few rows of `tiny`, and an answer's log-probability as a function of those rows."""
    from pkm_explore.api import load
    from pkm_explore.course.fact_work import log_probabilities
    from pkm_explore.models.facts import Fact

    model, fact = load("tiny", "cpu"), Fact("A lion is larger", " than")
    slots = model.trace(fact.prompt).slots[-1, 0, :4]
    values = model.values(slots)
    return values, lambda rows: log_probabilities(model.add_to_values(slots, rows - values), [fact])[0]


@exercise(points=2)
def tf_idf(answer: Callable[..., Any]) -> str:
    cases = [(torch.tensor([4, 4, 2]), torch.tensor([[5, 0, 0], [1, 0, 2], [3, 0, 0]]))]
    cases += [(torch.randint(1, 9, (count,)), torch.randint(3, (texts, count))) for texts, count in ((4, 4), (6, 9))]
    for reads, background in cases:
        tf, texts, readers = reads / reads.sum(), len(background), (background > 0).sum(0)
        rarity = (texts + 1) / (readers + 1)
        idf, ones = rarity.log(), "Add 1 both above and below the line, as in the formula."
        yours = answer(reads.clone(), background.clone())
        if isinstance(yours, Tensor) and not yours.isfinite().all():
            raise Mistake(f"A slot that no background text reads gives a division by zero. {ones}", yours=yours)
        # A sum over the wrong axis has the right shape only when there are as many texts as slots.
        wrong_axis = [(background > 0).sum(1)] if texts == len(reads) else []
        expect(
            yours,
            tf * idf,
            {"reads": reads, "background": background},
            (tf, "This is TF alone. Multiply it by IDF."),
            (idf, "This is IDF alone. Multiply it by TF."),
            (reads * idf, "TF is a share. Divide the counts by their total."),
            (tf * rarity, "The logarithm is missing."),
            (-tf * idf, "The fraction is upside down, so the slots that every text reads would win."),
            *((tf * log(rarity), "Use the natural logarithm, `torch.log`.") for log in (torch.log2, torch.log10)),
            (tf * (texts / (readers + 1)).log(), ones),
            (tf * ((len(reads) + 1) / (readers + 1)).log(), "B is the number of texts, which is the first axis."),
            (
                tf * ((texts + 1) / (background.sum(0) + 1)).log(),
                "This counts the background's reads. Count its texts: each counts once, however often it reads a slot.",
            ),
            *(
                (tf * ((texts + 1) / (slots + 1)).log(), "This counts each text's slots. Sum over the texts, axis 0.")
                for slots in wrong_axis
            ),
            otherwise="Multiply each slot's share of the reads by log((B + 1) / (texts that read it + 1)).",
        )
        must_be_a_tensor(yours)
    return "A slot that every background text reads scores 0, however often the new fact reads it."


@exercise(points=3)
def sparse_finetune(answer: Callable[..., Any]) -> str:
    cases = [(torch.zeros(3, 1), torch.ones(1, 3), torch.tensor([[4.0]]), torch.tensor([1.0, 0, 2]), 2, 3, 0.125)]
    for rows, t, steps in ((6, 2, 1), (8, 3, 4)):
        cases.append((torch.randn(rows, 4), torch.rand(5, rows), torch.randn(5, 4), torch.rand(rows), t, steps, 0.05))
    for case in cases:
        _check_finetuning(answer, *case)
    values, log_probability = _real_model()
    with later_use("the next cell asks for every row, so that t = R"):
        _check_finetuning(answer, torch.randn(3, 4), torch.rand(5, 3), torch.randn(5, 4), torch.rand(3), 3, 2, 0.05)
    with later_use("the next cell gives it scores that tie"):
        tied = torch.tensor([1.0, 2, 1, 1])
        moved = answer(torch.sum, torch.zeros(4, 1), tied.clone(), 2, 1, 1.0).flatten() != 0
        if sorted(tied[moved].tolist()) != [1, 2]:
            message = "When scores tie, as counts of reads do, exactly t rows must still move. Choose them with `topk`."
            raise Mistake(message, scores=tied, t=2, moved=moved)
    with later_use(f"the next cell gives it a loss that runs a real model. {NO_VMAP}"):
        answer(lambda rows: -log_probability(rows), values.clone(), torch.arange(4.0), 2, 2, 0.1)
    return "The other rows are exactly as they were, so a token that reads none of the chosen ones cannot be affected."


def _check_finetuning(
    answer: Callable[..., Any],
    values: Tensor,
    u: Tensor,
    targets: Tensor,
    scores: Tensor,
    t: int,
    steps: int,
    lr: float,
) -> None:
    """The loss is half the squared error of a memory that reads with the weights `u`, so its gradient is known."""

    def descended(chosen: Tensor, rate: float = lr, count: int = steps, keep_old: bool = False) -> Tensor:
        rows, gradient = values.clone(), torch.zeros_like(values)
        for _ in range(count):
            gradient = u.T @ (u @ rows - targets) + (gradient if keep_old else 0)
            rows[chosen] -= rate * gradient[chosen]
        return rows

    best, every, given = scores.topk(t).indices, torch.arange(len(values)), values.clone()
    yours = answer(lambda rows: (u @ rows - targets).square().sum() / 2, given, scores.clone(), t, steps, lr)
    expect(
        yours,
        descended(best),
        {"values": values, "scores": scores, "t": t, "steps": steps, "lr": lr},
        (values, "No row has changed. `values[chosen]` makes a copy, so assign to it, as in `values[chosen] -= ...`."),
        (descended(every), "Every row has moved. Only the t rows with the highest scores may."),
        (descended(scores.topk(t, largest=False).indices), "The rows with the lowest scores moved. Take the highest."),
        (descended(every[:t]), "The first t rows moved. Choose them by their scores."),
        (descended(best, -lr), "These steps go uphill. Subtract the gradient."),
        (descended(best, 1), "Each step should be scaled by lr."),
        (descended(best, count=1), "Only one step has had any effect. Each should start where the last one ended."),
        (descended(best, lr * steps, 1), "All the steps use the first gradient. Work it out again at each step."),
        (descended(best, keep_old=True), "`backward` adds to `.grad`, so old gradients count again. Clear it."),
        (
            values.index_copy(0, best, descended(every)[best]),
            "The other rows moved during training, and were put back afterwards. Hold them still at every step.",
        ),
        otherwise="Take `steps` steps of plain gradient descent, each on the t rows with the highest scores only.",
    )
    must_be_a_tensor(yours)
    if not same(given, values):
        raise Mistake("The result is right, but the caller's `values` changed too. Work on `values.clone()`.")
