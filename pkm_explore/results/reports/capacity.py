"""Facts learned by a memory and by its rivals."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from pkm_explore.results.panels import legend_above, lines, logarithmic
from pkm_explore.results.stored import FindRuns, Named, Result, grouped, mean
from pkm_explore.results.tables import grid
from pkm_explore.views.canvas import BLUE, GREEN, ORANGE


def blocks(runs: list[Result]) -> Named:
    found = sorted(grouped(runs, "kind", "equal").items(), reverse=True)
    return {f"{kind}, equal {equal}" if equal else kind: group for (kind, equal), group in found}


def tables(runs: FindRuns) -> Iterator[str]:
    named = blocks(runs())
    yield grid("facts learned", named, "sub_keys", "{}² slots", ("learned", ",.0f"))
    costly = {name: group for name, group in named.items() if "operations" not in name}
    yield grid("multiplications for one input", costly, "sub_keys", "{}² slots", ("operations", ",.0f"))


def plot(figure: Figure, runs: FindRuns) -> None:
    named, colours = blocks(runs()), (BLUE, ORANGE, ORANGE, GREEN, GREEN)
    by_slots, by_operations = figure.subplots(1, 2, sharey=True)
    draw = partial(lines, named=named, setting="sub_keys", figure="learned", colours=colours, dashed="operations")
    draw(by_slots, f"Facts learned, of {runs()[0]['facts']:,}")
    draw(by_operations, "The same runs, by what they cost", x="operations")
    by_slots.set(xlabel="slots of the memory that is matched", ylim=(0, None))
    by_operations.set(xlabel="multiplications for one input")
    logarithmic(by_operations, "x")
    legend_above(figure, 3)


def quoted(runs: FindRuns) -> dict[str, float]:
    def share(**settings: Any) -> float:
        found = runs(**settings)
        return mean(found, "learned") / mean(found, "facts")

    return {
        "small": share(kind="memory", sub_keys=16),
        "large": share(kind="memory", sub_keys=128),
        "experts": share(kind="experts", equal="operations", sub_keys=128),
        "block": share(kind="feed-forward", equal="operations", sub_keys=128),
    }
