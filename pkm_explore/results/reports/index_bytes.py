"""The bytes of Unlimiformer's index, beside those of all keys and values."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from pkm_explore.results.stored import FindRuns
from pkm_explore.results.tables import written
from pkm_explore.views.canvas import BLUE, GREY, ORANGE


def tables(runs: FindRuns) -> Iterator[str]:
    body = []
    for run in runs():
        stored, index, twice = run["keys_and_values_bytes"], run["index_bytes"], 2 * run["layers"]
        body.append([run["name"], *(f"{x:,g}" for x in (stored, index, stored / index, twice, twice * run["heads"]))])
    yield written(["", "keys and values, bytes a token", "index, bytes a token", "saving", "2·L", "2·L·H"], body)


def plot(figure: Figure, runs: FindRuns) -> None:
    axes, models = figure.subplots(), runs()
    bars = {
        "2·L·H": (GREY, [2 * run["layers"] * run["heads"] for run in models]),
        "2·L": (ORANGE, [2 * run["layers"] for run in models]),
        "measured": (BLUE, [run["keys_and_values_bytes"] / run["index_bytes"] for run in models]),
    }
    for place, (name, (colour, factors)) in enumerate(bars.items(), -1):
        places = [number + 0.27 * place for number in range(len(models))]
        axes.bar_label(axes.bar(places, factors, 0.25, color=colour, label=name), fmt="%g×")
    axes.set_xticks(range(len(models)), [run["name"].partition("/")[2] for run in models])
    axes.set_title("Bytes of all keys and values, over bytes of the one index", loc="left")
    axes.set(yticks=[], ymargin=0.1)
    axes.grid(False)
    axes.legend(loc="upper left")
