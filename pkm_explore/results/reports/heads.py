"""Summed and concatenated heads, and how many there are."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from pkm_explore.results.panels import UNEXPLAINED, dots, percent
from pkm_explore.results.stored import FindRuns, Named, Result, grouped, mean
from pkm_explore.results.tables import ERROR, RATE, USE, WEIGHTS, rows
from pkm_explore.wording import counted


def combinations(runs: list[Result]) -> Named:
    found = grouped([run for run in runs if run["heads"] == 4], "sub_keys", "combine")
    words = {"sum": "summed", "concat": "concatenated"}
    ordered = sorted(found.items(), key=lambda item: item[0][1], reverse=True)
    return {f"{words[combine]}, {n}² slots": group for (n, combine), group in ordered}


def summed_heads(runs: list[Result]) -> Named:
    found = grouped([run for run in runs if run["combine"] == "sum"], "heads", "k")
    return {f"{counted(heads, 'head')}, k = {k}": group for (heads, k), group in found.items()}


def tables(runs: FindRuns) -> Iterator[str]:
    yield rows("4 heads, k = 8", combinations(runs()), ERROR | USE | WEIGHTS | RATE)
    yield rows("summed", summed_heads(runs()), ERROR | USE | WEIGHTS | RATE)


def plot(figure: Figure, runs: FindRuns) -> None:
    combined, shared = figure.subplots(1, 2, sharex=True)
    dots(combined, f"{UNEXPLAINED}: 4 heads", combinations(runs()), "error")
    dots(shared, "32 reads, summed", summed_heads(runs()), "error")
    percent(combined, "x")
    figure.set_figheight(3)


def quoted(runs: FindRuns) -> dict[str, float]:
    return {
        "summed": mean(runs(combine="sum", heads=4), "error"),
        "one": mean(runs(combine="sum", heads=1), "error"),
        "concat": mean(runs(combine="concat", sub_keys=64), "error"),
        "concat_large": mean(runs(combine="concat", sub_keys=128), "error"),
    }
