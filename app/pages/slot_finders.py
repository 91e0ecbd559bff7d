"""The ways in to a slot: the map, search, the table, and the study of a behaviour."""

import re
from collections.abc import Callable
from typing import NamedTuple

import torch

from pkm_explore.analysis.slot_index.slots import Found
from pkm_explore.api import Model
from pkm_explore.errors import UserError
from pkm_explore.views.charts import percent
from pkm_explore.views.parts import links
from pkm_explore.views.picture import escape, heading, link, note, turn
from pkm_explore.views.slot_map import SlotMap
from pkm_explore.views.slots import slot_list
from pkm_explore.views.token_view import quoted

from .. import address
from ..forms import box, form, search_button
from ..parts import show, table
from ..sharing import remembered
from ..visit import Visit
from . import behaviour

NO_INDEX = "This needs a slot index: build one with pkm-explore index, or with model.index(texts)."
TABLE_ROWS, FOUND = 18, 5
SLOT_NUMBER = re.compile(r"\s*#\s*(\d+)\s*")


class SearchList(NamedTuple):
    title: str
    explanation: str
    found: list[Found]
    figure: Callable[[float], str]
    """Writes a score."""


def _map(visit: Visit, slot: int) -> None:
    if (index := visit.slots.index) is None:
        show("map", note(NO_INDEX))
        return
    region = address.number("region", len(index.regions), None)
    marked = visit.trace.slots[:, :, 0].unique().tolist() if visit.total else []  # each head's strongest
    about = "Slots with similar values lie close together (UMAP). Point to read one, and click to open it. "
    named_by = "their commonest answers" if visit.slots.holds_facts else "what they promote"
    zoom = (
        f"Regions are named by {named_by}; click a name to zoom in."
        if region is None
        else link("Zoom out", region=None)
    )
    drawn = remembered(_unmarked_map, visit.original, visit.layer, region, keep=1)  # edits move no slot on it
    show("map", f'<p class="note">{about}{zoom}</p>', drawn.picture(marked, slot).html)


def _unmarked_map(model: Model, layer: int, region: int | None) -> SlotMap:
    return SlotMap(model.slots(layer), region)


def _word(visit: Visit) -> str:
    return address.short_text("word", visit.piece.strip() if visit.total else "river")


def _search(visit: Visit, slot: int) -> None:
    typed = _word(visit)
    field = box("word", "A word, or a slot's number as #1234", typed, most=100)
    show("word", form(field, search_button("Search", drops="slot"), kind="inline"))
    word = _bare(typed)
    if not word or SLOT_NUMBER.fullmatch(typed):
        show("search", note("Type a word to find the slots that it reads, and those that promote it."))
        return
    parts = []
    for title, about, found, figure in remembered(_found_for, visit.model, visit.layer, word):
        if found:
            parts += [heading(title, about), slot_list(title, found, figure, compact=True, selected=[slot]).html]
    show("search", *parts)


def _bare(typed: str) -> str:
    """The word without the punctuation around it, unless punctuation is all there is."""
    return re.sub(r"^[\s.,;:!?\"'“”‘’()]+|[\s.,;:!?\"'“”‘’()]+$", "", typed) or typed.strip()


def _found_for(model: Model, layer: int, word: str) -> list[SearchList]:
    slots, spelled = model.slots(layer), model.tokenizer.split(f" {word}")
    reading = "With the word at the end of three short sentences. The figure is the mean weight."
    promoting = "With the push on its logit, against a typical slot's."
    # Some tokenizers make a token of the space alone, and to promote that says nothing of the word.
    first = next((token for token, piece in zip(*spelled, strict=True) if piece.strip()), None)
    if len(spelled.ids) > 1:
        reading += f" It is spelled in {len(spelled.ids)} tokens, and these are the reads of the last."
        promoting = f"That is, the token with which “{word}” begins. {promoting}"
    firing = slots.firing_on(slots.word_tokens(word), FOUND)
    lists = [
        SearchList(f"Read by “{word}”", reading, slots.read_by(word, FOUND), "{:.2f}".format),
        SearchList(f"Fire on “{word}” in the indexed text", "With its share of each slot's weight.", firing, percent),
    ]
    if first is not None:
        title = f"Promote {quoted(model.tokenizer.vocabulary[first])}"
        lists.append(SearchList(title, promoting, slots.promoting(first, FOUND), "{:+.1f}×".format))
    return lists


def searched_slot(visit: Visit) -> int | None:
    """The slot that the search box names, or else the best for its word. None if nothing has been searched for."""
    typed = address.short_text("word", "")
    if number := SLOT_NUMBER.fullmatch(typed):
        try:
            return address.checked_number("slot", number[1], visit.config.slots)
        except UserError as error:
            address.complain(str(error), "word")
            return None
    if not (word := _bare(typed)):
        return None
    return remembered(_found_for, visit.model, visit.layer, word)[0].found[0].slot


def _times(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2f}×"


def _table(visit: Visit, slot: int) -> None:
    if (index := visit.slots.index) is None:
        show("table", note(NO_INDEX))
        return
    columns = {
        "usage": (index.slot_weights / index.slot_weights.mean(), _times),
        "reads": (index.reads, "{:,}".format),
        "peak": (index.weights[:, 0].float(), "{:.2f}".format),
        "purity": (index.fire_shares[:, 0].float(), "{:.0%}".format),
    }
    keys = {name: values for name, (values, _) in columns.items()} | {"slot": torch.arange(visit.config.slots)}
    sort, falling = address.option("sort", keys), address.option("order", ["down", "up"]) == "down"
    filled = visit.slots.filled  # of a fact memory, the table leaves out the empty slots
    first = address.number("rows", len(filled), 0)
    slots = filled[keys[sort][filled].argsort(descending=falling, stable=True)[first : first + TABLE_ROWS]].tolist()

    def header(name: str) -> str:
        if name != sort:
            return link(name, sort=name, order="down", rows=None)
        return link(f"{name} ↓", order="up", rows=None) if falling else link(f"{name} ↑", order="down", rows=None)

    rows = [
        [link(str(n), slot=n), escape(str(label)), *(write(values[n].item()) for values, write in columns.values())]
        for n, label in zip(slots, visit.slots.labels(slots), strict=True)
    ]
    turns = [("‹ Previous", -TABLE_ROWS), ("Next ›", TABLE_ROWS)]
    show(
        "table",
        links(*(turn(label, "rows", first, by, len(filled) - 1) for label, by in turns)),
        table([header("slot"), visit.label_form, *map(header, columns)], rows, "ranking"),
        note(
            "Usage: its weight against an even share. Peak: its strongest read. Purity: the share from its top token."
        ),
    )


FINDERS = {
    "map": ("Map", _map),
    "search": ("Search", _search),
    "table": ("Table", _table),
    "behaviour": ("Study a behaviour", behaviour.draw),
}
