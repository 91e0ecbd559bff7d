"""Lookup: how one head finds its slots for one token."""

from pkm_explore.memory import LookupSteps
from pkm_explore.views.lookup import Step, lookup_pictures
from pkm_explore.views.lookup_view import finding_head, head_switch, lookup_panel
from pkm_explore.views.picture import note
from pkm_explore.views.token_view import LISTED

from .. import address
from ..parts import show
from ..reading import Reading
from ..sharing import remembered
from ..text_box import strip, text_box
from ..visit import Visit


def _steps(reading: Reading, token: int, head: int) -> tuple[LookupSteps, list[Step]]:
    steps = reading.model.lookup(reading.tokens, token, head, reading.layer)
    return steps, lookup_pictures(steps, reading.model.slots(reading.layer).labels(steps.slots.tolist()))


def sentence(visit: Visit) -> str:
    return f"How a head finds its best {visit.config.k} of {visit.config.slots:,} slots without scoring them all."


def draw(visit: Visit) -> None:
    config = visit.config
    if not visit.total:
        text_box(visit)
    if not strip(visit):
        return
    head = address.number("head", config.heads, finding_head(visit.trace, visit.token, visit.read[0]))
    steps, pictures = remembered(_steps, visit.reading, visit.token, head, keep=1)
    number = address.number("step", len(pictures), 0)
    beside = head_switch(visit.piece, head, config.heads)
    if any(step.name == "Winners" for step in pictures[: number + 1]):  # earlier, it would give the search away
        beside += note(_listed_slots(visit, steps))
    show("lookup", lookup_panel(steps, pictures, number, beside))


def _listed_slots(visit: Visit, steps: LookupSteps) -> str:
    found = [str(slot) for slot in visit.read[:LISTED] if slot in steps.slots]
    return f"Of the slots listed on Tokens, this head found {', '.join(found) or 'none'}."
