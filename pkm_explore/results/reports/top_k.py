"""What top-k attention loses, and what the gist gives back."""

from collections.abc import Iterator
from statistics import fmean

from matplotlib.figure import Figure

from pkm_explore.results.panels import lines, logarithmic, percent
from pkm_explore.results.stored import FindRuns, Named, Result, grouped, mean, unrolled
from pkm_explore.results.tables import RATE, grid, rows
from pkm_explore.views.canvas import GREEN, GREY, PINK


def gists(runs: list[Result]) -> Named:
    return {f"with a gist of rank {r}" if r else "top-k alone": group for (r,), group in grouped(runs, "gist").items()}


def learners(runs: list[Result]) -> Named:
    found, full = grouped(runs, "k", "gist"), max((run["k"] for run in runs), default=0)
    named = {}
    for (k, gist), group in sorted(found.items(), key=lambda item: -item[0][0]):
        name = "full attention" if k == full else f"k = {k}"
        named[f"{name} + gist" if gist else name] = group
    return named


def tables(runs: FindRuns) -> Iterator[str]:
    named = gists(runs(part="error"))
    yield grid("KL from full attention", named, "k", "k = {:,}", ("kl", ".3f"))
    yield grid("attention mass retrieved", {"top-k alone": named["top-k alone"]}, "k", "k = {:,}", ("mass", ".0%"))
    learned = [run | {"last": run["accuracy"][-1], "mean": 1 - run["mean_error"]} for run in runs(part="learning")]
    accuracies = {"recalled at the end": ("last", ".1%"), "mean over training": ("mean", ".1%")}
    yield rows("", learners(learned), accuracies | RATE)


def plot(figure: Figure, runs: FindRuns) -> None:
    error, learning = figure.subplots(1, 2)
    lines(error, "Pretrained: KL from full attention", gists(runs(part="error")), "k", "kl")
    logarithmic(error)
    error.legend()
    named = learners(unrolled(runs(part="learning"), "step", "accuracy"))
    look: dict = {
        "colours": (GREY, GREEN, GREEN, PINK, PINK),
        "dashed": "gist",
        "ms": 0,
        "capsize": 0,
        "elinewidth": 0.7,
    }
    lines(learning, "From scratch: keys recalled", named, "step", "accuracy", **look)
    learning.set(xlabel="training step")
    learning.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=10)
    percent(learning)


def quoted(runs: FindRuns) -> dict[str, float]:
    alone, with_gist = (runs(part="error", k=16, gist=gist) for gist in (0, 64))

    def recalled(k: int, gist: int) -> float:
        return fmean(run["accuracy"][-1] for run in runs(part="learning", k=k, gist=gist))

    return {
        "mass": mean(alone, "mass"),
        "factor": mean(alone, "kl") / mean(with_gist, "kl"),
        "full": recalled(128, 0),
        "four": recalled(4, 0),
        "four_gist": recalled(4, 16),
    }
