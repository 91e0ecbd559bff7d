"""Lookup: how one head finds its slots for one token."""

from pkm_explore.memory import LookupSteps
from pkm_explore.views.lookup import lookup_pictures, operations_chart
from pkm_explore.views.picture import escape, heading, note, side_by_side, turn
from pkm_explore.views.token_view import LISTED, quoted

from .. import address
from ..parts import alert, film, links, show, switch
from ..text_box import strip, text_box
from ..visit import Reading, Visit, remembered


def _steps(reading: Reading, token: int, head: int) -> LookupSteps:
    return reading.model.lookup(reading.tokens, token, head, reading.layer)


def sentence(visit: Visit) -> str:
    return f"How a head finds its best {visit.config.k} of {visit.config.slots:,} slots without scoring them all."


def draw(visit: Visit) -> None:
    config = visit.config
    if not visit.total:
        text_box(visit)
    if not strip(visit):
        return
    place = visit.token - visit.trace.start
    weights_on_first = (visit.trace.weights[place] * (visit.trace.slots[place] == visit.read[0])).sum(1)
    head = address.number("head", config.heads, int(weights_on_first.argmax()))
    steps = remembered(_steps, visit.reading, visit.token, head)
    pictures = lookup_pictures(steps, visit.slots.labels(steps.slots.tolist()))
    number = address.number("step", len(pictures), 0)
    step = pictures[number]
    turns = links(
        *(turn(label, "step", number, by, len(pictures) - 1) for label, by in (("‹ Back", -1), ("Next ›", 1)))
    )
    show(
        "lookup",
        film("step", [(f"{n + 1}. {step.name}", step.picture.svg) for n, step in enumerate(pictures)], number),
        side_by_side(
            f'<div class="step">{turns}<p><b>{number + 1}. {step.name}.</b> {escape(step.explanation)}</p></div>'
            + step.picture.html,
            switch("head", {n: str(n) for n in range(config.heads)}, head, f"{quoted(visit.piece)}, head")
            + note(_listed_slots(visit, steps))
            + _cost(steps, config.slots),
            widths="minmax(0, 1fr) 340px",
        ),
    )


def _listed_slots(visit: Visit, steps: LookupSteps) -> str:
    found = [str(slot) for slot in visit.read[:LISTED] if slot in steps.slots]
    return f"Of the slots listed on Tokens, this head found {', '.join(found) or 'none'}."


def _cost(steps: LookupSteps, slots: int) -> str:
    if set(steps.slots.tolist()) == set(steps.brute_force_slots.tolist()):
        verdict = note(f"✓ Yes. Brute force has just scored all {slots:,} slots and found the same ones.", "")
    elif steps.agrees_with_brute_force:
        verdict = note(f"✓ Yes. Brute force over all {slots:,} slots found the same scores; some slots tie.", "")
    else:
        verdict = alert(f"Scoring all {slots:,} slots found better ones: {steps.brute_force_slots.tolist()}.")
    ratio = steps.flat_operations / steps.operations
    cost = heading(f"{ratio:,.0f} times fewer operations") + operations_chart(steps).html
    counted = note(
        "Multiply-adds and additions. A flat search scores a whole key for every slot. Sorting is not counted."
    )
    return cost + counted + heading("Is it exact?") + verdict
