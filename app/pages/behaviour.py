"""Study a behaviour: the slots that make the model prefer one answer over many prompts, and a check of them."""

from pkm_explore.analysis.behaviour import Behaviour, HeldOutCheck, study
from pkm_explore.api import Model
from pkm_explore.errors import UserError
from pkm_explore.views.canvas import BLUE
from pkm_explore.views.charts import Bar, bar_chart
from pkm_explore.views.picture import heading, link, note, side_by_side
from pkm_explore.views.slots import slot_list
from pkm_explore.wording import counted

from .. import address
from ..forms import box, button, form
from ..parts import show
from ..questions import opening_fact, wordings
from ..sharing import remembered
from ..visit import Visit

MOST_PROMPTS, MOST_CHARACTERS, CHOSEN = 16, 200, 6
STEPS, DRAWS = 6, 10  # half as many as the library takes, since someone is waiting
COMPARISONS = {
    "prompts": "A lion is larger\nThe town was much larger\nThe cost was greater\nIts wings are longer\n"
    "The wall is higher\nThe price was far higher",
    "next": "than",
    "versus": "and",
}


def draw(visit: Visit, slot: int) -> None:
    typed = {name: address.short_text(name, default) for name, default in _example(visit).items()}
    answers = side_by_side(
        box("next", "The answer", typed["next"], most=MOST_CHARACTERS),
        box("versus", "A rival answer (optional)", typed["versus"], most=MOST_CHARACTERS),
    )
    show("behaviour-boxes", form(box("prompts", "Prompts, one a line", typed["prompts"], 4), answers, button("Study")))
    prompts = tuple(dict.fromkeys(line.strip() for line in typed["prompts"].splitlines() if line.strip()))
    answer, rival = typed["next"].rstrip(), typed["versus"].rstrip()
    try:
        if not (2 <= len(prompts) <= MOST_PROMPTS and answer):
            raise UserError(f"Give 2 to {MOST_PROMPTS} different prompts, and an answer.")
        found, check = remembered(_studied, visit.model, visit.layer, prompts, answer, rival, keep=1, is_long=True)
    except UserError as error:
        show("behaviour", note(str(error), "finding"))
        return
    measure = f"the lead of “{answer}” over “{rival}”" if rival else f"the log-probability of “{answer}”"
    best = visit.slots.labelled((number, nats) for number, nats in found.slots[:CHOSEN] if nats > 0)
    show(
        "behaviour",
        heading(f"Slots that add most to {measure}", "In nats, as a mean over the prompts."),
        slot_list("Slots that add most", best, "{:+.2f}".format, compact=True, selected=[slot]).html,
        _checked(check, measure) if check.slots else "",
    )


def _example(visit: Visit) -> dict[str, str]:
    if not visit.has_facts or (fact := opening_fact(visit.name, visit.original)) is None:
        return COMPARISONS
    return {"prompts": "\n".join(wordings(visit.original, fact, 6)), "next": fact.answer.strip(), "versus": ""}


def _studied(
    model: Model, layer: int, prompts: tuple[str, ...], answer: str, rival: str
) -> tuple[Behaviour, HeldOutCheck]:
    found = study(model.core, layer, list(prompts), [answer] * len(prompts), [rival or None] * len(prompts), STEPS)
    return found, found.check(CHOSEN, DRAWS)


def _checked(check: HeldOutCheck, measure: str) -> str:
    count = counted(len(check.slots), "slot")
    about = (
        f"We chose {count} on half of the prompts, and silenced them on the other {len(check.held_out)}. The bars show "
        f"how far {measure} falls there. The control silences as many random slots that those prompts read."
    )
    falls = {
        "the chosen slots": check.after,
        f"random slots, mean of {DRAWS} draws": check.control,
        "random slots, the largest fall": min(check.controls),
    }
    bars = [Bar(name, [round(check.before - nats, 2) or 0.0]) for name, nats in falls.items()]  # never -0.00
    chart = bar_chart("Fall on the held-out prompts", bars, {"fall": BLUE}, "{:.2f} nats".format, 420, room=80)
    silencing = link("Silence the chosen slots on Edit", page="edit", slots=", ".join(map(str, check.slots)))
    return heading("Does it hold on other prompts?", about) + chart.html + silencing
