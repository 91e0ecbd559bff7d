"""Tokens: type a text, click a token, see what it read."""

from pkm_explore.models.folder import SHIPPED, base_of
from pkm_explore.views.picture import link
from pkm_explore.views.token_view import token_panel

from ..parts import links, show, tab_bar
from ..text_box import strip, text_box
from ..visit import Visit
from .token_tabs import TABS

DISTILGPT2_MEGABYTES = 356


def sentence(visit: Visit) -> str:
    reads = visit.config.heads * visit.config.k
    return f"Each token reads {reads} of {visit.config.slots:,} slots: learned vectors in a memory. Click a token."


def draw(visit: Visit) -> None:
    text_box(visit)
    if visit.examples:
        questions = (
            link(example.question, **example.choice(number)) for number, example in enumerate(visit.examples[:3])
        )
        show("examples", links("<small>Examples</small>", *questions))
    if not strip(visit, visit.slot):
        return
    slot = visit.read[0] if visit.slot is None else visit.slot
    other = "strongest" if visit.distinctive else "distinctive"
    reorder = (
        link("show strongest" if visit.distinctive else "show distinctive", rank=other) if visit.slots.index else ""
    )
    show(
        "panel",
        token_panel(visit.report, None if visit.slot is None else visit.slots.report(slot), reorder),
        links(
            link("How were these found?", "button", page="lookup", token=visit.token),
            link(f"Silence slot {slot}", "button", page="edit", token=visit.token, slots=slot),
            _invitation() if visit.name == "tiny" else "",
        ),
    )
    tab_bar("tabs", TABS)(visit)


def _invitation() -> str:
    base = base_of(SHIPPED["distilgpt2"])
    cost = f" (a download of {DISTILGPT2_MEGABYTES} MB, once)" if base and not base.folder() else ""
    onward = link(f"switch to distilgpt2{cost}", model="distilgpt2", token=None, slot=None, example=None)
    return f"<span>A model this small mostly spells. For slots with more meaning, {onward}.</span>"
