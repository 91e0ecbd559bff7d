"""Questions that show what an edit did: to other wordings, to the subject's other facts, and to others'."""

import re
from bisect import bisect
from dataclasses import replace
from itertools import chain, islice
from random import Random
from typing import NamedTuple

from pkm_explore.analysis.facts.fact_report import FactReport, Said, brief_answers, facts_about
from pkm_explore.analysis.slot_index.slots import Slots
from pkm_explore.models.facts import Fact, Knowledge, phrase_of

STORED_WORDINGS, OTHER_SUBJECTS = 2, 3
REACH = 2000  # subjects on either side, among which to look for neighbours
NEW_WORDINGS = {
    r"The capital of (.+) is": ["Which city is the capital of {}? It is", "Visitors to {} land in its capital,"],
    r"The currency of (.+) is the": ["Shops in {} accept the local currency, the"],
    r"The main language of (.+) is": ["Children in {} grow up speaking"],
    r"(.+) is on the continent of": ["{} belongs to the continent of"],
    r"(.+) is a city in": ["She was born in {}, a large city in"],
    r"The chemical symbol of (.+) is": ["The short symbol for {} is"],
    r"The atomic number of (.+) is": ["Each atom of {} has the atomic number"],
}
"""For a fact of atlas whose first wording fits the pattern, some wordings that it was not given."""


class Check(NamedTuple):
    group: str
    prompt: str
    subject: str | None


def answers_to(slots: Slots, checks: tuple[Check, ...]) -> list[Said]:
    answers = brief_answers(slots, [(check.prompt, check.subject) for check in checks])
    stored = (slots.model.knowledge.find(check.prompt) for check in checks)
    return [
        replace(said, is_wrong=fact is not None and said.text != fact.answer)
        for said, fact in zip(answers, stored, strict=True)
    ]


def checks_for(original: Slots, edited: Slots, report: FactReport) -> tuple[Check, ...]:
    asked, subject, before, now = report.prompt, report.subject, original.model.knowledge, edited.model.knowledge
    # The fact that is asked for is taken from the unedited model if it is there, so that the rows stay put.
    fact, knowledge = before.find(asked), before
    if fact is None and (fact := now.find(asked)):
        knowledge = now
    elif fact is None and original.model is edited.model:  # the report has asked it already
        fact = report.said.fact
    elif fact is None:
        fact = brief_answers(original, [(asked, subject)])[0].fact
    wordings = knowledge.wordings_of(fact) if fact else []
    listed = [asked, *(each.prompt for each in wordings), *_forms(knowledge, wordings), *_new_wordings(wordings)]
    prompts = list(dict.fromkeys(listed))
    stored = [prompt for prompt in prompts if before.find(prompt) or now.find(prompt)]
    related = facts_about(original.model, asked, subject) or report.related
    groups = {
        "Stored wordings": stored[:STORED_WORDINGS],
        "Wordings that were not stored": [prompt for prompt in prompts if prompt not in stored],
        f"Also about {subject}": [other.prompt for other in related if other.prompt not in prompts][:1],
    }
    own = [Check(group, prompt, subject) for group, members in groups.items() for prompt in members]
    others = _neighbours(before, wordings, subject)
    return (*own, *(Check("Other subjects", fact.prompt, fact.subject) for fact in others))


def _forms(knowledge: Knowledge, wordings: list[Fact]) -> list[str]:
    """A few of a sheet's forms, and always the same ones."""
    cell, chance = knowledge.cell_of(wordings[0].prompt) if wordings else None, Random(0)
    return [cell.any_wording(chance)[0] for _ in range(STORED_WORDINGS)] if cell else []


def _new_wordings(wordings: list[Fact]) -> list[str]:
    for pattern, templates in NEW_WORDINGS.items():
        if wordings and (found := re.fullmatch(pattern, wordings[0].prompt)):
            return [template.format(found[1]) for template in templates]
    return []


def _neighbours(knowledge: Knowledge, wordings: list[Fact], subject: str | None) -> list[Fact]:
    """If there is one, the same question about the subjects that come nearest in the alphabet."""
    subjects, own = knowledge.subjects_in_order, phrase_of(subject)
    place = bisect(subjects, own)
    places = (number for step in range(REACH) for number in (place - 1 - step, place + step))
    others = (subjects[number] for number in places if 0 <= number < len(subjects) and subjects[number] != own)
    nearest = list(islice(others, OTHER_SUBJECTS))
    before, _, after = wordings[0].prompt.rpartition(wordings[0].subject or " ") if wordings else ("", "", "")
    facts = (fact for other in chain(nearest, others) for fact in knowledge.by_subject[other])
    alike = (fact for fact in facts if fact.prompt == f"{before}{fact.subject}{after}")
    return list(islice(alike, OTHER_SUBJECTS)) or [knowledge.by_subject[other][0] for other in nearest]
