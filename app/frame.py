"""What is around every page: the top bar, the choice of model, and messages."""

from concurrent.futures import wait

import streamlit as st

from pkm_explore.api import Model
from pkm_explore.errors import UserError
from pkm_explore.views.parts import alert, switch
from pkm_explore.views.picture import link, note
from pkm_explore.wording import counted

from . import address, edits, text_box
from .catalog import CATALOG, FIRST_MODEL
from .forms import button, form
from .jobs import StillWorkingError
from .mailbox import answer_requests
from .pages import edit, edit_scaling, edit_teaching, facts, lookup, model, slot_facts, slots, tokens
from .parts import show
from .tour import tour_line
from .visit import Visit
from .visitor import StillInBrowserError, Visitor

PAGES = {
    "": ("Tokens", tokens),
    "facts": ("Facts", facts),
    "lookup": ("Lookup", lookup),
    "slots": ("Slots", slots),
    "edit": ("Edit", edit),
    "model": ("Model", model),
}
ACTIONS = text_box.ACTIONS | slot_facts.ACTIONS
ACTIONS |= edits.actions_for(edit_scaling.EDITS | edit_teaching.EDITS | facts.EDITS)
STYLE = """<style>
[data-testid="stMainBlockContainer"] { padding: 8px 32px 48px; max-width: 1500px; }
[data-testid="stHeader"] { background: none; pointer-events: none; height: 48px; min-height: 0; }
[data-testid="stHeader"] * { pointer-events: none; }
[data-testid="stMainMenu"], [data-testid="stMainMenu"] * { pointer-events: auto !important; }
[data-testid="stStatusWidget"] { position: fixed; right: 16px; bottom: 8px; }
[data-testid="stStatusWidget"] button { display: none; }  /* Stop would end no work. Slow work has Cancel. */
[data-testid="stVerticalBlock"] { gap: 6px; }
[data-stale="true"] { transition-delay: 1s; }
[data-testid="stLayoutWrapper"]:not(:has([data-testid="stElementContainer"])) { display: none; }
.st-key-text { z-index: 10; }
.st-key-chosen-slot { position: sticky; bottom: 0; z-index: 5; }
.st-key-progress {
  position: fixed; left: 20vw; bottom: 24px; width: 60vw; z-index: 20; padding: 12px 16px;
  border: 1px solid #2b8acb; border-radius: 8px; background: #2b8acb22; backdrop-filter: blur(24px);
}
[data-testid="stMarkdown"] table { display: block; overflow-x: auto; word-break: normal; overflow-wrap: normal; }
@media (max-width: 700px) {  /* a phone has no margin for the menu, which would cover the text */
  [data-testid="stMainBlockContainer"] { padding-inline: 12px; }
  [data-testid="stMainMenu"] { display: none; }
}
</style>"""


def draw() -> None:
    """One run of the app: answer the browser's requests, and draw the page that the address names."""
    st.set_page_config(page_icon=None, layout="wide")
    path = _path()
    asked = st.query_params.get("model", CATALOG.names[0])
    name = CATALOG.name_of(asked) or CATALOG.names[0]
    complaints = st.session_state["complaints"] = {}
    st.session_state["drawn_for"] = {"model": name, "page": path, "address": st.query_params.to_dict()}
    if CATALOG.name_of(asked) is None:
        address.complain(f"This server has no model “{asked[:60]}”, so this is {name}.", "model")
    st.html(STYLE)
    show(
        "top",
        '<div class="top"><b>pkm-explore</b>',
        _page_links(path),
        switch("model", {name: name for name in CATALOG.names}, name, "Model"),
        "</div>",
    )
    # These are filled out of order, but keep their places, so that the browser keeps what it has drawn in them.
    notes, mailbox, messages, body = (st.container() for _ in range(4))
    visitor, visit, wanted, waiting = st.session_state.setdefault("visitor", Visitor()), None, None, None
    try:
        with messages:
            waiting = _answer(visitor)
            original = _opened(name)
        visit = Visit(name, original, visitor)
    except StillInBrowserError as missing:
        wanted = missing.key
    except UserError as error:
        address.complain(str(error))
        if name != FIRST_MODEL:
            with body:
                show("way-out", link(f"Go on with {FIRST_MODEL}, which needs no download →", model=FIRST_MODEL))
    with mailbox:
        show(
            "mailbox",
            on_outbox_change=lambda: None,
            replies=visitor.replies,
            wanted=wanted,
            megabytes=st.get_option("server.maxUploadSize"),
        )
    if visit is not None:
        page = PAGES[path][1]
        with notes:
            lead = note(page.sentence(visit), "lead")
            show("notes", lead, _notes(visit, path), tour_line(visit, path), at=visit.linked_character)
        with body:
            try:
                page.draw(visit)
            except UserError as error:
                address.complain(str(error))
    if complaints:
        with messages:
            show("messages", *map(alert, complaints), rejected=list(complaints.values()))
    if waiting is not None and wanted is None:
        _wait_behind_a_bar(waiting)


def _page_links(current: str) -> str:
    anchors = (link(title, "current" if path == current else "", page=path) for path, (title, _) in PAGES.items())
    return f"<nav>{''.join(anchors)}</nav>"


def _answer(visitor: Visitor) -> StillWorkingError | None:
    """Answer the requests, as far as one that has to wait."""
    try:
        answer_requests(visitor, ACTIONS)
    except StillWorkingError as waiting:
        return waiting
    return None


def _wait_behind_a_bar(waiting: StillWorkingError) -> None:
    """The page has been drawn by now, and stays in use: each step of the bar lets Streamlit go on to a newer click."""
    with st.container(key="progress"):
        bar = st.empty()
        show("cancel", form(button("Cancel", "cancel", cancelled=waiting.ticket)))
    while not wait([waiting.job.outcome], timeout=0.2).done:
        bar.progress(waiting.job.share, waiting.job.status)
    st.rerun()


def _path() -> str:
    """Streamlit's pages serve only to name the paths. Were they to draw, each would get a mailbox of its own."""
    titles = {path: title for path, (title, _) in PAGES.items()} | {"tokens": "Tokens"}
    pages = [
        st.Page(lambda: None, title=f"{title} · pkm-explore", url_path=path or "home", default=not path)
        for path, title in titles.items()
    ]
    path = st.navigation(pages, position="hidden").url_path
    return path if path in PAGES else ""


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
    if len(visit.original.layers) > 1 and path:  # Tokens has a drawing for this
        layers = {layer: str(layer) for layer in visit.original.layers}
        notes.append(switch("layer", layers, visit.layer, "Memory in layer"))
    if visit.model.notice:
        notes.append(note(visit.model.notice))
    edits = counted(len(visit.history.latest.steps), "edit")
    if visit.model is not visit.history.model:
        aside = f"This step of the tour shows the model without your {edits}."
        notes.append(f'<p class="note">{aside} {link("Show the edited model", unedited=None)}</p>')
    elif visit.history.edits and path not in ("edit", "facts"):
        made = f"You have made {edits} to this model."
        notes.append(f'<p class="finding">{made} {link("See or undo them", page="edit", slots="")}</p>')
    return "".join(notes)
