"""On Slots, the facts that rest on a slot of a memory that was trained on facts."""

from pkm_explore.analysis.facts.slot_facts import (
    MOST_TRIED,
    FactReads,
    RestingFact,
    fact_reads,
    readers_of,
    resting_on,
    seldom_read,
)
from pkm_explore.api import Model
from pkm_explore.views.charts import percent
from pkm_explore.views.picture import escape, heading, link, note
from pkm_explore.wording import counted

from ..forms import button, form
from ..jobs import Progress, SlowWork
from ..mailbox import Action, Request
from ..parts import table
from ..sharing import remembered
from ..visit import Visit

LISTED = 6
_reads: dict[tuple[Model, int], FactReads] = {}  # by shared model and layer, for all visitors


def resting_facts(visit: Visit, slot: int) -> str:
    if visit.slots.holds_facts or not visit.has_facts or visit.slots.index is None:
        return ""
    title = heading("The facts that rest on it")
    if not seldom_read(visit.slots.index)[slot]:
        return title + note("More than one token in 1,000 reads this slot, so it belongs to no few facts.")
    if (visit.original, visit.layer) not in _reads:
        count = counted(len(visit.original.core.knowledge.firsts), "fact")
        return title + form(button(f"Find them: run all {count} once", "read_facts"))
    readers, rows = remembered(_resting, visit.original, visit.model, visit.layer, slot)
    tried = f", of which the {MOST_TRIED} strongest were tried" if readers > MOST_TRIED else ""
    about = note(
        f"It is read by {counted(readers, 'fact')}{tried}. Silencing it weakens {len(rows)}. "
        "A fact is spread over several slots, so it can survive the loss of any one."
    )
    cells = [
        [link(fact.prompt, page="facts", ask=fact.prompt) + f"<b>{escape(fact.answer)}</b>", *map(percent, figures)]
        for fact, *figures in rows[:LISTED]
    ]
    return title + about + (table(["", "Now", "Silenced"], cells) if cells else "")


def _resting(original: Model, model: Model, layer: int, slot: int) -> tuple[int, list[RestingFact]]:
    readers, facts = readers_of(_reads[original, layer], slot), original.core.knowledge.firsts
    current = (model.core.knowledge.find(facts[place].prompt) for place in readers[:MOST_TRIED])
    return len(readers), resting_on(model.core, layer, slot, list(filter(None, current)))


def _read_facts(request: Request) -> None:
    model = request.history.original
    layer = request.fields.layer(model)

    def read(progress: Progress) -> None:
        if (model, layer) not in _reads:  # another visitor may have been ahead in the queue
            _reads[model, layer] = fact_reads(model.core, layer, model.indexes[layer], progress)

    request.slowly(SlowWork("Running every fact", read))


ACTIONS: dict[str, Action] = {"read_facts": _read_facts}
