"""Usage and error under each way to normalise the queries."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from pkm_explore.memory.config import QUERY_NORMS
from pkm_explore.results.panels import UNEXPLAINED, legend_above, lines, percent
from pkm_explore.results.stored import FindRuns, Named, Result, by_value, mean
from pkm_explore.results.tables import ERROR, RATE, USE, at_each, rows
from pkm_explore.views.canvas import BLUE, GREEN, GREY, ORANGE, PINK

NORMS = {"none": "none", "layer": "LayerNorm", "batch": "BatchNorm", "sphering": "sphering", "causal": "causal"}


def norms(runs: list[Result]) -> Named:
    return by_value(runs, "query_norm", NORMS | {norm: norm for norm in QUERY_NORMS if norm not in NORMS})


def tables(runs: FindRuns) -> Iterator[str]:
    named = at_each("sub_keys", "{}² slots", runs(), norms)
    yield rows("", named, USE | ERROR | RATE)


def plot(figure: Figure, runs: FindRuns) -> None:
    titles = {"usage": "Slots used", "kl": "KL from even use", "error": UNEXPLAINED}
    for axes, (name, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        lines(axes, title, norms(runs()), "sub_keys", name, colours=(GREY, ORANGE, BLUE, GREEN, PINK))
        if name != "kl":
            percent(axes)
    legend_above(figure)


def quoted(runs: FindRuns) -> dict[str, float]:
    figures = {}
    for norm in NORMS:
        figures[f"dead_{norm}"] = 1 - mean(runs(sub_keys=128, query_norm=norm), "usage")
        figures[f"error_{norm}"] = mean(runs(sub_keys=128, query_norm=norm), "error")
        figures[f"high_rate_{norm}"] = mean(runs("tuning", sub_keys=128, query_norm=norm, rate=4.5), "usage")
    return figures | {"gap": 100 * (figures["error_none"] - figures["error_batch"])}
