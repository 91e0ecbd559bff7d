"""The ways in to a slot: the map, search, the table, and two sets of texts."""

import streamlit as st
import torch
from torch import Tensor

from pkm_explore.analysis.comparison import contrast
from pkm_explore.api import Model
from pkm_explore.views.charts import percent
from pkm_explore.views.picture import escape, heading, link, note
from pkm_explore.views.slot_map import slot_map
from pkm_explore.views.slots import slot_list
from pkm_explore.views.token_view import quoted

from .. import address
from ..parts import links, show, table
from ..visit import Visit, remembered

NO_INDEX = "This needs a slot index: build one with pkm-explore index, or with model.index(texts)."
TABLE_ROWS, FOUND, MOST_TEXTS = 18, 8, 20
SETS = {
    "first": "The team scored a late goal.\nShe won the match in three sets.\nThe league season begins in August.",
    "second": "The cell divides in two.\nThe acid reacts with the metal.\nThe planet orbits a distant star.",
}


def _map(visit: Visit, slot: int) -> None:
    if (index := visit.slots.index) is None:
        show("map", note(NO_INDEX))
        return
    region = address.number("region", len(index.regions), None)
    marked = visit.trace.slots[:, :, 0].unique().tolist() if visit.total else []  # each head's strongest
    about = "Slots with similar values lie close together (UMAP). Point to read one, and click to open it. "
    zoom = (
        "Regions are named by what they promote; click a name to zoom in."
        if region is None
        else link("Zoom out", region=None)
    )
    show("map", f'<p class="note">{about}{zoom}</p>', slot_map(visit.slots, marked, slot, region).html)


def _search(visit: Visit, slot: int) -> None:
    word = address.short_text("word", visit.piece.strip() if visit.total else "river")
    st.text_input("A word, or a slot as #1234", max_chars=100, **address.linked("word", word, _look_up))
    ids = visit.slots.word_tokens(word)
    if not ids or _slot_number(word):
        show("search", note("Type a word to find the slots that fire on it or promote it."))
        return
    name = quoted(visit.model.core.tokenizer.vocabulary[ids[0]])
    in_pieces = visit.model.core.tokenizer.vocabulary[ids[0]].strip().lower() != word.strip().lower()
    firing = slot_list("Slots that fire on it", visit.slots.firing_on(ids, FOUND), percent, most=1, compact=True)
    promoting = slot_list(
        "Slots that promote it", visit.slots.promoting(ids[0], FOUND), "{:+.1f}×".format, compact=True
    )
    show(
        "search",
        note(f"This model spells “{word}” in pieces, so these are for the last, {name}.") * in_pieces,
        heading(f"Fire on {name}", "The slots it reads most, with its share of each one's weight."),
        note(NO_INDEX) if visit.slots.index is None else firing.html,
        heading(f"Promote {name}", "With the push on its logit, against a typical slot's."),
        promoting.html,
    )


def _look_up(word: str) -> None:
    address.update(word=word, slot=_slot_number(word) or st.query_params.get("slot"))


def _slot_number(word: str) -> str | None:
    return word[1:].strip() if word[:1] == "#" and word[1:].strip().isdigit() else None


def _table(visit: Visit, slot: int) -> None:
    if (index := visit.slots.index) is None:
        show("table", note(NO_INDEX))
        return
    columns = {
        "usage": (index.slot_weights / index.slot_weights.mean(), "{:.2g}×".format),
        "reads": (index.reads, "{:,}".format),
        "peak": (index.weights[:, 0].float(), "{:.2f}".format),
        "purity": (index.fire_shares[:, 0].float(), "{:.0%}".format),
    }
    keys = {name: values for name, (values, _) in columns.items()} | {"slot": torch.arange(visit.config.slots)}
    sort, falling = address.option("sort", keys), address.option("order", ["down", "up"]) == "down"
    first = address.number("rows", visit.config.slots, 0)
    slots = keys[sort].argsort(descending=falling, stable=True)[first : first + TABLE_ROWS].tolist()

    def header(name: str) -> str:
        arrow, order = (" ↓" if falling else " ↑") * (name == sort), "up" if name == sort and falling else "down"
        return link(name + arrow, sort=name, order=order, rows=None)

    rows = [
        [link(str(n), slot=n), escape(str(label)), *(write(values[n].item()) for values, write in columns.values())]
        for n, label in zip(slots, visit.slots.labels(slots), strict=True)
    ]
    turns = [("‹ Previous", max(first - TABLE_ROWS, 0)), ("Next ›", first + TABLE_ROWS)]
    show(
        "table",
        table([header("slot"), "fires on → promotes", *map(header, columns)], rows, "ranking"),
        links(*(link(label, rows=to) for label, to in turns if to != first and to < visit.config.slots)),
        note(
            "Usage: its weight against an even share. Peak: its strongest read. Purity: the share from its top token."
        ),
    )


def _contrast(model: Model, layer: int, *sets: tuple[str, ...]) -> Tensor:
    first, second = ([model.trace(text, layer) for text in texts] for texts in sets)
    return contrast(first, second, model.config(layer).slots)


def _sets(visit: Visit, slot: int) -> None:
    sets = []
    for (name, default), column in zip(SETS.items(), st.columns(2), strict=True):
        text = address.short_text(name, default)
        column.text_area(
            f"The {name} set, a text a line", max_chars=address.LINK_CHARACTERS, **address.linked(name, text)
        )
        sets.append(tuple(line for line in text.splitlines() if line.strip()))
    if not all(1 <= len(texts) <= MOST_TEXTS for texts in sets):
        show("sets", note(f"Give each set 1 to {MOST_TEXTS} texts.", "finding"))
        return
    scores = remembered(_contrast, visit.model, visit.layer, *sets, keep=1)
    lists = (
        heading(f"Fire more on the {name} set")
        + slot_list(f"The {name} set", visit.slots.best(lead, 6), compact=True).html
        for name, lead in zip(SETS, (scores, -scores), strict=True)
    )
    show(
        "sets",
        *lists,
        note("The score is a slot's strongest weight in a text, averaged over one set, less the other's."),
    )


FINDERS = {
    "map": ("Map", _map),
    "search": ("Search", _search),
    "table": ("Table", _table),
    "sets": ("Two sets of texts", _sets),
}
