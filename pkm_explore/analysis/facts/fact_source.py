"""Where an answer came from: the tokens that fetched it, and the slots that hold it."""

from typing import NamedTuple

import torch
from torch import Tensor

from pkm_explore.analysis.facts.answers import checked_question
from pkm_explore.analysis.facts.attribution import Located, answer_scores, attribute, token_pieces
from pkm_explore.analysis.facts.fact_report import FactReport
from pkm_explore.analysis.windows import last_window, memory_calls
from pkm_explore.memory.probe import Call, probing
from pkm_explore.models.facts import phrase_of
from pkm_explore.models.language_model import LanguageModel

ATTRIBUTION_STEPS = 6  # half as many as usual, since someone is waiting. A figure may differ by a tenth of a nat.
NOTICEABLE = 0.2  # nats
MOST_SLOTS = 8


class FactSource(NamedTuple):
    tokens: list[str]
    """The prompt's and then the answer's."""
    by_token: list[float]
    """The nats that each token's reads add to the answer."""
    with_memory: float
    """The answer's log-probability."""
    silenced: float
    """The same with every slot of one memory silenced."""
    slots: list[Located]
    """Those that the answer rests on, best first."""
    is_silenced: bool
    """Whether there are such slots, and all their values are zero."""


def source_in_memory(model: LanguageModel, layer: int, report: FactReport) -> FactSource:
    """From all the reads of one memory. Only in a fact memory does that single out slots."""
    found = attribute(model, layer, report.prompt, report.answer, ATTRIBUTION_STEPS)
    if not model.holds_facts(layer):
        chosen = []
    elif report.related:
        chosen = model.knowledge.slots_of.get(phrase_of(report.subject), [])
    else:
        chosen = [slot for slot, nats in found.slots[:MOST_SLOTS] if nats >= NOTICEABLE]
    added = dict(found.slots)
    slots = sorted((Located(layer, slot, added.get(slot, 0.0)) for slot in chosen), key=lambda each: -each.nats)
    return FactSource(found.tokens, found.by_token, found.with_memory, found.silenced, slots, all_silent(model, slots))


@torch.no_grad()
def source_in_slots(model: LanguageModel, layer: int, report: FactReport, slots: list[Located]) -> FactSource:
    """From slots that have been located. Each one's nats are shared among the tokens of the prompt that read it.

    Silencing a whole trained memory leaves nonsense, against which every token would seem to matter.
    """
    question = checked_question(model, report.prompt, report.answer)
    tokens = token_pieces(model, report.prompt, report.answer, question.answer)
    calls = memory_calls(model, last_window(model, question.prompt)[None], {each.layer for each in slots})
    by_token, asked = torch.zeros(len(tokens)), len(question.prompt)
    for own, slot, nats in slots:
        weights = (calls[own].weights * (calls[own].slots == slot)).sum((1, 2))[-asked:].cpu()
        by_token[:asked] += nats * weights / weights.sum().clamp(min=1e-9)

    def silent_in_second(call: Call) -> Tensor | None:
        first, second = call.output.chunk(2)
        return torch.cat([first, 0 * second]) if call.layer is model.memories[layer] else None

    with probing(silent_in_second):
        with_memory, silenced = answer_scores(model, [question, question]).tolist()
    return FactSource(tokens, by_token.tolist(), with_memory, silenced, slots, all_silent(model, slots))


def all_silent(model: LanguageModel, slots: list[Located]) -> bool:
    return bool(slots) and not any(model.values(layer, torch.tensor([slot])).any() for layer, slot, _ in slots)
