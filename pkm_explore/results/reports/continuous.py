"""Hard top-k beside continuous top-k."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from pkm_explore.results.panels import UNEXPLAINED, legend_above, lines, percent
from pkm_explore.results.stored import FindRuns, Named, Result, by_value, grouped, mean
from pkm_explore.results.tables import ERROR, RATE, USE, at_each, rows


def top_ks(runs: list[Result]) -> Named:
    return by_value(runs, "continuous", {False: "hard", True: "continuous"})


def tables(runs: FindRuns) -> Iterator[str]:
    named = at_each("k", "k = {}", runs(), top_ks)
    yield rows("", named, {"jump": ("jump", ".1%")} | ERROR | USE | RATE)


def plot(figure: Figure, runs: FindRuns) -> None:
    jump, error = figure.subplots(1, 2)
    lines(jump, "Jump, as a share of the output", top_ks(runs()), "k", "jump")
    lines(error, UNEXPLAINED, top_ks(runs()), "k", "error")
    percent(jump)
    percent(error)
    legend_above(figure)


def quoted(runs: FindRuns) -> dict[str, float]:
    return {f"jump_{k}": mean(group, "jump") for (k,), group in grouped(runs(continuous=False), "k").items()}
