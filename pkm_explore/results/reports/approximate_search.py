"""Recall in one shared index, and in an index for each head."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from pkm_explore.results.panels import legend_above, lines, logarithmic, percent
from pkm_explore.results.stored import FindRuns, Named, Result, grouped, mean, unrolled
from pkm_explore.results.tables import grid


def indexes(runs: list[Result]) -> Named:
    return {f"{index}, width {width}": group for (width, index), group in grouped(runs, "width", "index").items()}


def tables(runs: FindRuns) -> Iterator[str]:
    named = indexes(unrolled(runs(), "lists_probed", "recall", "vectors_compared"))
    yield grid("recall, by lists probed", named, "lists_probed", "{}", ("recall", ".0%"))
    yield grid("vectors compared", named, "lists_probed", "{}", ("vectors_compared", ",.0f"))


def plot(figure: Figure, runs: FindRuns) -> None:
    points = unrolled(runs(), "lists_probed", "recall", "vectors_compared")
    named = indexes([run | {"multiplications": run["vectors_compared"] * run["width"]} for run in points])
    titles = {"vectors_compared": "Share of the true best 16 that is found", "multiplications": "The same, by cost"}
    for axes, (work, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        lines(axes, title, named, "lists_probed", "recall", x=work)
        axes.set(xlabel=f"{work.replace('_', ' ')} for one query")
        logarithmic(axes, "x", (1, 2, 5))
        percent(axes)
    legend_above(figure)


def quoted(runs: FindRuns) -> dict[str, float]:
    points = [point for point in unrolled(runs(), "lists_probed", "recall") if point["lists_probed"] == 8]
    return {index.replace(" ", "_"): mean(group, "recall") for (index,), group in grouped(points, "index").items()}
