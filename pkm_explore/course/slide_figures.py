"""Every figure and number that a slide can name, computed from the shipped `tiny` model and the stored runs."""

from collections.abc import Callable, Mapping
from functools import cache

import torch

from pkm_explore.analysis.reading.token_report import report_token
from pkm_explore.analysis.slot_usage import Usage, weight_by_slot
from pkm_explore.api import Model, load
from pkm_explore.course import slide_diagrams as diagrams
from pkm_explore.course.figures import fact_places, later_layers
from pkm_explore.memory import ProductKeyMemory
from pkm_explore.memory.search import pairs_that_can_win
from pkm_explore.views.canvas import BLUE, GREY, ORANGE
from pkm_explore.views.charts import Bar, bar_chart, percent, prediction_chart
from pkm_explore.views.grids import read_grid, usage_grid
from pkm_explore.views.lean import lean_picture
from pkm_explore.views.lookup import lookup_pictures
from pkm_explore.views.picture import Picture
from pkm_explore.views.slot_map import slot_map
from pkm_explore.views.slots import context_list, slot_list
from pkm_explore.views.tokens import token_strip

Exhibits = dict[str, Picture | str]

VOYAGE, UNITED = "She sailed from the United States to New Zealand in 1893.", 6
LION, LARGER = "A lion is larger than a cat, but smaller than a horse.", 4
TWICE = "In the United States and the United Kingdom"  # a bigram occurs twice
BY_HAND = torch.tensor([1, 6, 0, 4]), torch.tensor([2, 0, 5, 1])
LOOKUP_STEPS = ("query", "halves", "scores", "best", "pairs", "winners", "softmax", "sum")


@cache
@torch.no_grad()
def exhibits() -> Mapping[str, Picture | str]:
    """A string is a number, written out."""
    model = load("tiny", "cpu")
    return _diagrams() | _one_token(model) | _one_lookup(model) | _usage(model) | _edits(model) | _later_work(model)


def _diagrams() -> Exhibits:
    pairs = len(pairs_that_can_win(32, 32, torch.device("cpu"))[0])
    return {
        "key_value_block": diagrams.key_value_block(),
        "product_grid": diagrams.product_grid(),
        "grid_to_solve": diagrams.sum_grid(*BY_HAND, k=2, solved=False),
        "grid_solved": diagrams.sum_grid(*BY_HAND, k=2, solved=True),
        "staircase": diagrams.staircase(32),
        "staircase_pairs": str(pairs),
        "top_k_jump": diagrams.top_k_jump(),
        "long_input": diagrams.long_input(),
        "lean_kinds": Picture("Five kinds of attention", "", lean_picture(128, 4, 64)),
    }


def _later_work(model: Model) -> Exhibits:
    """For lessons 10 and 11. The route is a sketch, because atlas would need a download."""
    text, tokens = model.tokenizer.split(TWICE), ["The", "capital", "of", "Kenya", "is"]
    return {
        "fact_route": fact_places.draw_route(tokens, [0, 0, 0, 1, 0], "Nairobi", memory_layer=2, numbers=False),
        "facts_lost": _forgetting("Old facts that were lost", 0, percent),
        "prose_damage": _forgetting("Rise in the loss on prose", 1, "{:z.2f}".format),
        "family": later_layers.family(),
        "two_grids": later_layers.two_grids(),
        "hashing": later_layers.hashing(text.pieces, text.ids, len(model.tokenizer), [1019, 1021]),
    }


def _forgetting(title: str, cost: int, written: Callable[[float], str]) -> Picture:
    runs = fact_places.stored_forgetting()
    methods = [name for name, replay in runs if replay and (name, False) in runs]
    bars = [Bar(name, [runs[name, replay][cost] for replay in (False, True)]) for name in methods]
    return bar_chart(title, bars, {"plain training": GREY, "with replay": BLUE}, written, 340)


def _one_token(model: Model) -> Exhibits:
    trace, slots, config = model.trace(VOYAGE), model.slots(), model.config()
    report = report_token(slots, trace.ids, trace, UNITED)
    slot = report.found[0].slot
    about, weights = model.slot(slot), trace.weight_on(slot).tolist()
    return {
        "slot_count": f"{config.slots:,}",
        "reads": str(config.heads * config.k),
        "united_slot": str(slot),
        "united_share": percent(dict(about.fires_on)[trace.tokens[UNITED]]),
        "united_strip": token_strip(trace.tokens, weights, f"weight on slot {slot}", colour=ORANGE, name=None),
        "united_slots": slot_list("Strongest slots", report.found[:3]),
        "united_prediction": prediction_chart(report.predictions[:3], width=300),
        "united_grid": read_grid(report.slots, report.weights, config.sub_keys, side=280),
        "united_contexts": context_list(about.strongest[:4]),
        "united_weak_contexts": context_list(about.weaker[1:5]),
        "slot_map": slot_map(slots),
    }


def _one_lookup(model: Model) -> Exhibits:
    head = int(model.trace(LION).weights[LARGER, :, 0].argmax())
    steps = model.lookup(LION, LARGER, head)
    pictures = lookup_pictures(steps, model.slots().labels(steps.slots.tolist()))
    row, column = divmod(int(steps.slots[0]), model.config().sub_keys)
    return {f"lookup_{name}": step.picture for name, step in zip(LOOKUP_STEPS, pictures, strict=True)} | {
        "lookup_slot": str(int(steps.slots[0])),
        "lookup_row": str(row),
        "lookup_column": str(column),
        "lookup_additions": str(int(steps.scored.sum())),
        "lookup_operations": f"{steps.operations:,}",
        "flat_operations": f"{steps.flat_operations:,}",
        "lookup_saving": f"{steps.flat_operations / steps.operations:.0f}",
    }


def _usage(model: Model) -> Exhibits:
    """What one untrained head reads, under each normalisation, when it is given `tiny`'s real hidden states."""
    config, (layer,) = model.config(), model.layers
    states = model.memory_inputs(model.indexes[layer].text[:40_000].replace("\0", "\n"))
    found: Exhibits = {"usage_tokens": f"{len(states):,}"}
    for norm in ("none", "batch", "sphering"):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # the same keys each time
            memory = ProductKeyMemory(config.dim, 64, 1, config.k, config.key_dim, query_norm=norm)
            for _ in range(60):  # lets the moving statistics settle
                memory.queries(states[torch.randint(len(states), (512,))])
        totals = torch.zeros(memory.config.slots)
        for part in states.split(1024):  # small enough not to be worth compiling a kernel for
            scores, slots = memory.eval().search(memory.queries(part))
            totals += weight_by_slot(slots, scores.softmax(-1), len(totals))
        usage = Usage.of(totals)
        found[f"usage_grid_{norm}"] = usage_grid(totals, side=310)
        found[f"usage_{norm}"] = f"{usage.usage:.0%} used, KL {usage.kl:.1f}"
    return found


def _edits(model: Model) -> Exhibits:
    trace = model.trace(LION)
    silenced = model.silence([trace.strongest(LARGER)[0][0]])
    changes = model.contrast(silenced, "".join(trace.tokens[: LARGER + 1]), 4)

    prompts = [
        "She sailed to the United",
        "He was President of the United",
        "He lived in the United",
        "She sailed to New",
    ]
    with torch.enable_grad():
        taught = model.teach(prompts[0], " Nations")
    bars = [
        Bar(prompt, [dict(each.predict(prompt, top=10**6))[" Nations"] for each in (model, taught)])
        for prompt in prompts
    ]
    return {
        "silenced": prediction_chart(changes, ("as trained", "one slot silenced"), 290),
        "than_before": percent(changes[0].probability),
        "than_after": percent(changes[0].baseline),
        "taught": bar_chart("Probability of “Nations”", bars, {"before": GREY, "after": BLUE}, percent, 600),
    }
