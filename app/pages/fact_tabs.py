"""The tabs at the foot of Facts. Only the open one is computed."""

from collections.abc import Callable

from pkm_explore.models.facts import Fact
from pkm_explore.views.learning_view import fact_timeline, learners, token_count
from pkm_explore.views.picture import escape, heading, link, note
from pkm_explore.wording import counted

from .. import address
from ..forms import form, slider
from ..parts import show, table
from ..questions import wordings
from ..sharing import remembered
from ..visit import Visit
from . import fact_checks, fact_upload
from .fact_answers import Answered, located

Tab = Callable[[Visit, Answered | None], None]
ASK_FIRST = "Ask for a stored fact first."


def tabs_for(visit: Visit) -> dict[str, tuple[str, Tab]]:
    tabs: dict[str, tuple[str, Tab]] = {}
    if visit.learning is not None:
        tabs["when"] = "When it learned this", _when
    tabs["own"] = "Teach it facts of your own", lambda visit, answer: fact_upload.draw(visit)
    if visit.model.indexes:
        tabs["shared"] = "Slots that facts share", _shared
    return tabs


def _fact_of(answer: Answered | None) -> Fact | None:
    return None if answer is None else answer.report.asked or answer.report.said.fact


def _when(visit: Visit, answer: Answered | None) -> None:
    record, fact = visit.learning, _fact_of(answer)
    assert record is not None
    given = fact and visit.original.core.knowledge.find(fact.prompt)
    if given is None or (position := record.position(given.prompt)) is None:
        show("when", note(f"{ASK_FIRST} Only those that it was trained on have a history."))
        return
    count = len(record.tokens_trained)
    frame = address.number("frame", count, count - 1)
    states = (
        f"{name} {'knew' if known[frame, position] else 'did not know'} it, and had {known[frame].float().mean():.0%} "
        "of all the facts."
        for name, known in learners(record).items()
    )
    about = f"Training showed it {counted(int(record.sightings[position]), 'time')}. A tick marks a right answer."
    show(
        "when",
        heading(f"{given.prompt}{given.answer}", about),
        fact_timeline(record, position, frame).html,
        form(slider("frame", "Time in training", frame, count), kind="bare timeline"),
        note(
            f"After {token_count(int(record.tokens_trained[frame]))} tokens: {' '.join(map(str.capitalize, states))}",
            "",
        ),
    )


def _shared(visit: Visit, answer: Answered | None) -> None:
    if answer is None or (fact := _fact_of(answer)) is None:
        show("shared", note(ASK_FIRST))
        return
    report, knowledge, models = answer.report, visit.model.core.knowledge, (visit.model, visit.original)
    neighbours = (check for check in fact_checks.checks(visit, report) if check.subject != report.subject)
    others = {
        "Another wording": (fact._replace(prompt=prompt) for prompt in wordings(visit.model, fact, 3)),
        "Another fact of the subject": (other for other in report.related if other != fact),
        "Control: another subject": (knowledge.find(check.prompt) for check in neighbours),
    }
    own = remembered(located, *models, report.prompt, fact.answer, keep=8)
    rows = []
    for kind, candidates in others.items():
        if other := next((each for each in candidates if each and each.prompt != report.prompt), None):
            theirs = {found[:2] for found in remembered(located, *models, other.prompt, other.answer, keep=8)}
            shared = [found for found in own if found[:2] in theirs]
            numbers = (link(str(slot), page="slots", layer=layer, slot=slot) for layer, slot, _ in shared)
            rows.append([escape(kind), link(other.prompt, ask=other.prompt), str(len(shared)), " ".join(numbers)])
    about = f"This answer rests most on {counted(len(own), 'seldom-read slot')}. Which serve other questions too?"
    show("shared", note(about, ""), table(["", "Question", "Shared", "Slots"], rows))
