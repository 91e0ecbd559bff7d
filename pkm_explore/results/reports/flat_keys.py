"""Product keys beside flat keys."""

from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure

from pkm_explore.results.panels import UNEXPLAINED, legend_above, lines, logarithmic, percent
from pkm_explore.results.stored import FindRuns, Named, Result, by_value, mean
from pkm_explore.results.tables import ERROR, RATE, USE, WEIGHTS, at_each, grid, rows
from pkm_explore.views.canvas import BLUE, GREY


def keys(runs: list[Result]) -> Named:
    return by_value(runs, "flat_keys", {False: "product keys", True: "flat keys"})


def tables(runs: FindRuns) -> Iterator[str]:
    named = at_each("sub_keys", "{}² slots", runs(), keys)
    yield rows("", named, ERROR | USE | WEIGHTS | RATE)
    timed = keys(runs("timing"))
    yield grid("microseconds a token", timed, "sub_keys", "{}² slots", ("microseconds_a_token", ",.1f"))


def plot(figure: Figure, runs: FindRuns) -> None:
    error, kl, time = figure.subplots(1, 3)
    draw = partial(lines, colours=(BLUE, GREY))
    draw(error, UNEXPLAINED, keys(runs()), "sub_keys", "error")
    draw(kl, "KL from even use", keys(runs()), "sub_keys", "kl")
    draw(time, "Microseconds a token", keys(runs("timing")), "sub_keys", "microseconds_a_token")
    percent(error)
    logarithmic(time)
    legend_above(figure)


def quoted(runs: FindRuns) -> dict[str, float]:
    product, flat = (mean(group, "error") for group in keys(runs(sub_keys=64)).values())
    return {"gap": 100 * (product - flat)}
