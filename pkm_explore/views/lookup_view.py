"""The Lookup page: the steps of one lookup as a film, one of them enlarged, and what the search cost."""

from pkm_explore.analysis.reading.trace import Trace
from pkm_explore.memory import LookupSteps
from pkm_explore.views.lookup import Step, operations_chart
from pkm_explore.views.parts import alert, film, links, switch
from pkm_explore.views.picture import escape, heading, note, side_by_side, turn
from pkm_explore.views.token_view import quoted


def finding_head(trace: Trace, token: int, slot: int) -> int:
    """The head through which a token reads a slot most."""
    place = token - trace.start
    return int((trace.weights[place] * (trace.slots[place] == slot)).sum(1).argmax())


def head_switch(token: str, head: int, heads: int) -> str:
    return switch("head", {number: str(number) for number in range(heads)}, head, f"{quoted(token)}, head")


def lookup_panel(steps: LookupSteps, pictures: list[Step], number: int, beside: str) -> str:
    """Step `number` of `pictures`. `beside` is HTML that goes above the cost."""
    step = pictures[number]
    turns = (turn(label, "step", number, by, len(pictures) - 1) for label, by in (("‹ Back", -1), ("Next ›", 1)))
    frames = [(f"{place}. {each.name}", each.picture.svg) for place, each in enumerate(pictures, 1)]
    explanation = f"<p><b>{number + 1}. {step.name}.</b> {escape(step.explanation)}</p>"
    return film("step", frames, number) + side_by_side(
        f'<div class="step">{links(*turns)}{explanation}</div>{step.picture.html}',
        beside + _cost(steps),
        widths="minmax(0, 1fr) 340px",
    )


def _cost(steps: LookupSteps) -> str:
    slots = steps.sub_key_scores.shape[1] ** 2
    if set(steps.slots.tolist()) == set(steps.brute_force_slots.tolist()):
        verdict = note(f"✓ Yes. Brute force scored all {slots:,} slots and found the same ones.", "")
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
