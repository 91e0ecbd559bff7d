"""What is around every page: the top bar, the choice of model, and messages."""

from concurrent.futures import wait
from functools import partial
from types import ModuleType

import streamlit as st

from pkm_explore.api import Model
from pkm_explore.errors import UserError
from pkm_explore.views.picture import escape, link, note

from . import address
from .catalog import CATALOG
from .pages import edit, lookup, model, slots, tokens
from .parts import alert, show, switch
from .visit import Visit

PAGES = {
    "": ("Tokens", tokens),
    "lookup": ("Lookup", lookup),
    "slots": ("Slots", slots),
    "edit": ("Edit", edit),
    "model": ("Model", model),
}
OF_ONE_MODEL = ("layer", "token", "head", "slot", "slots", "region", "frame", "other_token", "example", "rows")
STYLE = """<style>
[data-testid="stMainBlockContainer"] { padding: 8px 32px 48px; max-width: 1500px; }
[data-testid="stHeader"] { background: none; pointer-events: none; height: 48px; min-height: 0; }
[data-testid="stHeader"] * { pointer-events: none; }
[data-testid="stMainMenu"], [data-testid="stMainMenu"] * { pointer-events: auto !important; }
[data-testid="stStatusWidget"] { position: fixed; right: 16px; bottom: 8px; }
[data-testid="stVerticalBlock"] { gap: 6px; }
[data-stale="true"] { transition-delay: 1s; }
textarea { font-size: 16px !important; }
</style>"""


def draw() -> None:
    st.set_page_config(page_icon=None, layout="wide")
    pages = [
        st.Page(partial(_page, path, module), title=f"{title} · pkm-explore", url_path=path or "home", default=not path)
        for path, (title, module) in PAGES.items()
    ]
    pages.append(st.Page(partial(_page, "", tokens), title="Tokens · pkm-explore", url_path="tokens"))
    st.navigation(pages, position="hidden").run()


def _page(path: str, page: ModuleType) -> None:
    st.html(STYLE)
    st.session_state["page"] = path
    asked = st.query_params.get("model", CATALOG.names[0])
    name = st.session_state["model"] = CATALOG.name_of(asked) or CATALOG.names[0]
    if CATALOG.name_of(asked) is None:
        address.complain(f"This server has no model “{asked[:60]}”, so this is {name}.")
    show(
        "top",
        '<div class="top"><b>pkm-explore</b>',
        switch("page", {path: title for path, (title, _) in PAGES.items()}, path),
        switch("model", {name: name for name in CATALOG.names}, name, "Model", "", **dict.fromkeys(OF_ONE_MODEL)),
        "</div>",
    )
    heading_place, messages, notes = st.container(), st.container(), ""
    try:
        visit = Visit(name, _opened(name))
        notes = note(page.sentence(visit), "lead") + _notes(visit, path)
        with heading_place:
            show("notes", notes)
        with st.container(key=f"page-{path}"):
            page.draw(visit)
    except UserError as error:
        address.complain(str(error))
        if name != "tiny" and not notes:
            show("way-out", link("Go on with tiny, which needs no download →", page="", model="tiny", afresh=True))
    if complaints := st.session_state.pop("complaints", None):
        with messages:
            show("messages", *map(alert, dict.fromkeys(complaints)))


def _opened(name: str) -> Model:
    opening, bar = CATALOG.open(name), st.empty()
    while not wait([opening], timeout=0.3).done:
        if progress := CATALOG.downloaded.get(name):
            done, total = (count / 1e6 for count in progress)
            bar.progress(min(done / total, 1.0), f"Downloading the base model, once: {done:,.0f} of {total:,.0f} MB")
        else:
            bar.caption("Opening the model…")
    bar.empty()
    return opening.result()


def _notes(visit: Visit, path: str) -> str:
    notes = []
    if len(visit.original.layers) > 1:
        layers = {layer: str(layer) for layer in visit.original.layers}
        notes.append(
            switch("layer", layers, visit.layer, "Memory in layer", slot=None, slots=None, region=None, head=None)
        )
    if visit.model.notice:
        notes.append(note(visit.model.notice))
    if visit.model.edits and path != "edit":
        edits = escape(f"This model has your edits ({len(visit.model.edits)}). ")
        notes.append(f'<p class="finding">{edits}{link("See or undo them", page="edit", slots="")}</p>')
    opening = 0 if path == "" and visit.typed is None else None
    if visit.examples and (number := address.number("example", len(visit.examples), opening)) is not None:
        notes.append(_tour_stop(visit, number))
    return "".join(notes)


def _tour_stop(visit: Visit, number: int) -> str:
    question, finding, _ = visit.examples[number]
    if number + 1 < len(visit.examples):
        following = visit.examples[number + 1]
        onward = link(f"Next: {following.question} →", **following.choice(number + 1))
    else:
        onward = link("That was the tour. Now try a text of your own →", page="", afresh=True, text="")
    return f'<p class="finding"><b>{escape(question)}</b> {escape(finding)} {onward}</p>'
