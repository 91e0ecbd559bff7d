"""What Facts finds out about one question, for a memory that was written and for one that was trained."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch

from pkm_explore.analysis.facts.answers import as_question
from pkm_explore.analysis.facts.attribution import LEAST_NATS, Located, answer_scores
from pkm_explore.analysis.facts.fact_report import FactReport, Said, brief_answers, facts_about, report_fact
from pkm_explore.analysis.slot_index.slots import Slots
from pkm_explore.api import Model
from pkm_explore.editing.subjects import subject_of

MOST_LOCATED = 16


class Answered(NamedTuple):
    report: FactReport
    sources: list[Located]
    """The slots that the answer rests on, best first."""
    is_silenced: bool
    """Whether there are such slots, and all their values are zero."""
    twin: tuple[Said, float] | None
    """What the twin says, and the probability that it gives to the report's answer."""


def answered(model: Model, original: Model, layer: int, prompt: str) -> Answered:
    subject, unedited = subject_of(model.core, prompt), ""
    if model is not original and model.core.knowledge.find(prompt) is None:
        unedited = brief_answers(original.slots(layer), [(prompt, subject)])[0].text
    report = report_fact(model.slots(layer), prompt, subject, expected=unedited)
    if model.core.holds_facts(layer):
        return Answered(report, [Located(layer, row.slot, row.score) for row in report.slots], report.is_silenced, None)
    sources: list[Located] = []
    if model.indexes and any(fact.answer == report.answer for fact in report.related):
        sources = located(model, original, prompt, report.answer)
    if sources:  # silencing a whole trained memory leaves nonsense, against which every token seems to matter
        by_token = _by_token(model, prompt, sources, len(report.attribution.tokens))
        report = replace(report, attribution=replace(report.attribution, by_token=by_token))
    is_silenced = bool(sources) and not has_values(model, sources)
    return Answered(report, sources, is_silenced, _asked_of_twin(original, report, subject))


def located(model: Model, original: Model, prompt: str, answer: str) -> list[Located]:
    """Silenced slots add nothing and would drop out of the list, so ask the unedited model if it had the fact."""
    given = facts_about(original.core, prompt, subject_of(original.core, prompt))
    holder = original if any(fact.answer == answer for fact in given) else model
    found = holder.locate(prompt, answer, MOST_LOCATED)
    return found if sum(slot.nats for slot in found) >= LEAST_NATS else []


def _by_token(model: Model, prompt: str, sources: list[Located], tokens: int) -> list[float]:
    """Each slot's nats, shared among the tokens that read it."""
    traces = {layer: model.trace(prompt, layer) for layer in {slot.layer for slot in sources}}
    totals = torch.zeros(tokens)
    for layer, slot, nats in sources:
        weights = traces[layer].weight_on(slot).cpu()
        totals[: len(weights)] += nats * weights / weights.sum().clamp(min=1e-9)
    return totals.tolist()


def has_values(model: Model, slots: list[Located]) -> bool:
    return any(model.values([slot], layer).any() for layer, slot, _ in slots)


@torch.no_grad()
def _asked_of_twin(model: Model, report: FactReport, subject: str | None) -> tuple[Said, float] | None:
    if model.twin is None:
        return None
    twin = model.twin.core
    (said,) = brief_answers(Slots(twin, 0, None), [(report.prompt, subject)])
    return said, math.exp(answer_scores(twin, [as_question(twin, report.prompt, report.answer)]))
