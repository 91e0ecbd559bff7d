"""What a model already knows that bears on a new fact: other wordings of it, and facts that it could disturb."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import takewhile

from pkm_explore.analysis.facts.answers import holding
from pkm_explore.editing import prose
from pkm_explore.editing.practice import group_wordings
from pkm_explore.editing.wordings import SLOT, filled, template_of
from pkm_explore.models.facts import Fact, Knowledge, phrase_of
from pkm_explore.models.language_model import LanguageModel

FILLER = 1.5e-3  # a word with this share of prose, such as "the" or "is", does not tell what a prompt asks
SHARED_ANSWERS = 2  # facts to guard of those whose answers begin with a phrase, since they all use its slots alike

BySubject = Mapping[str, list[Fact]]


def replaced_wordings(model: LanguageModel, fact: Fact) -> list[Fact]:
    """If the model has a fact that answers this same question, all its wordings.

    The prompt may be one of them. Otherwise it must draw that fact's answer from the model, and use its words. The
    answer alone is not enough: "The largest city of France is" draws "Paris" too.
    """
    groups = group_wordings(model.knowledge.by_subject.get(phrase_of(fact.subject), []))
    for wordings in groups:
        if any(known.prompt == fact.prompt for known in wordings):
            return wordings
    alike = [wordings for wordings in groups if _uses_words_of(fact, wordings)]
    drawn = holding(model, [fact._replace(answer=wordings[0].answer) for wordings in alike])
    return next((wordings for wordings, holds in zip(alike, drawn, strict=True) if holds), [])


def _uses_words_of(fact: Fact, wordings: list[Fact]) -> bool:
    """It has the word that most of them share, such as "capital", or more than half of its words are theirs."""
    own, theirs = _telling_words(fact), Counter(word for known in wordings for word in _telling_words(known))
    key_words = {word for word, count in theirs.items() if count == max(theirs.values()) > 1}
    return bool(own & key_words) or len(own & theirs.keys()) > len(own) / 2


def _telling_words(fact: Fact) -> set[str]:
    return {word for word in re.findall(r"\w\w+", template_of(fact).casefold()) if prose.frequency(word) < FILLER}


def with_borrowed_wordings(knowledge: Knowledge, wordings: list[Fact]) -> list[Fact]:
    """A fact in one wording, with the other wordings in which a stored fact of the same form was given."""
    fact = wordings[0]
    before, _, after = template_of(fact).partition(SLOT)
    if len(wordings) > 1:
        return wordings
    for known in knowledge.facts:
        if known.prompt.endswith(after) and known.prompt == f"{before}{known.subject}{after}":
            others = [same for same in knowledge.by_subject[phrase_of(known.subject)] if same.answer == known.answer]
            return [filled(template_of(same), fact.subject or "", fact.answer) for same in others]
    return wordings


def rivals_of(known: BySubject, phrase: str) -> list[Fact]:
    """A fact about each other subject that begins or ends like the phrase, the closest first, and then the latest."""

    def shared_letters(other: str) -> int:
        return _shared_start(other, phrase) + _shared_start(other[::-1], phrase[::-1])

    start, end = phrase[:2], phrase[-2:]
    others = [other for other in reversed(list(known)) if other.startswith(start) or other.endswith(end)]
    others.sort(key=shared_letters, reverse=True)
    return [known[other][0] for other in others if other != phrase]


def _shared_start(one: str, other: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def facts_reading(knowledge: Knowledge, phrases: Iterable[str]) -> list[list[Fact]]:
    """The facts, each in its wordings, that rely on the slots of these phrases."""
    groups = []
    for phrase in phrases:
        groups += group_wordings(knowledge.by_subject.get(phrase, []))
        others = [facts[:1] for facts in knowledge.begun_by(phrase) if phrase_of(facts[0].subject) != phrase]
        groups += others[:SHARED_ANSWERS]
    return groups
