"""The table on Facts that shows what an edit did: to other wordings, to the subject's other facts, and to others'."""

import re
from difflib import get_close_matches
from typing import NamedTuple

from pkm_explore.analysis.fact_report import FactReport, Said, brief_answers, facts_about
from pkm_explore.api import Model
from pkm_explore.models.facts import Fact, first_wordings, phrase_of
from pkm_explore.views.fact_view import spoken
from pkm_explore.views.picture import escape, link, note

from ..examples import NEW_WORDINGS
from ..visit import Visit, remembered

STORED_WORDINGS, OTHER_SUBJECTS = 2, 3


class Check(NamedTuple):
    group: str
    prompt: str
    subject: str | None


def before_and_now(visit: Visit, report: FactReport) -> str:
    checks = remembered(_checks, visit.original, visit.model, visit.layer, report)
    before, now = (remembered(_answers, model, visit.layer, checks) for model in (visit.original, visit.model))
    rows, group = [], None
    for check, old, new in zip(checks, before, now, strict=True):
        if check.group != group:
            titles = "<th>Unedited</th><th>Now</th>" if group is None else "<th></th><th></th>"
            rows.append(f"<tr><th>{escape(check.group)}</th>{titles}</tr>")
            group = check.group
        kind = "" if old == new else "changed"
        rows.append(
            f"<tr><td>{link(check.prompt, ask=check.prompt)}</td>"
            f'<td>{escape(spoken(old))}</td><td class="{kind}">{escape(spoken(new))}</td></tr>'
        )
    about = "Orange marks what you changed. Teach practises your question and the stored wordings, slightly varied."
    return f'<table class="checks">{"".join(rows)}</table>{note(about)}'


def _answers(model: Model, layer: int, checks: tuple[Check, ...]) -> list[Said]:
    return brief_answers(model.slots(layer), [(check.prompt, check.subject) for check in checks])


def _checks(original: Model, model: Model, layer: int, report: FactReport) -> tuple[Check, ...]:
    asked, subject = report.prompt, report.subject
    given, now = (facts_about(each.slots(layer), subject) for each in (original, model))
    # The fact that is asked for is taken from the unedited model if it is there, so that the rows stay put.
    answer = next((fact.answer for fact in given if fact.prompt == asked), None)
    answer = answer or brief_answers(original.slots(layer), [(asked, subject)])[0].text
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
    others = _neighbours(first_wordings(original.facts), wordings, subject)
    return (*own, *(Check("Other subjects", fact.prompt, fact.subject) for fact in others))


def _new_wordings(wordings: list[Fact]) -> list[str]:
    for pattern, templates in NEW_WORDINGS.items():
        if wordings and (found := re.fullmatch(pattern, wordings[0].prompt)):
            return [template.format(found[1]) for template in templates]
    return []


def _neighbours(every_fact: list[Fact], wordings: list[Fact], subject: str | None) -> list[Fact]:
    """If there is one, the same question about the subjects that are spelled most alike."""
    others = [fact for fact in every_fact if phrase_of(fact.subject) != phrase_of(subject)]
    if not wordings:
        return others[:: len(others) // OTHER_SUBJECTS + 1]
    before, _, after = wordings[0].prompt.rpartition(wordings[0].subject or "")
    alike = [fact for fact in others if fact.prompt == f"{before}{fact.subject}{after}"]
    by_subject = {fact.subject or "": fact for fact in alike or others}
    return [by_subject[name] for name in get_close_matches(subject or "", by_subject, OTHER_SUBJECTS, cutoff=0)]
