"""How long the app takes to answer one visitor, and a whole class."""

from collections.abc import Iterator

from pkm_explore.results.stored import FindRuns
from pkm_explore.results.tables import as_text, written

CLASS_FIGURES = {
    "visitors": "visitors",
    "served": "of whom got their own results and no error",
    "class_seconds": "seconds until all are done",
    "megabytes": "the server's memory with one visitor, MB",
    "peak_megabytes": "its peak with all of them, MB",
}


def shown(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    return f"{seconds:.2f}" if seconds < 2 else f"{seconds:.1f}"


def tables(runs: FindRuns) -> Iterator[str]:
    found = runs("timing")
    actions = dict.fromkeys(action for run in found for action in run["seconds"])
    body = [[action, *(shown(run["seconds"].get(action)) for run in found)] for action in actions]
    yield written(["seconds", *(as_text(run["model"]) for run in found)], body)
    if classes := [run for run in found if run["visitors"]]:
        body = [[title, *(f"{run[name]:,}" for run in classes)] for name, title in CLASS_FIGURES.items()]
        yield written(["a class", *(as_text(run["model"]) for run in classes)], body)
