"""Questions that show what an edit did: to other wordings, to the subject's other facts, and to others'."""

import re
from difflib import get_close_matches
from typing import NamedTuple

from pkm_explore.analysis.facts.fact_report import FactReport, Said, brief_answers, facts_about
from pkm_explore.analysis.slot_index.slots import Slots
from pkm_explore.models.facts import Fact, Knowledge, phrase_of

STORED_WORDINGS, OTHER_SUBJECTS = 2, 3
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
    return brief_answers(slots, [(check.prompt, check.subject) for check in checks])


def checks_for(original: Slots, edited: Slots, report: FactReport) -> tuple[Check, ...]:
    asked, subject = report.prompt, report.subject
    given, now = (facts_about(each, subject) for each in (original, edited))
    # The fact that is asked for is taken from the unedited model if it is there, so that the rows stay put.
    answer = next((fact.answer for fact in given if fact.prompt == asked), None)
    if answer is None and original.model is edited.model:  # the report has asked it already
        answer = report.said.text
    elif answer is None:
        answer = brief_answers(original, [(asked, subject)])[0].text
    wordings = [fact for fact in given if fact.answer == answer] or [
        fact for fact in now if fact.answer == report.answer
    ]
    prompts = list(dict.fromkeys([asked, *(fact.prompt for fact in wordings), *_new_wordings(wordings)]))
    stored = {fact.prompt for fact in given + now}
    groups = {
        "Stored wordings": [prompt for prompt in prompts if prompt in stored][:STORED_WORDINGS],
        "Wordings that were not stored": [prompt for prompt in prompts if prompt not in stored],
        f"Also about {subject}": [fact.prompt for fact in given or now if fact.prompt not in prompts][:1],
    }
    own = [Check(group, prompt, subject) for group, members in groups.items() for prompt in members]
    others = _neighbours(original.model.knowledge, wordings, subject)
    return (*own, *(Check("Other subjects", fact.prompt, fact.subject) for fact in others))


def _new_wordings(wordings: list[Fact]) -> list[str]:
    for pattern, templates in NEW_WORDINGS.items():
        if wordings and (found := re.fullmatch(pattern, wordings[0].prompt)):
            return [template.format(found[1]) for template in templates]
    return []


def _neighbours(knowledge: Knowledge, wordings: list[Fact], subject: str | None) -> list[Fact]:
    """If there is one, the same question about the subjects that are spelled most alike."""
    others = [facts for phrase, facts in knowledge.by_subject.items() if phrase != phrase_of(subject)]
    if not wordings:
        return [facts[0] for facts in others[:: len(others) // OTHER_SUBJECTS + 1]]
    before, _, after = wordings[0].prompt.rpartition(wordings[0].subject or "")
    alike = [fact for facts in others for fact in facts if fact.prompt == f"{before}{fact.subject}{after}"]
    by_subject = {fact.subject or "": fact for fact in alike or [facts[0] for facts in others]}
    closest = get_close_matches(subject or "", by_subject, OTHER_SUBJECTS, cutoff=0.5)  # a cutoff makes it far quicker
    if len(closest) < OTHER_SUBJECTS:
        closest = get_close_matches(subject or "", by_subject, OTHER_SUBJECTS, cutoff=0)
    return [by_subject[name] for name in closest]
