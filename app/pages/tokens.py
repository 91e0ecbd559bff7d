"""Tokens: type a text, click a token, see what it read."""

import streamlit as st

from pkm_explore.analysis.prediction import Contrast
from pkm_explore.api import Model
from pkm_explore.views.charts import prediction_chart
from pkm_explore.views.model_view import model_drawing
from pkm_explore.views.parts import links, switch
from pkm_explore.views.picture import heading, link, note, side_by_side
from pkm_explore.views.slots import slot_preview
from pkm_explore.views.token_view import quoted, slots_read

from ..parts import show, tab_bar
from ..reading import Reading
from ..sharing import remembered
from ..text_box import strip, text_box
from ..visit import Visit
from .token_tabs import TABS

BESIDE_TWIN = 4  # tokens, since each has three bars
LOW_MEMORY = "These slots feed the layers above, so they name no next token."
ORDERS = {"strongest": "weight", "distinctive": "distinctiveness", "effect": "effect"}
EXPLAINED = {
    "distinctive": "The bars show weights. Listed by distinctiveness, a slot that most tokens read ranks lower.",
    "effect": "An effect of +0.69 nats means that without this slot the likeliest next token would be half as likely.",
}


def sentence(visit: Visit) -> str:
    config, count = visit.config, len(visit.model.layers)
    reads = f"Each token reads {config.heads * config.k} of {config.slots:,} slots"
    if visit.slots.holds_facts:
        return f"This transformer has a memory: a table of slots, some with facts and the rest empty. {reads}."
    if count > 1:
        return f"This transformer has {count} memories: tables of learned vectors, called slots. {reads} in each."
    return f"This transformer has a memory: a table of learned vectors, called slots. {reads}."


def draw(visit: Visit) -> None:
    text_box(visit)
    if not strip(visit, visit.slot):
        return
    preview = None if visit.slot is None else visit.slots.report(visit.slot)
    slot = visit.report.found[0].slot if preview is None else preview.slot
    orders = {order: ORDERS[order] for order in visit.orders}
    where = f" in layer {visit.layer}" if len(visit.model.layers) > 1 else ""
    onward = links(
        link("How were these found?", "button", page="lookup", head=None),
        link(f"Silence slot {slot}", "button", page="edit", slots=slot),
    )
    show(
        "panel",
        side_by_side(
            _way_up(visit),
            slots_read(visit.report, preview, where)
            + (note(LOW_MEMORY) if visit.slots.feeds_later_layers else "")
            + switch("rank", orders, visit.order, "List by", "small")
            + (note(EXPLAINED[visit.order]) if visit.order in EXPLAINED else "")
            + onward,
            _prediction(visit),
            widths="290px minmax(0, 1fr) minmax(0, 340px)",
        ),
    )
    tab = tab_bar("tabs", TABS)
    with st.container():
        tab(visit)
        if preview is not None:  # the panel may be far above, so this stays at the foot of the window
            title = heading(f"Slot {slot}: {preview.label}")
            show("chosen-slot", f'<div class="floating">{title}{slot_preview(preview)}</div>')


def _way_up(visit: Visit) -> str:
    first_choice = {layer: visit.report_of(layer).predictions[0] for layer in visit.model.layers}
    drawing = model_drawing(visit.model.core, visit.piece, first_choice, visit.layer)
    return heading("Through the model: click a memory" if len(first_choice) > 1 else "Through the model") + drawing.html


def _prediction(visit: Visit) -> str:
    title, rows = heading(f"What comes after {quoted(visit.piece)}?"), visit.report.predictions
    names = "the model", "memory silenced" if len(visit.model.layers) == 1 else f"memory {visit.layer} silenced"
    if (twin := visit.original.twin) is None:
        return title + prediction_chart(rows, names).html
    beside = remembered(_beside_twin, visit.reading, twin, visit.token, keep=16)
    favourite = max(beside, key=lambda row: row.baseline)
    about = f"The twin was trained alike, but without memories. Its first choice is {quoted(favourite.token)}."
    chart = prediction_chart(rows[:BESIDE_TWIN], names, twin=[row.baseline for row in beside[:BESIDE_TWIN]])
    return title + chart.html + note(about)


def _beside_twin(reading: Reading, twin: Model, token: int) -> list[Contrast]:
    return reading.model.contrast(twin, reading.tokens.first(token + 1))
