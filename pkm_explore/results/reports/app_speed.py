"""How long the app takes to answer one visitor and a whole class, and how much memory it needs."""

from collections.abc import Iterator
from statistics import median

from pkm_explore.results.stored import FindRuns, Result
from pkm_explore.results.tables import as_text, written

CLASS_FIGURES = {
    "arrival": ("seconds until all have their first page", ".1f"),
    "median": ("seconds for a click, the median", ".2f"),
    "slow": ("and the 95th percentile", ".2f"),
    "cpu_milliseconds": ("the server's CPU time for a click, ms", ",.0f"),
    "checked": ("answers checked", ",.0f"),
    "wrong": ("of which wrong", ",.0f"),
}


def tables(runs: FindRuns) -> Iterator[str]:
    found = runs("timing")
    models = [as_text(run["model"]) for run in found]
    start = ["From launch to the first picture", *(f"{run['first_picture']:.1f}" for run in found)]
    yield written(["one visitor, seconds", *models], [start, *_rows(found, "seconds", ".2f")])
    size = ["visitors", *(f"{run['visitors']:,}" for run in found)]
    body = [
        [title, *(f"{run['class'][name]:{form}}" for run in found)] for name, (title, form) in CLASS_FIGURES.items()
    ]
    yield written(["a class", *models], [size, *body])
    yield written(["the server's peak memory in MB, after", *models], _rows(found, "megabytes", ",.0f"))


def quoted(runs: FindRuns) -> dict[str, float]:
    (run,) = runs("timing", model="scholar")
    seconds = run["seconds"]
    return {
        "launch": run["first_picture"],
        "click": median(seconds.values()),
        "question": seconds["Facts: a question"],
        "every_fact": seconds["Slots: run every fact, once"],
    }


def _rows(found: list[Result], figure: str, form: str) -> list[list[str]]:
    """The run with the most entries gives the order. Only a fact memory has some of them."""
    fullest_first = sorted((run[figure] for run in found), key=len, reverse=True)
    names = dict.fromkeys(name for entries in fullest_first for name in entries)
    return [[name, *(f"{run[figure][name]:{form}}" if name in run[figure] else "–" for run in found)] for name in names]
