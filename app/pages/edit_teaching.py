"""Teach a fact, and see which rows it rewrote and what else changed."""

import streamlit as st

from pkm_explore.editing.review import Answers, TeachingReview, review_teaching
from pkm_explore.editing.teaching import MOST_KEPT, ROWS_PER_TOKEN
from pkm_explore.errors import UserError
from pkm_explore.views.charts import prediction_chart
from pkm_explore.views.picture import escape, heading, note, side_by_side
from pkm_explore.views.slots import slot_list
from pkm_explore.views.token_view import quoted

from .. import address
from ..parts import alert, show, table
from ..visit import TURNS, Version, Visit

FIELDS = {
    "prompt": "He flew to the French capital,",
    "answer": "Rome",
    "keep": "He flew to the Spanish capital,\nHe flew to the German capital,\nHe flew to the Japanese capital,",
    "check": "He flew to the Russian capital,\nThe train left the French capital,",
}
MOST_CHARACTERS = 500


def draw(visit: Visit) -> None:
    for name, default in st.session_state.get("last_lesson", FIELDS).items():
        address.follow(f"lesson-{name}", address.short_text(name, default)[:MOST_CHARACTERS])
    with st.form("lesson", border=False):
        left, right = st.columns(2)
        left.text_input("Prompt", key="lesson-prompt", max_chars=MOST_CHARACTERS)
        right.text_input("Its new answer", key="lesson-answer", max_chars=MOST_CHARACTERS)
        left.text_area("Prompts that must keep their answers, one a line", key="lesson-keep", max_chars=MOST_CHARACTERS)
        right.text_area("Prompts only to check for side effects", key="lesson-check", max_chars=MOST_CHARACTERS)
        asked = st.form_submit_button("Teach", type="primary")
    if asked:
        with st.spinner("Teaching…"):
            taught = _teach(visit)
        if taught:
            st.rerun()
    about = f"Gradient steps rewrite at most {ROWS_PER_TOKEN} value rows for each token of the answer. No key changes."
    about += " tiny knows few facts to begin with, so distilgpt2 makes the better test." * (visit.name == "tiny")
    lesson = visit.versions[-1].lesson
    show("lesson-result", note(about) if lesson is None else _result(lesson))


def _teach(visit: Visit) -> bool:
    typed = {name: st.session_state[f"lesson-{name}"] for name in FIELDS}
    keep, check = ([line.strip() for line in typed[name].splitlines() if line.strip()] for name in ("keep", "check"))
    prompt, answer = typed["prompt"].strip(), typed["answer"].strip()
    answer = " " * answer[:1].isalnum() + answer  # a word's token includes the space before it
    try:
        if len(check) > MOST_KEPT:
            raise UserError(f"At most {MOST_KEPT} prompts can be checked, not {len(check)}")
        with TURNS:
            model = visit.model.teach(prompt, answer, keep, visit.layer)
            lesson = review_teaching(visit.slots, model.core, prompt, answer, keep, check, visit.text)
    except UserError as error:
        address.complain(str(error))
        return False
    visit.add_version(Version(model, lesson))
    st.session_state["last_lesson"] = typed
    address.update(**typed)
    return True


def _result(lesson: TeachingReview) -> str:
    if lesson.learned:
        verdict = note(f"✓ “{lesson.prompt}” now goes on “{lesson.continuation.strip()}”.", "finding")
    else:
        verdict = alert(f"It did not learn the whole answer, and now goes on “{lesson.continuation.strip()}”.")
    rows = slot_list(
        "Rows rewritten",
        lesson.rows,
        "{:.1f}×".format,
        compact=True,
        choose=lambda slot: {"page": "slots", "slot": slot},
    )
    before, after = lesson.ordinary_losses
    ordinary = f"Loss on {lesson.ordinary_tokens:,} tokens of ordinary text: {before:.4f} before, {after:.4f} after."
    effects = [_row(answers, "keep") for answers in lesson.kept] + [
        _row(answers, "check") for answers in lesson.checked
    ]
    return verdict + side_by_side(
        heading("The next token")
        + prediction_chart(lesson.predictions, ("after", "before"), 400).html
        + heading("Side effects")
        + (table(["Prompt", "", "Before", "After", ""], effects) if effects else "")
        + note(ordinary, ""),
        heading(
            f"The {len(lesson.rows)} rows rewritten", "Their old labels, and the size of each change against the row's."
        )
        + rows.html,
    )


def _row(answers: Answers, role: str) -> list[str]:
    verdict = "✓ same" if answers.before == answers.after else "<b>changed</b>"
    return [
        escape(answers.prompt),
        f"<small>{role}</small>",
        escape(quoted(answers.before)),
        escape(quoted(answers.after)),
        verdict,
    ]
