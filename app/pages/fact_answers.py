"""What Facts finds out about one question, for a memory that was written and for one that was trained."""

import math
from typing import NamedTuple

import torch

from pkm_explore.analysis.facts.answers import as_question
from pkm_explore.analysis.facts.attribution import LEAST_NATS, Located, answer_scores
from pkm_explore.analysis.facts.fact_report import FactReport, Said, brief_answers, facts_about, report_fact
from pkm_explore.analysis.facts.fact_source import FactSource, source_in_memory, source_in_slots
from pkm_explore.analysis.slot_index.slots import Slots
from pkm_explore.api import Model
from pkm_explore.editing.subjects import subject_of

MOST_LOCATED = 16


class Answered(NamedTuple):
    report: FactReport
    source: FactSource
    twin: tuple[Said, float] | None
    """What the twin says, and the probability that it gives to the report's answer."""


def answered(model: Model, original: Model, layer: int, prompt: str) -> Answered:
    subject, unedited = subject_of(model.core, prompt), ""
    if model is not original and model.core.knowledge.find(prompt) is None:
        unedited = brief_answers(original.slots(layer), [(prompt, subject)])[0].text
    report = report_fact(model.slots(layer), prompt, subject, expected=unedited)
    is_trained = model.indexes and not model.core.holds_facts(layer)
    is_stored = any(fact.answer == report.answer for fact in report.related)
    if is_trained and is_stored and (slots := located(model, original, prompt, report.answer)):
        source = source_in_slots(model.core, layer, report, slots)
    else:
        source = source_in_memory(model.core, layer, report)
    return Answered(report, source, _asked_of_twin(original, report, subject))


def located(model: Model, original: Model, prompt: str, answer: str) -> list[Located]:
    """Silenced slots add nothing and would drop out of the list, so ask the unedited model if it had the fact."""
    given = facts_about(original.core, prompt, subject_of(original.core, prompt))
    holder = original if any(fact.answer == answer for fact in given) else model
    found = holder.locate(prompt, answer, MOST_LOCATED)
    return found if sum(slot.nats for slot in found) >= LEAST_NATS else []


@torch.no_grad()
def _asked_of_twin(model: Model, report: FactReport, subject: str | None) -> tuple[Said, float] | None:
    if model.twin is None:
        return None
    twin = model.twin.core
    (said,) = brief_answers(Slots(twin, 0, None), [(report.prompt, subject)])
    return said, math.exp(answer_scores(twin, [as_question(twin, report.prompt, report.answer)]))
