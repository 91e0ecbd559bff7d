"""Names for the slots of a fact memory, from the facts that depend on them.

Its rows lie so early in the model that reading one through the unembedding gives only noise.
"""

from collections import Counter

from pkm_explore.analysis.labels.label import Label
from pkm_explore.models.facts import Fact, Knowledge, first_wordings

EMPTY = Label("empty", "")
SHOWN = 4


def facts_in(knowledge: Knowledge, slot: int) -> list[Fact]:
    """The first wording of each fact whose subject the slot was written for."""
    facts = (fact for phrase in knowledge.readers.get(slot, ()) for fact in knowledge.by_subject.get(phrase, []))
    return first_wordings(facts)


def label_of(knowledge: Knowledge, slot: int) -> Label:
    """Such as "France → Paris, Europe", or for a slot that carries a long answer on, "Ouag… → Ouagadougou"."""
    if facts := facts_in(knowledge, slot):
        return Label(_listed([fact.subject or "" for fact in facts]), _listed([fact.answer for fact in facts]))
    if slot not in knowledge.readers:
        return EMPTY
    phrase = knowledge.readers[slot][0]
    answers = [facts[0].answer.strip() for facts in knowledge.begun_by(phrase)]
    return Label(f"{answers[0][: len(phrase)] if answers else phrase}…", _listed(answers))


def name_region(knowledge: Knowledge, slots: list[int]) -> str:
    """By the answers that its slots hold most often."""
    held = [facts for slot in slots if (facts := facts_in(knowledge, slot))]
    if 4 * len(held) < len(slots):
        return "pieces of long answers"
    answers = Counter(fact.answer for facts in held for fact in facts)
    return f"→ {_listed([answer for answer, _ in answers.most_common(2)])}"


def _listed(names: list[str]) -> str:
    distinct = list(dict.fromkeys(name.strip() for name in names))
    return ", ".join([*distinct[:SHOWN], "…"] if len(distinct) > SHOWN else distinct)
