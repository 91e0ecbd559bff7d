"""Teach a fact, and see which rows it rewrote and what else changed."""

from concurrent.futures import wait
from dataclasses import replace
from typing import NamedTuple

import streamlit as st

from pkm_explore.api import Model
from pkm_explore.editing.review import Answers, TeachingReview
from pkm_explore.editing.teaching import MOST_KEPT
from pkm_explore.errors import UserError
from pkm_explore.views.charts import prediction_chart
from pkm_explore.views.picture import escape, heading, note, side_by_side
from pkm_explore.views.slots import slot_list
from pkm_explore.views.token_view import quoted
from pkm_explore.wording import counted

from .. import address
from ..edits import Edit, Edited, replace_buttons
from ..examples import FALLBACK
from ..fields import Fields
from ..forms import box, button, form
from ..jobs import BackgroundJob, SlowWork
from ..parts import show, table
from ..sharing import LONG_TURN
from ..visit import Visit

FIELDS = {
    "prompt": "He flew to the French capital,",
    "answer": "Rome",
    "keep": "He flew to the Spanish capital,\nHe flew to the German capital,\nHe flew to the Japanese capital,",
    "check": "He flew to the Russian capital,\nThe train left the French capital,",
}
FIELDS_FOR_FACTS = {
    "prompt": "The capital of France is",
    "answer": "Lyon",
    "keep": "",
    "check": "The capital city of France is called\nThe currency of France is the\nThe capital of Spain is",
}
MOST_CHARACTERS, ROWS_LISTED = 500, 16


class Taught(NamedTuple):
    review: TeachingReview
    measuring: BackgroundJob
    """Of the fact's effect on ordinary text, which is shown when it is ready."""
    layer: int
    """The memory whose rows the review lists."""


def draw(visit: Visit) -> None:
    earlier = [step.fields for step in visit.history.latest.steps if step.fields["action"] == "teach"]
    defaults = earlier[-1] if earlier else FIELDS_FOR_FACTS if visit.has_facts else FIELDS

    def field(name: str, label: str, lines: int = 1) -> str:
        return box(name, label, address.short_text(name, defaults[name]), lines, MOST_CHARACTERS)

    show(
        "fact",
        form(
            side_by_side(field("prompt", "Prompt"), field("answer", "Its new answer")),
            side_by_side(
                field("keep", "Prompts that must keep their answers, one a line (optional)", 3),
                field("check", "Prompts only to check for side effects", 3),
            ),
            button("Teach", "teach", "primary"),
            *replace_buttons("teach"),
        ),
    )
    about = (
        "Teaching rewrites the values of slots that the prompt reads. It guards the facts that "
        "were taught before, and tries to spare prompts that look alike. If it cannot succeed, it changes nothing."
    )
    if not visit.slots.holds_facts:
        about += " Many texts share each slot of this memory, so an edit can spill over."
    if isinstance(taught := visit.review, Taught):
        show("taught", _result(taught.review, taught.layer, len(visit.model.layers) > 1))
        _ordinary_loss(taught.review, taught.measuring)
    else:
        show("taught", note(about))


def _ordinary_loss(review: TeachingReview, measuring: BackgroundJob) -> None:
    place = st.empty()
    while not wait([measuring.outcome], timeout=0.05).done:
        place.caption(f"{measuring.title}…")  # each call lets Streamlit go on to a newer click
    before, after = measuring.outcome.result()
    loss = f"Loss on {review.ordinary_tokens:,} tokens of ordinary text: {before:.4f} before, {after:.4f} after."
    with place:
        show("ordinary-loss", note(loss, ""))


def _teach(before: Model, fields: Fields) -> Edited:
    typed = {name: fields.text(name) for name in FIELDS}
    if any(len(text) > MOST_CHARACTERS for text in typed.values()):
        raise UserError(f"Each box takes at most {MOST_CHARACTERS} characters.")
    keep, check = ([line.strip() for line in typed[name].splitlines() if line.strip()] for name in ("keep", "check"))
    if len(check) > MOST_KEPT:
        raise UserError(f"At most {MOST_KEPT} prompts can be checked, not {len(check)}.")
    prompt, answer = typed["prompt"].strip(), typed["answer"].rstrip()
    if answer[:1].isalnum():  # a word's token includes the space before it
        answer = f" {answer}"
    with LONG_TURN:
        taught = before.teach(prompt, answer, keep, replace=fields.get("replaced"))
        if taught.edits == before.edits:
            return Edited(taught, {"message": f"“{prompt}” already goes on “{answer.strip()}”."})
        layer = _rewritten_layer(before, taught, fields.layer(before))
        ordinary = fields.text("text") or FALLBACK["text"]
        review = taught.review_teaching(before, prompt, answer, keep, check, ordinary, layer)
    # A change cannot be measured against an empty row, so such a row gets no score.
    rows = [row if before.values([row.slot], layer).any() else row._replace(score=0) for row in review.rows]
    measuring = BackgroundJob(SlowWork("Measuring the loss on ordinary text", lambda progress: review.ordinary_losses))
    return Edited(taught, review=Taught(replace(review, rows=rows), measuring, layer))


def _rewritten_layer(before: Model, after: Model, chosen: int) -> int:
    """The chosen one, unless teaching changed only another."""

    def is_rewritten(layer: int) -> bool:
        slots = sorted(after.slots(layer).edited)
        return not before.values(slots, layer).equal(after.values(slots, layer))

    return next(filter(is_rewritten, [chosen, *after.layers]), chosen)


def _result(review: TeachingReview, layer: int, is_one_of_several: bool) -> str:
    verdict = note(f"✓ “{review.prompt}” now goes on “{review.continuation.strip()}”.", "finding")
    rows = slot_list(
        "Rows rewritten",
        review.rows[:ROWS_LISTED],
        lambda size: f"{size:.1f}×" if size else "new",
        compact=True,
        choose=lambda slot: {"page": "slots", "layer": layer, "slot": slot},
    )
    effects = [_row(answers, "keep") for answers in review.kept] + [
        _row(answers, "check") for answers in review.checked
    ]
    return verdict + side_by_side(
        heading("The next token")
        + prediction_chart(review.predictions, ("after", "before"), 400).html
        + heading("Side effects")
        + (table(["Prompt", "", "Before", "After", ""], effects) if effects else note("No prompt was checked.")),
        heading(
            f"The {counted(len(review.rows), 'row')} rewritten{f' in layer {layer}' if is_one_of_several else ''}",
            "Their old labels, and the size of each change against the row's. A “new” row was empty before.",
        )
        + rows.html
        + (note(f"And {len(review.rows) - ROWS_LISTED} more.") if len(review.rows) > ROWS_LISTED else ""),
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


EDITS: dict[str, Edit] = {"teach": _teach}
