"""What a model does over many prompts: the slots that it rests on, and a check of them on prompts held out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from statistics import fmean
from typing import TYPE_CHECKING

import torch

from pkm_explore.analysis.facts.answers import BATCH
from pkm_explore.analysis.facts.attribution import STEPS, Attribution, answer_scores, attribute, summed
from pkm_explore.analysis.interventions import scale_slots
from pkm_explore.analysis.rows import Rows
from pkm_explore.errors import UserError
from pkm_explore.models.language_model import LanguageModel

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class HeldOutCheck:
    """Figures are means over the held-out prompts of the answer's log-probability, less the rival's if there is one."""

    slots: list[int]
    """Those that add most on the other prompts."""
    held_out: list[str]
    before: float
    after: float
    """With those slots silenced."""
    controls: list[float]
    """For each draw, with as many random slots silenced, from those that the held-out prompts read."""

    @property
    def control(self) -> float:
        return fmean(self.controls)

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each measurement, with the columns silenced, nats and change."""
        trials = [("none", self.before), ("chosen", self.after), *(("random", nats) for nats in self.controls)]
        rows = ((name, nats, nats - self.before) for name, nats in trials)
        return Rows(rows, ("silenced", "nats", "change")).to_frame()

    def __repr__(self) -> str:
        return (
            f"<Check on {len(self.held_out)} held-out prompts: {self.before:.2f} nats, {self.after:.2f} with the "
            f"{len(self.slots)} chosen slots silenced, {self.control:.2f} with random ones "
            f"({min(self.controls):.2f} at the lowest of {len(self.controls)} draws)>"
        )


@dataclass(frozen=True, eq=False)
class Behaviour:
    """Its figures are those of `Attribution`, as means over the prompts."""

    slots: Rows[tuple[int, float]]
    with_memory: float
    silenced: float
    layer: int
    prompts: list[str] = field(repr=False)
    each: list[Attribution] = field(repr=False)
    model: LanguageModel = field(repr=False)

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each slot, with the columns slot and nats."""
        return self.slots.to_frame()

    def check(self, count: int = 8, draws: int = 20, seed: int = 0) -> HeldOutCheck:
        """Choose up to `count` slots on a random half of the prompts, and silence them on the other half."""
        distinct = list(dict.fromkeys(self.prompts))  # a prompt that was given twice must not be in both halves
        if len(distinct) < 2:
            raise UserError("A check needs at least two different prompts: one to choose slots, and one to try them")
        if count < 1 or draws < 1:
            raise UserError("A check needs at least one slot, and one draw of random slots")
        chance = Random(seed)
        held_out = set(chance.sample(distinct, len(distinct) // 2))
        halves: dict[bool, list[Attribution]] = {False: [], True: []}
        for prompt, found in zip(self.prompts, self.each, strict=True):
            halves[prompt in held_out].append(found)
        chosen = [slot for slot, nats in _mean_gains(halves[False])[:count] if nats > 0]
        read = sorted({slot for found in halves[True] for slot, _ in found.slots})

        def with_silenced(slots: list[int]) -> float:
            return _mean_score(scale_slots(self.model, self.layer, slots, 0), halves[True])

        return HeldOutCheck(
            slots=chosen,
            held_out=[prompt for prompt in distinct if prompt in held_out],
            before=with_silenced([]),
            after=with_silenced(chosen),
            controls=[with_silenced(chance.sample(read, min(len(chosen), len(read)))) for _ in range(draws)],
        )


def study(
    model: LanguageModel,
    layer: int,
    prompts: list[str],
    answers: Sequence[str],
    rivals: Sequence[str | None],
    steps: int = STEPS,
) -> Behaviour:
    """There is an answer and a rival, or None, for each prompt."""
    if not prompts:
        raise UserError("There are no prompts")
    each = []
    for number, (prompt, answer, rival) in enumerate(zip(prompts, answers, rivals, strict=True), 1):
        try:
            each.append(attribute(model, layer, prompt, answer, steps, rival))
        except UserError as error:
            raise error.within(f"Prompt {number}") from None
    with_memory, silenced = fmean(found.with_memory for found in each), fmean(found.silenced for found in each)
    return Behaviour(_mean_gains(each), with_memory, silenced, layer, prompts, each, model)


def _mean_gains(each: list[Attribution]) -> Rows[tuple[int, float]]:
    return summed((slot, nats / len(each)) for found in each for slot, nats in found.slots)


@torch.no_grad()
def _mean_score(model: LanguageModel, each: list[Attribution]) -> float:
    questions = [question for found in each for question in found.questions]
    signs = [sign for found in each for sign in (1, -1)[: len(found.questions)]]  # a rival counts against
    batches = (answer_scores(model, questions[start : start + BATCH]) for start in range(0, len(questions), BATCH))
    return float((torch.cat(list(batches)).cpu() * torch.tensor(signs)).sum()) / len(each)
