"""The table on Facts that shows what an edit did: to other wordings, to the subject's other facts, and to others'."""

import re
from difflib import get_close_matches
from typing import NamedTuple

from pkm_explore.analysis.fact_report import FactReport, Said, brief_answers, facts_about, first_wordings
from pkm_explore.api import Model
from pkm_explore.editing.wordings import template_of
from pkm_explore.models.facts import Fact, phrase_of
from pkm_explore.views.fact_view import spoken
from pkm_explore.views.picture import escape, link, note

from ..examples import NEW_WORDINGS
from ..visit import Visit, remembered

STORED_WORDINGS, OTHER_SUBJECTS = 2, 3


class Check(NamedTuple):
    group: str
    prompt: str
    subject: str | None


def before_and_now(visit: Visit, report: FactReport, every_fact: list[Fact]) -> str:
    checks = _checks(visit, report, every_fact)
    before, now = (remembered(_answers, model, visit.layer, checks) for model in (visit.original, visit.model))
    rows, group = [], None
    for check, old, new in zip(checks, before, now, strict=True):
        if check.group != group:
            titles = "<th>Unedited</th><th>Now</th>" if group is None else "<th></th><th></th>"
            rows.append(f"<tr><th>{escape(group := check.group)}</th>{titles}</tr>")
        kind = "" if old == new else "changed"
        rows.append(
            f"<tr><td>{link(check.prompt, ask=check.prompt)}</td>"
            f'<td>{escape(spoken(old))}</td><td class="{kind}">{escape(spoken(new))}</td></tr>'
        )
    about = "Orange marks what your edits changed. Teach practises a fact's stored wordings, and slight variations."
    return f'<table class="checks">{"".join(rows)}</table>{note(about)}'


def _answers(model: Model, layer: int, checks: tuple[Check, ...]) -> list[Said]:
    return brief_answers(model.slots(layer), [(check.prompt, check.subject) for check in checks])


def _checks(visit: Visit, report: FactReport, every_fact: list[Fact]) -> tuple[Check, ...]:
    subject, now = report.subject, facts_about(visit.slots, report.subject)
    given = facts_about(visit.original.slots(visit.layer), subject)
    stored = {fact.prompt for fact in given + now}
    asked = Check("", report.prompt, subject)
    wordings = _wordings(visit, report, given, now)
    new = [prompt for prompt in _new_wordings(wordings) if prompt not in stored]
    checks = []
    for prompt in list(dict.fromkeys([asked.prompt, *(fact.prompt for fact in wordings)])):
        if prompt in stored and len(checks) < STORED_WORDINGS:
            checks.append(Check("Stored wordings", prompt, subject))
    for prompt in dict.fromkeys(new if asked.prompt in stored else [asked.prompt, *new]):
        checks.append(Check("Wordings that were not stored", prompt, subject))
    own = {asked.prompt, *(fact.prompt for fact in wordings)}
    siblings = [fact for fact in first_wordings(given or now) if fact.prompt not in own]
    checks += [Check(f"Also about {subject}", fact.prompt, subject) for fact in siblings[:1]]
    others = _neighbours(every_fact, wordings[0] if wordings else None, subject)
    return (*checks, *(Check("Other subjects", fact.prompt, fact.subject) for fact in others))


def _wordings(visit: Visit, report: FactReport, given: list[Fact], now: list[Fact]) -> list[Fact]:
    """Of the fact that the question asks for. They are taken from the unedited model, so that the rows stay put."""
    asked = (Check("", report.prompt, report.subject),)
    answer = next((fact.answer for fact in given if fact.prompt == report.prompt), None)
    if answer is None and given:
        answer = remembered(_answers, visit.original, visit.layer, asked)[0].text
    return [fact for fact in given if fact.answer == answer] or [fact for fact in now if fact.answer == report.answer]


def _new_wordings(wordings: list[Fact]) -> list[str]:
    for pattern, templates in NEW_WORDINGS.items():
        if wordings and (found := re.fullmatch(pattern, wordings[0].prompt)):
            return [template.format(found[1]) for template in templates]
    return []


def _neighbours(every_fact: list[Fact], fact: Fact | None, subject: str | None) -> list[Fact]:
    """The same question about the subjects that are spelled most alike, since those are the likeliest to suffer."""
    others = [other for other in every_fact if phrase_of(other.subject) != phrase_of(subject)]
    if fact is not None:
        template = template_of(fact)
        ending = fact.prompt.rpartition(fact.subject or "")[2]
        others = [
            other for other in others if other.prompt.endswith(ending) and template_of(other) == template
        ] or others
    names = get_close_matches(subject or "", {other.subject or "" for other in others}, OTHER_SUBJECTS, cutoff=0)
    return [next(other for other in others if other.subject == name) for name in names]
