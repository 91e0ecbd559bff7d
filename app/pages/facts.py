"""Facts: ask a fact memory a question, see which slots hold the answer, and change it."""

import streamlit as st

from pkm_explore.analysis.facts.fact_report import FactReport, Said, brief_answers, report_fact
from pkm_explore.api import Model
from pkm_explore.errors import UserError
from pkm_explore.models.facts import Fact, first_wordings, phrase_of, spaced
from pkm_explore.views.fact_view import answer_cards, fact_source, silence_label
from pkm_explore.views.parts import links
from pkm_explore.views.picture import heading, link, note, turn
from pkm_explore.wording import counted

from .. import address
from ..catalog import FACT_MODEL, download_warning
from ..edits import Edit, Edited, edits_panel, undo_button
from ..examples import FIRST_QUESTION
from ..fields import Fields
from ..forms import box, button, form
from ..parts import show
from ..questions import as_prompt, subject_of
from ..sharing import LONG_TURN, remembered
from ..visit import Visit
from . import fact_checks, fact_upload

LISTED, MOST_CHARACTERS = 12, 200


def sentence(visit: Visit) -> str:
    if not visit.slots.holds_facts:
        return "A memory can hold facts, each in a few slots that you can find, silence and rewrite."
    count = counted(len(remembered(_every_fact, visit.original)), "fact")
    written = f"We wrote {count}" if visit.name == FACT_MODEL else f"Its maker wrote {count}"
    return f"{written} into this model's memory. Ask for one, see which slots hold it, then change it."


def draw(visit: Visit) -> None:
    if not visit.slots.holds_facts:
        show("invitation", _invitation(visit))
        return
    facts = remembered(_every_fact, visit.original)
    opening = FIRST_QUESTION if visit.name == FACT_MODEL or not facts else facts[0].prompt
    typed = address.short_text("ask", opening)
    prompt = as_prompt(visit.model, typed)
    choosing, asking, changing = st.columns([22, 40, 38], gap="medium")
    with choosing:
        _fact_list(visit, prompt)
    with asking:
        question = box("ask", "Question", typed, most=MOST_CHARACTERS, hint="The start of a sentence, or a question")
        show(
            "ask",
            heading("1. Ask, in your own words or from the list"),
            form(question, button("Ask", kind="primary"), kind="inline bare"),
        )
        report = None
        if prompt and len(typed) <= MOST_CHARACTERS:
            report = remembered(_report, visit.model, visit.original, visit.layer, prompt)
            show("answer", answer_cards(report), _miss(report), fact_source(report))
        else:
            show("answer", note(f"Type a question of at most {MOST_CHARACTERS} characters, or choose one.", "finding"))
    if report is not None:
        with changing:
            show("change", _controls(visit, report))
            show("checks", fact_checks.before_and_now(visit, report))
    upload, history = st.columns([62, 38], gap="medium")
    with upload:
        fact_upload.draw(visit)
    with history:
        edits_panel(visit.history)


def _invitation(visit: Visit) -> str:
    about = (
        f"The memory of {visit.name} was trained on text, and no slot of it belongs to one fact. {FACT_MODEL} is "
        "distilgpt2 with an extra memory that began empty. We wrote capitals, currencies, languages, cities and "
        "chemical elements into it, and gave each subject slots of its own."
    )
    return note(about, "") + links(link(f"Open {FACT_MODEL}{download_warning()} →", "button", model=FACT_MODEL))


def _every_fact(model: Model) -> list[Fact]:
    return first_wordings(model.facts)


def _matching(model: Model, original: Model, sought: str) -> list[Fact]:
    """Facts about the very thing that is sought come first, then those about subjects that the visitor has added."""
    words, given = sought.casefold().split(), {fact.subject for fact in original.facts}
    places = {fact.prompt: place for place, fact in enumerate(original.facts)}  # teaching moves a fact to the end
    found = [
        fact for fact in _every_fact(model) if all(word in (fact.prompt + fact.answer).casefold() for word in words)
    ]
    return sorted(
        found,
        key=lambda fact: (
            phrase_of(fact.subject) != phrase_of(sought),
            fact.subject in given,
            places.get(fact.prompt, -1),
        ),
    )


def _fact_list(visit: Visit, prompt: str) -> None:
    sought = address.short_text("find", "")
    found = remembered(_matching, visit.model, visit.original, sought)
    hint = "Japan, gold, euro…" if visit.name == FACT_MODEL else "A word or two"
    search = box("find", "Search the facts", sought, most=MOST_CHARACTERS, hint=hint)
    show("find", heading("The facts"), form(search, button("Find"), kind="inline bare"))
    if not found:
        show("fact-list", note("No fact has those words."))
        return
    first = address.number("rows", len(found), 0)
    page = found[first : first + LISTED]
    turns = (turn(label, "rows", first, by, len(found) - 1) for label, by in (("‹", -LISTED), ("›", LISTED)))
    listed = (link(f"{fact.prompt} …", "current" if fact.prompt == prompt else "", ask=fact.prompt) for fact in page)
    show(
        "fact-list",
        links(*turns, f"<small>{first + 1:,} to {first + len(page):,} of {len(found):,}</small>"),
        f'<nav class="listed">{"".join(listed)}</nav>',
    )


def _report(model: Model, original: Model, layer: int, prompt: str) -> FactReport:
    subject = subject_of(model, prompt)
    unedited = ""
    if model is not original and all(fact.prompt != prompt for fact in model.facts):
        unedited = brief_answers(original.slots(layer), [(prompt, subject)])[0].text
    return report_fact(model.slots(layer), prompt, subject, expected=unedited)


def _miss(report: FactReport) -> str:
    if report.subject is None or report.is_silenced or report.said == Said(report.answer, is_stored=True):
        return ""
    if report.said.is_stored:
        return note(f"The model gets this wrong: the answer that was written is {report.answer.strip()}.")
    return note(
        f"What the model writes does not begin with any answer that was stored about {report.subject}. "
        "The model is small: try other words."
    )


def _controls(visit: Visit, report: FactReport) -> str:
    slots = [row.slot for row in report.slots]
    can_silence = bool(slots) and not report.is_silenced
    label = silence_label(len(slots)) if slots else "Silence the slots"
    hint = "A new answer, such as Sydney" if report.prompt == FIRST_QUESTION else "A new answer"
    return (
        heading("3. Silence it, or teach another answer")
        + form(
            button(label, "silence_subject", "primary", can_silence, silenced=slots),
            undo_button(visit.history),
            kind="inline",
        )
        + form(
            box("answer", "A new answer", address.short_text("answer", ""), most=MOST_CHARACTERS, hint=hint),
            button("Teach", "teach_answer", "primary", ask=report.prompt),
            kind="inline bare",
        )
    )


def _silence(model: Model, fields: Fields) -> Edited:
    slots, layer = fields["silenced"], fields.layer(model)
    return Edited(model.silence(slots, layer) if model.values(slots, layer).any() else model)


def _teach(before: Model, fields: Fields) -> Edited:
    typed, answer = fields.text("ask"), fields.text("answer").strip()
    prompt, layer = as_prompt(before, typed), fields.layer(before)
    if not prompt or not answer:
        raise UserError("Type a question and its new answer first.")
    if max(len(typed), len(answer)) > MOST_CHARACTERS:
        raise UserError(f"A question or an answer may have at most {MOST_CHARACTERS} characters.")
    with LONG_TURN:
        taught = before.teach(prompt, spaced(prompt, answer), layer=layer, subject=subject_of(before, prompt))
    held = taught.edits == before.edits
    return Edited(taught, {"message": f"“{prompt}” already goes on “{answer}”."} if held else None)


EDITS: dict[str, Edit] = {"silence_subject": _silence, "teach_answer": _teach} | fact_upload.EDITS
