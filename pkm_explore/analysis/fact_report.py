"""One question put to a fact memory: its answer, where that came from, and what edits have done to it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from pkm_explore.analysis.answers import Question, answer_logits, as_question, leads
from pkm_explore.analysis.attribution import Attribution, attribute
from pkm_explore.analysis.prediction import generate, without_memory
from pkm_explore.analysis.slots import Found, Slots
from pkm_explore.models.facts import Fact, phrase_of
from pkm_explore.models.language_model import LanguageModel

WRITTEN_TOKENS = 6
NOTICEABLE = 0.2  # nats
MOST_SLOTS = 8


class Said(NamedTuple):
    text: str
    is_stored: bool
    """Whether it is an answer that was written for the subject. Otherwise it is just how the model goes on."""


@dataclass(frozen=True)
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


def first_wordings(facts: Sequence[Fact]) -> list[Fact]:
    """Each fact once, in the first of its wordings."""
    firsts: dict[tuple[str, str], Fact] = {}
    for fact in facts:
        firsts.setdefault((phrase_of(fact.subject), fact.answer), fact)
    return list(firsts.values())


def facts_about(slots: Slots, subject: str | None) -> list[Fact]:
    return slots.model.knowledge.by_subject.get(phrase_of(subject), []) if subject else []


def report_fact(slots: Slots, prompt: str, subject: str | None) -> FactReport:
    model, facts = slots.model, facts_about(slots, subject)
    said = _said(model, prompt, facts)
    with without_memory(replace(model, mean_outputs={slots.layer: torch.zeros(())}), slots.layer):
        unaided = _said(model, prompt, facts)
    first_word = re.match(r"\s*(\w{1,12}|\S)|\s", said.text)
    answer = said.text if said.is_stored else first_word[0] if first_word else "."
    answer = next((fact.answer for fact in facts if fact.prompt == prompt), answer)
    attribution = attribute(model, slots.layer, prompt, answer)
    added = dict(attribution.slots)
    if facts:
        phrase = phrase_of(subject)
        chosen = [slot for slot, phrases in model.knowledge.readers.items() if phrase in phrases]
    else:
        chosen = [slot for slot, nats in attribution.slots[:MOST_SLOTS] if nats >= NOTICEABLE]
    found = slots.labelled(sorted(((slot, added.get(slot, 0.0)) for slot in chosen), key=lambda pair: -pair[1]))
    return FactReport(prompt, facts[0].subject if facts else None, said, unaided, answer, attribution, found)


def _said(model: LanguageModel, prompt: str, facts: Sequence[Fact]) -> Said:
    """Nothing marks the end of an answer, so take the longest stored one with which the continuation begins."""
    answers = {fact.answer for fact in facts}
    count = max([WRITTEN_TOKENS, *(len(as_question(model, prompt, answer).answer) + 1 for answer in answers)])
    text = generate(model, model.tokenizer.encode([prompt])[0], count, temperature=0, seed=0)
    begun = [answer for answer in answers if re.match(rf"{re.escape(answer)}(?![A-Za-z0-9])", text)]
    return Said(max(begun, key=len), True) if begun else Said(text, False)


@torch.no_grad()
def brief_answers(slots: Slots, questions: Sequence[tuple[str, str | None]]) -> list[Said]:
    """For each (prompt, subject), the stored answer that the model gives, or else its next token. In two passes."""
    model = slots.model
    prompts = model.tokenizer.encode([prompt for prompt, _ in questions])
    firsts = answer_logits(model, [Question(ids, [0]) for ids in prompts]).logits.argmax(1).tolist()
    said = [Said(model.tokenizer.vocabulary[token], False) for token in firsts]
    candidates = [
        (number, answer, question)
        for number, (prompt, subject) in enumerate(questions)
        for answer in sorted({fact.answer for fact in facts_about(slots, subject)}, key=len)
        if (question := as_question(model, prompt, answer)).answer[0] == firsts[number]
    ]
    found = leads(model, [question for _, _, question in candidates])
    for (number, answer, _), lead in zip(candidates, found.tolist(), strict=True):
        if lead > 0:
            said[number] = Said(answer, True)
    return said
