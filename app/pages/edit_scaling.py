"""Silence or boost slots: a preview beside the unedited model, until it is applied."""

import re
from typing import NamedTuple

import streamlit as st

from pkm_explore.analysis.generation import continue_each
from pkm_explore.analysis.prediction import Contrast, contrasts
from pkm_explore.api import Model
from pkm_explore.errors import UserError
from pkm_explore.views.charts import prediction_chart
from pkm_explore.views.parts import switch
from pkm_explore.views.picture import escape, heading, link, side_by_side
from pkm_explore.views.slots import slot_list
from pkm_explore.views.token_view import quoted

from .. import address
from ..edits import Edit, Edited
from ..fields import Fields
from ..forms import box, button, form
from ..parts import show
from ..reading import Reading
from ..sharing import remembered
from ..text_box import strip, text_box
from ..visit import Visit

FACTORS = {"0": "Silence", "3": "× 3", "10": "× 10", "30": "× 30", "-3": "× −3"}
LISTED, MOST_SLOTS, WRITTEN, PROMPT_SHOWN, SEEDS = 7, 64, 8, 60, 1000
TEMPERATURE = 0.7


class Scaling(NamedTuple):
    """Some slots of a model, and what their values are multiplied by."""

    model: Model
    layer: int
    slots: tuple[int, ...]
    factor: float


class Preview(NamedTuple):
    predictions: list[Contrast]
    written_before: str
    written_after: str


def draw(visit: Visit) -> None:
    text_box(visit)
    if not strip(visit):
        return
    first = visit.read[: visit.config.heads if visit.slots.holds_facts else 3]  # a subject has one slot for each head
    typed = address.short_text("slots", ", ".join(map(str, first if visit.slot is None else [visit.slot])))
    try:
        slots = _slot_numbers(typed, visit.config.slots)
        status = _status(visit, slots)
    except UserError as error:
        slots, status = (), str(error)
    factor = address.option("factor", FACTORS)
    seed = address.number("seed", SEEDS, 0)
    left, right = st.columns([55, 45], gap="medium")
    with left:
        controls = form(
            box("slots", "Slots", typed, hint="Slot numbers"),
            button("Preview"),
            button("Apply", "scale", "primary", factor="0", then={"slots": ""}),
            kind="inline bare",
        )
        show("scaling", switch("factor", FACTORS, factor, "Change to the slots' values"), controls)
        show("picker", _slot_picker(visit, slots))
    shown = Scaling(visit.model, visit.layer, slots, float(factor))
    if not slots and isinstance(applied := visit.review, Scaling):
        shown = applied  # straight after Apply, the model is the one that was previewed, and that result is remembered
    reading = remembered(Reading, shown.model, shown.layer, visit.text)
    preview = remembered(_preview, visit.original, reading, visit.token, shown.slots, shown.factor, seed)
    with right:
        chart = prediction_chart(preview.predictions, ("after", "before any edit"), 400)
        show("scaled", heading(f"What comes after {quoted(visit.piece)}?", status), chart.html)
    _continuations(visit, preview, seed)


def _slot_numbers(typed: str, count: int) -> tuple[int, ...]:
    words = re.findall(r"[^\s,#]+", typed)
    slots = tuple(dict.fromkeys(address.checked_number("slot", word, count) for word in words))
    if len(slots) > MOST_SLOTS:
        raise UserError(f"At most {MOST_SLOTS} slots can be changed at once, not {len(slots)}.")
    return slots


def _slot_picker(visit: Visit, chosen: tuple[int, ...]) -> str:
    weights = dict(visit.trace.strongest(visit.token - visit.trace.start))
    slots = dict.fromkeys([*visit.read[:LISTED], *chosen])
    found = visit.slots.labelled((slot, weights.get(slot, 0)) for slot in slots)
    listed = slot_list(
        "Slots to change", found, compact=True, selected=chosen, choose=lambda slot: {"slots": {"toggle": slot}}
    )
    return heading(f"Slots that {quoted(visit.piece)} reads: click to add or remove one") + listed.html


def _status(visit: Visit, slots: tuple[int, ...]) -> str:
    if not slots:
        return "Choose some slots to preview a change."
    if visit.model is not visit.original:
        return "A preview, on top of your edits, until you apply it."
    return "A preview until you apply it."


def _continuations(visit: Visit, preview: Preview, seed: int) -> None:
    prompt = "".join(visit.reading.tokens.pieces[: visit.token + 1])
    if len(prompt) > PROMPT_SHOWN:
        prompt = f"…{prompt[-PROMPT_SHOWN:]}"
    titled = {
        "Generated before any edit": preview.written_before,
        "And after, with the same seed": preview.written_after,
    }
    texts = (
        f'{heading(title)}<p class="written">{escape(prompt)}<b>{escape(written)}</b></p>'
        for title, written in titled.items()
    )
    show("written", side_by_side(*texts), link(f"Seed {seed}: try another", seed=(seed + 1) % SEEDS))


def _preview(
    original: Model, reading: Reading, token: int, slots: tuple[int, ...], factor: float, seed: int
) -> Preview:
    models = original.core, reading.model.boost(slots, factor, reading.layer).core
    before, after = continue_each(models, reading.tokens.ids[: token + 1], WRITTEN, TEMPERATURE, seed)
    return Preview(contrasts(original.core, after.first_scores, before.first_scores), before.text, after.text)


def _apply(model: Model, fields: Fields) -> Edited:
    layer, factor = fields.layer(model), fields.text("factor")
    slots = _slot_numbers(fields.text("slots"), model.config(layer).slots)
    if not slots:
        raise UserError("Choose some slots first: click them in the list, or type their numbers.")
    if factor not in FACTORS:
        raise UserError("Choose first what to do to the slots' values.")
    live = tuple(slot for slot, value in zip(slots, model.values(slots, layer), strict=True) if value.any())
    reply = None
    if idle := [str(slot) for slot in slots if slot not in live]:
        reply = {"message": f"No factor changes a slot that is silent or empty, so this left out {', '.join(idle)}."}
    if not live:
        return Edited(model, reply)
    return Edited(model.boost(live, float(factor), layer), reply, Scaling(model, layer, live, float(factor)))


EDITS: dict[str, Edit] = {"scale": _apply}
