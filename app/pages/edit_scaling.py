"""Silence or boost slots: a preview beside the unedited model, until it is applied."""

import streamlit as st

from pkm_explore.analysis.prediction import Contrast, contrasts, generate, next_log_probabilities
from pkm_explore.api import Model
from pkm_explore.views.charts import prediction_chart
from pkm_explore.views.picture import escape, heading, link, side_by_side
from pkm_explore.views.slots import slot_list
from pkm_explore.views.token_view import quoted

from .. import address
from ..parts import show, switch
from ..text_box import strip, text_box
from ..visit import Version, Visit, remembered

FACTORS = {"0": "Silence", "3": "× 3", "10": "× 10", "30": "× 30", "-3": "× −3"}
LISTED, MOST_SLOTS, WRITTEN, PROMPT_SHOWN, SEEDS = 7, 64, 12, 60, 1000


def draw(visit: Visit) -> None:
    text_box(visit)
    if not strip(visit):
        return
    slots, factor = _chosen_slots(visit), address.option("factor", FACTORS)
    edited = remembered(Model.boost, visit.model, slots, float(factor), visit.layer)
    ids = tuple(visit.ids)
    left, right = st.columns([55, 45], gap="medium")
    with left:
        show("scaling", _slot_picker(visit, slots), switch("factor", FACTORS, factor, "Their values"))
        with st.container(horizontal=True, vertical_alignment="bottom"):
            st.text_input(
                "Slots",
                label_visibility="collapsed",
                placeholder="Slot numbers",
                **address.linked("slots", ", ".join(map(str, slots))),
            )
            st.button("Apply", type="primary", disabled=not slots, on_click=_apply, args=[visit, edited])
    with right:
        chart = prediction_chart(
            remembered(_predictions, visit.original, edited, ids), ("after", "before any edit"), 400
        )
        about = ("A preview" + ", on top of your edits," * bool(visit.model.edits) + " until you apply it.") * bool(
            slots
        )
        show("scaled", heading(f"What comes after {quoted(visit.piece)}?", about), chart.html)

    seed = address.number("seed", SEEDS, 0)
    prompt = "".join(visit.reading.tokens.pieces[: visit.token + 1])
    prompt = escape("…" * (len(prompt) > PROMPT_SHOWN) + prompt[-PROMPT_SHOWN:])
    texts = [
        heading(title) + f'<p class="written">{prompt}<b>{escape(remembered(_written, model, ids, seed))}</b></p>'
        for title, model in (("Generated before any edit", visit.original), ("And after, with the same seed", edited))
    ]
    show("written", side_by_side(*texts), link(f"Seed {seed}: try another", seed=(seed + 1) % SEEDS))


def _chosen_slots(visit: Visit) -> tuple[int, ...]:
    default = ",".join(map(str, visit.read[:3] if visit.slot is None else [visit.slot]))
    words, count = address.short_text("slots", default).replace(",", " ").split(), visit.config.slots
    good = [slot for word in words if (slot := address.checked_number("slot", word, count)) is not None]
    if len(good) > MOST_SLOTS:
        address.complain(f"At most {MOST_SLOTS} slots can be changed at once, not {len(good)}.")
        return ()
    return tuple(dict.fromkeys(good))


def _slot_picker(visit: Visit, chosen: tuple[int, ...]) -> str:
    weights = dict(visit.trace.strongest(visit.token - visit.trace.start))
    slots = dict.fromkeys([*visit.read[:LISTED], *chosen])
    found = visit.slots.labelled((slot, weights.get(slot, 0)) for slot in slots)

    def toggle(slot: int) -> dict[str, str]:
        return {"slots": ",".join(map(str, sorted(set(chosen) ^ {slot})))}

    listed = slot_list("Slots to change", found, compact=True, selected=chosen, choose=toggle)
    return heading(f"Slots that {quoted(visit.piece)} reads: click to choose") + listed.html


def _predictions(before: Model, after: Model, ids: tuple[int, ...]) -> list[Contrast]:
    predicted, baseline = (next_log_probabilities(model.core, list(ids)) for model in (after, before))
    return contrasts(after.core, predicted, baseline)


def _written(model: Model, ids: tuple[int, ...], seed: int) -> str:
    return generate(model.core, list(ids), WRITTEN, 0.7, seed)


def _apply(visit: Visit, edited: Model) -> None:
    visit.add_version(Version(edited))
    address.update(slots="")
