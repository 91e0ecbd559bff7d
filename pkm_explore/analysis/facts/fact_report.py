"""One question put to a model: its answer, and the stored fact that this belongs to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pkm_explore.analysis.facts.answers import MOST_ANSWER_TOKENS, Question, answer_logits, as_question, holding
from pkm_explore.analysis.generation import continue_under, unchanged
from pkm_explore.analysis.slot_index.slots import Slots
from pkm_explore.memory.probe import Call, Probe, probing
from pkm_explore.models.facts import Fact, phrase_of
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.sheets.unanswerable import NO_ANSWER

WRITTEN_TOKENS, LONGEST_UNSTORED = 4, 8

Asked = tuple[str, str | None]
"""A prompt and its subject."""


@dataclass(frozen=True)
class Said:
    text: str
    is_stored: bool
    """Whether it is one of the subject's stored answers, and ends there. Otherwise it is how the model goes on."""
    fact: Fact | None = field(default=None, compare=False)
    """The stored fact that has this answer. It need not be the one that was asked for."""
    ended: bool = field(default=False, compare=False)
    """Whether this is the whole answer."""
    is_wrong: bool = field(default=False, compare=False)
    """Whether the question has a stored answer, and this is not it. Only `answers_to` looks that up."""


@dataclass(frozen=True, eq=False)
class FactReport:
    prompt: str
    subject: str | None
    """As the stored facts spell it. None if the model has no facts about anything in the prompt."""
    asked: Fact | None
    """The stored fact that has this prompt, or this form of a sheet, in its first wording."""
    related: list[Fact]
    """All the subject's facts, in their first wordings."""
    said: Said
    said_without_memory: Said
    answer: str
    """What is measured: the stored answer to this question, or failing that what the model says."""
    is_forgotten: bool
    """Whether the model came with a fact that has this prompt, and an edit has removed it."""


def report_fact(slots: Slots, prompt: str, subject: str | None, expected: str = "") -> FactReport:
    """If the model gives no stored answer, but `expected` is one, that is measured."""
    model, related = slots.model, facts_about(slots.model, prompt, subject)
    asked = _asked_for(model, prompt)
    said, unaided = _said_with_and_without(slots, prompt, subject)
    if asked is not None and said.fact != asked:
        answer = asked.answer
    elif not said.is_stored and any(fact.answer == expected for fact in related):
        answer = expected
    elif said.ended and said.text.strip():
        answer = said.text
    else:
        first_word = re.match(r"\s*(\w{1,12}|\S)|\s", said.text)
        answer = first_word[0] if first_word else "."
    subject = related[0].subject if related else None
    is_forgotten = asked is None and model.stored_knowledge.find(prompt) is not None
    return FactReport(prompt, subject, asked, related, said, unaided, answer, is_forgotten)


def facts_about(model: LanguageModel, prompt: str, subject: str | None) -> list[Fact]:
    """In their first wordings. A sheet knows a subject by its other names too, however they are typed."""
    knowledge = model.knowledge
    if asked := knowledge.find(prompt):
        subject = asked.subject
    elif subject and phrase_of(subject) not in knowledge.by_subject:
        rows = (row for sheet in knowledge.sheets if sheet.has_subject(subject) for row in sheet.rows_named_in(subject))
        subject = next((row.names[0] for row in rows), None)
    return [wordings[0] for wordings in knowledge.about(subject)] if subject else []


@torch.no_grad()
def brief_answers(slots: Slots, questions: Sequence[Asked]) -> list[Said]:
    """For each question, the stored answer that the model gives, or else a little of what it writes."""
    model = slots.model
    if model.stored_knowledge.trained_on:
        return _to_the_full_stop(model, questions)
    prompts = model.tokenizer.encode([prompt for prompt, _ in questions])
    firsts = _next_tokens(model, [Question(ids, []) for ids in prompts])
    return _recognised(model, questions, firsts, [model.tokenizer.vocabulary[token] for (token,) in firsts])


def _said_with_and_without(slots: Slots, prompt: str, subject: str | None) -> list[Said]:
    model, said = slots.model, []

    def silent(call: Call) -> Tensor | None:
        return torch.zeros_like(call.output) if call.layer is model.memories[slots.layer] else None

    probes: list[Probe] = [unchanged, silent]
    if model.stored_knowledge.trained_on:
        for probe, longest in zip(probes, (LONGEST_UNSTORED, WRITTEN_TOKENS), strict=True):
            with torch.no_grad(), probing(probe):
                said += _to_the_full_stop(model, [(prompt, subject)], longest)
        return said
    ids = model.tokenizer.encode([prompt])[0]
    for begun, probe in zip(continue_under(model, probes, ids, WRITTEN_TOKENS, 0, seed=0), probes, strict=True):
        with probing(probe):
            said += _recognised(model, [(prompt, subject)], [begun.ids], [begun.text])
    return said


def _recognised(
    model: LanguageModel, questions: Sequence[Asked], begun: list[list[int]], texts: list[str]
) -> list[Said]:
    """Of the stored answers that begin as the model has, the longest that holds."""
    said, candidates = [Said(text, False) for text in texts], []
    for number, ((prompt, subject), ids) in enumerate(zip(questions, begun, strict=True)):
        for fact in sorted(_candidates(model, prompt, subject), key=lambda fact: len(fact.answer)):
            answer = as_question(model, prompt, fact.answer).answer
            if ids and answer[: len(ids)] == ids[: len(answer)]:
                candidates.append((number, fact))
    asked = [fact._replace(prompt=questions[number][0]) for number, fact in candidates]
    for (number, fact), holds in zip(candidates, holding(model, asked), strict=True):
        if holds:
            said[number] = Said(fact.answer, True, fact, ended=True)
    return said


def _to_the_full_stop(model: LanguageModel, questions: Sequence[Asked], longest: int = LONGEST_UNSTORED) -> list[Said]:
    prompts = model.tokenizer.encode([prompt for prompt, _ in questions])
    answers = [{_bare(fact.answer): fact for fact in _candidates(model, *question)} for question in questions]
    likely = [
        model.tokenizer.encode([*(f"{fact.answer}." for fact in reversed(own.values())), NO_ANSWER + "."])
        for own in answers
    ]
    written: list[list[int]] = [[] for _ in questions]
    texts, going = [""] * len(questions), list(range(len(questions)))
    while going:
        begun = [Question(prompts[n] + written[n], _guess(written[n], likely[n])) for n in going]
        for number, tokens in zip(list(going), _next_tokens(model, begun), strict=True):
            for token in tokens:
                written[number].append(token)
                texts[number] = model.tokenizer.decode(written[number])
                if not _goes_on(texts[number], len(written[number]), answers[number], longest):
                    going.remove(number)
                    break
    facts = [own.get(_bare(text)) for own, text in zip(answers, texts, strict=True)]
    return [
        Said(fact.answer, True, fact, True) if fact else Said(text, False, ended=text.endswith("."))
        for fact, text in zip(facts, texts, strict=True)
    ]


def _goes_on(text: str, tokens: int, answers: dict[str, Fact], longest: int) -> bool:
    """A stored answer is followed to its end, even past a full stop, as in "St. John's". Other text is cut short."""
    if tokens >= MOST_ANSWER_TOKENS:
        return False
    if text.endswith("."):
        return _bare(text) not in answers and any(answer.startswith(f"{_bare(text)}.") for answer in answers)
    begun = _bare(text).rstrip("�")
    return tokens < longest or NO_ANSWER.startswith(text) or any(answer.startswith(begun) for answer in answers)


def _bare(answer: str) -> str:
    """Without what a model puts first to finish the prompt's sentence, and without its full stop."""
    return re.sub(r"^([?:,] )?(is )?(the )?", "", answer.strip()).removesuffix(".")


def _candidates(model: LanguageModel, prompt: str, subject: str | None) -> list[Fact]:
    """The fact that is asked for comes last, so that it prevails over another with the same answer."""
    asked = _asked_for(model, prompt)
    return sorted(facts_about(model, prompt, subject), key=lambda fact: fact == asked)


def _asked_for(model: LanguageModel, prompt: str) -> Fact | None:
    found = model.knowledge.find(prompt)
    return found and model.knowledge.wordings_of(found)[0]


def _guess(written: list[int], likely: list[list[int]]) -> list[int]:
    """The rest of the first likely answer that begins as this one has."""
    return next((ids[len(written) :] for ids in likely if ids[: len(written)] == written), [])


def _next_tokens(model: LanguageModel, guessed: list[Question]) -> list[list[int]]:
    """For each prompt, the model's next token, and more for as long as it agrees with a guess at the answer.

    One pass so checks a whole guess, and gives just what a pass for each token would.
    """
    if not guessed:
        return []
    # Past the context, the guess would move the window in which the first tokens are predicted.
    asked = [Question(ids, [*guess[: max(model.context - len(ids) - 1, 0)], 0]) for ids, guess in guessed]
    choices = answer_logits(model, asked).logits.argmax(1).split([len(answer) for _, answer in asked])
    tokens = []
    for chosen, (_, guess) in zip(choices, asked, strict=True):
        agreed = int((chosen.cpu() == torch.tensor(guess)).cumprod(0).sum())
        tokens.append(chosen[: agreed + 1].tolist())
    return tokens
