"""One question put to a fact memory: its answer, where that came from, and what edits have done to it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pkm_explore.analysis.facts.answers import answer_logits, as_question, leads
from pkm_explore.analysis.facts.attribution import Attribution, attribute
from pkm_explore.analysis.generation import Continuation, continue_under, unchanged
from pkm_explore.analysis.slot_index.slots import Found, Slots
from pkm_explore.memory.probe import Call, Probe, probing
from pkm_explore.models.facts import Fact, phrase_of

WRITTEN_TOKENS = 4
ATTRIBUTION_STEPS = 6  # half as many as usual, since someone is waiting. A figure may differ by a tenth of a nat.
NOTICEABLE = 0.2  # nats
MOST_SLOTS = 8


class Said(NamedTuple):
    text: str
    is_stored: bool
    """Whether it is an answer that was written for the subject. Otherwise it is just how the model goes on."""


@dataclass(frozen=True, eq=False)
class FactReport:
    prompt: str
    subject: str | None
    """As the stored facts spell it. None if the memory has no facts about anything in the prompt."""
    said: Said
    said_without_memory: Said
    answer: str
    """What is measured: the stored answer to this question, or failing that the first word that the model says."""
    attribution: Attribution
    slots: list[Found]
    """The subject's own, or without a subject those that add most. Scored by the nats that they add."""
    is_silenced: bool
    """Whether there are such slots, and all their values are zero."""


def facts_about(slots: Slots, subject: str | None) -> list[Fact]:
    return slots.model.knowledge.by_subject.get(phrase_of(subject), []) if subject else []


def report_fact(slots: Slots, prompt: str, subject: str | None, expected: str = "") -> FactReport:
    """If the model gives no stored answer, but `expected` is one, that is measured."""
    model, facts = slots.model, facts_about(slots, subject)
    said, unaided = _said_with_and_without(slots, prompt, subject)
    first_word = re.match(r"\s*(\w{1,12}|\S)|\s", said.text)
    if said.is_stored:
        answer = said.text
    elif any(fact.answer == expected for fact in facts):
        answer = expected
    else:
        answer = first_word[0] if first_word else "."
    answer = next((fact.answer for fact in facts if fact.prompt == prompt), answer)
    attribution = attribute(model, slots.layer, prompt, answer, ATTRIBUTION_STEPS)
    added = dict(attribution.slots)
    if facts:
        phrase = phrase_of(subject)
        chosen = [slot for slot, phrases in model.knowledge.readers.items() if phrase in phrases]
    else:
        chosen = [slot for slot, nats in attribution.slots[:MOST_SLOTS] if nats >= NOTICEABLE]
    found = slots.labelled(sorted(((slot, added.get(slot, 0.0)) for slot in chosen), key=lambda pair: -pair[1]))
    is_silenced = bool(chosen) and not model.values(slots.layer, torch.tensor(chosen)).any()
    return FactReport(
        prompt, facts[0].subject if facts else None, said, unaided, answer, attribution, found, is_silenced
    )


def _said_with_and_without(slots: Slots, prompt: str, subject: str | None) -> list[Said]:
    model = slots.model

    def silent(call: Call) -> Tensor | None:
        return torch.zeros_like(call.output) if call.layer is model.memories[slots.layer] else None

    def stored_answer(begun: Continuation, probe: Probe) -> str | None:
        for answer in reversed(_answers_about(slots, subject)):
            question = as_question(model, prompt, answer)
            if question.answer[:WRITTEN_TOKENS] == begun.ids[: len(question.answer)]:
                with probing(probe):
                    if len(question.answer) <= WRITTEN_TOKENS or leads(model, [question]) > 0:
                        return answer
        return None

    probes: list[Probe] = [unchanged, silent]
    said = []
    ids = model.tokenizer.encode([prompt])[0]
    for begun, probe in zip(continue_under(model, probes, ids, WRITTEN_TOKENS, 0, seed=0), probes, strict=True):
        answer = stored_answer(begun, probe)
        said.append(Said(answer or begun.text, is_stored=answer is not None))
    return said


def _answers_about(slots: Slots, subject: str | None) -> list[str]:
    """The shortest first."""
    return sorted({fact.answer for fact in facts_about(slots, subject)}, key=len)


@torch.no_grad()
def brief_answers(slots: Slots, questions: Sequence[tuple[str, str | None]]) -> list[Said]:
    """For each (prompt, subject), the stored answer that the model gives, or else its next token.

    Nothing marks the end of an answer, so this takes the longest stored one whose every token is the first choice.
    """
    model = slots.model
    # One pass finds each prompt's next token, and also tries the answer that was stored for that very prompt.
    # A prompt that was not stored is often a rewording of the one before it, so it tries that one's answer.
    tried, likely = [], "."
    for prompt, subject in questions:
        likely = next((fact.answer for fact in facts_about(slots, subject) if fact.prompt == prompt), likely)
        tried.append(as_question(model, prompt, likely))
    choices = answer_logits(model, tried).logits.argmax(1).cpu().split([len(question.answer) for question in tried])
    said, undecided = [], []
    for number, ((prompt, subject), guess, chosen) in enumerate(zip(questions, tried, choices, strict=True)):
        said.append(Said(model.tokenizer.vocabulary[chosen[0]], False))
        for answer in _answers_about(slots, subject):
            question = as_question(model, prompt, answer)
            if question.answer == [chosen[0]] or question.answer == guess.answer == chosen.tolist():
                said[number] = Said(answer, True)
            elif question.answer[0] == chosen[0] and question != guess:
                undecided.append((number, answer, question))
    found = leads(model, [question for _, _, question in undecided])
    for (number, answer, _), lead in zip(undecided, found.tolist(), strict=True):
        if lead > 0 and not (said[number].is_stored and len(said[number].text) > len(answer)):
            said[number] = Said(answer, True)
    return said
