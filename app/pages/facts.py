"""Facts: ask a model a question, see which slots hold the answer, and change it."""

import streamlit as st

from pkm_explore.analysis.facts.attribution import Located
from pkm_explore.analysis.facts.fact_source import all_silent
from pkm_explore.api import Model
from pkm_explore.editing.subjects import subject_of
from pkm_explore.errors import UserError
from pkm_explore.models.facts import spaced
from pkm_explore.views.fact_view import answer_cards, learned_source, silence_label, whose_answer, written_source
from pkm_explore.views.parts import links
from pkm_explore.views.picture import heading, link, note
from pkm_explore.wording import counted

from .. import address
from ..catalog import FIRST_MODEL
from ..edits import Edit, Edited, edits_panel, replace_buttons, undo_button
from ..fields import Fields
from ..forms import box, button, form
from ..parts import show, tab_bar
from ..questions import as_prompt, opening_fact
from ..sharing import LONG_TURN, remembered
from ..visit import Visit
from . import fact_checks, fact_list, fact_upload
from .fact_answers import Answered, answered
from .fact_tabs import tabs_for

MOST_CHARACTERS = 200


def sentence(visit: Visit) -> str:
    if not visit.has_facts:
        return "A memory can hold facts, each in a few slots that you can find, silence and rewrite."
    count = counted(len(visit.original.core.knowledge.firsts), "fact")
    if visit.slots.holds_facts:
        return f"{count} were written into this memory. Ask for one, see which slots hold it, then change it."
    return f"This model was trained on {count}. Ask for one, see where training put it, then change it."


def draw(visit: Visit) -> None:
    if not visit.has_facts:
        show("invitation", _invitation(visit))
        return
    opening = opening_fact(visit.name, visit.original)
    typed = address.short_text("ask", opening.prompt if opening else "")
    prompt, answer = as_prompt(visit.model, typed), None
    choosing, asking, changing = st.columns([21, 43, 36], gap="medium")
    with choosing:
        fact_list.draw(visit, prompt)
    with asking:
        question = box("ask", "Question", typed, most=MOST_CHARACTERS, hint="A question, or the start of a sentence")
        show(
            "ask",
            heading("1. Ask, in your own words or from the list"),
            form(question, button("Ask", kind="primary"), kind="inline bare"),
        )
        try:
            if not prompt or len(typed) > MOST_CHARACTERS:
                raise UserError(f"Type a question of at most {MOST_CHARACTERS} characters, or choose one.")
            answer = remembered(answered, visit.model, visit.original, visit.layer, prompt)
            show("answer", _answer(visit, answer))
        except UserError as error:
            show("answer", note(str(error), "finding"))
    if answer is not None:
        with changing:
            show("change", _controls(visit, answer))
            show("checks", fact_checks.before_and_now(visit, answer.report))
    tabs, history = st.columns([64, 36], gap="medium")
    with tabs:
        tab_bar("tabs", tabs_for(visit))(visit, answer)
    with history:
        edits_panel(visit.history)


def _invitation(visit: Visit) -> str:
    about = f"{visit.name} was trained on text alone, so it has no table of facts to ask about. {FIRST_MODEL} has one."
    return note(about, "") + links(link(f"Open {FIRST_MODEL} →", "button", model=FIRST_MODEL))


def _answer(visit: Visit, answer: Answered) -> str:
    report, source, twin = answer
    silenced = f"Memory {visit.layer} silenced" if len(visit.model.layers) > 1 else "Memory silenced"
    said = answer_cards(report, source, silenced, twin) + whose_answer(report)
    if visit.slots.holds_facts:
        return said + written_source(report, source, visit.slots)
    return said + learned_source(report, source, {layer: visit.model.slots(layer) for layer in visit.model.layers})


def _controls(visit: Visit, answer: Answered) -> str:
    report, slots = answer.report, answer.source.slots
    label = silence_label(len(slots)) if slots else "Silence the slots"
    return (
        heading("3. Silence it, or teach another answer")
        + form(
            button(label, "silence_fact", "primary", bool(slots) and not answer.source.is_silenced, silenced=slots),
            button("Forget", "forget_fact", enabled=report.asked is not None, forgotten=report.prompt),
            undo_button(visit.history),
            kind="inline",
        )
        + form(
            box("answer", "A new answer", address.short_text("answer", ""), most=MOST_CHARACTERS, hint="A new answer"),
            button("Teach", "teach_answer", "primary", ask=report.prompt),
            kind="inline bare",
        )
        + form(*replace_buttons("teach_answer", ask=report.prompt))
    )


def _silence(model: Model, fields: Fields) -> Edited:
    slots = [Located(*found) for found in fields["silenced"]]
    return Edited(model if not slots or all_silent(model.core, slots) else model.silence(slots))


def _forget(model: Model, fields: Fields) -> Edited:
    prompt = fields.text("forgotten")
    line = f"Forgot “{prompt}”"
    with LONG_TURN:
        after = model.forget(prompt)
    if model.core.edits.knowledge.by_prompt.keys() <= after.core.knowledge.by_prompt.keys():
        return Edited(after, line=line)
    message = (
        f"{line}. Your edits so far now count as one, so that the copy which this browser stores has no word of that "
        "fact. Undo can bring it back until you leave or reload the page."
    )
    return Edited(after, {"message": message, "go": {"answer": ""}}, erases=True)


def _teach(before: Model, fields: Fields) -> Edited:
    typed, answer = fields.text("ask"), fields.text("answer").strip()
    prompt = as_prompt(before, typed)
    if not prompt or not answer:
        raise UserError("Type a question and its new answer first.")
    if max(len(typed), len(answer)) > MOST_CHARACTERS:
        raise UserError(f"A question or an answer may have at most {MOST_CHARACTERS} characters.")
    with LONG_TURN:
        subject, replaced = subject_of(before.core, prompt), fields.get("replaced")
        taught = before.teach(prompt, spaced(prompt, answer), subject=subject, replace=replaced)
    held = taught.edits == before.edits
    return Edited(taught, {"message": f"“{prompt}” already goes on “{answer}”."} if held else None)


EDITS: dict[str, Edit] = {"silence_fact": _silence, "forget_fact": _forget, "teach_answer": _teach} | fact_upload.EDITS
