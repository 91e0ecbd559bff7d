"""How scholar takes teaching, a sheet, forgetting and prose."""

from collections.abc import Iterator

from pkm_explore.results.stored import FindRuns
from pkm_explore.results.tables import written

PARTS = {
    "teaching": "`teach`, in turn",
    "directory": "a directory",
    "addresses": "e-mail addresses",
    "forgetting": "`forget`, in turn",
    "prose": "a page of prose",
}
LINES = {
    "Facts": ("count", "d"),
    "Hold as given": ("hold", ".0%"),
    "Hold in new wordings": ("reworded", ".0%"),
    "Given for a wrong question": ("wrong_question", ".0%"),
    "Gone in every wording tried": ("gone", ".0%"),
    "Same subjects' other facts kept": ("siblings_kept", ".0%"),
    "Other countries' and elements' facts kept": ("famous_kept", ".1%"),
    "All other facts kept": ("others_kept", ".1%"),
    "CPU seconds for each call": ("seconds", ".1f"),
}


def tables(runs: FindRuns) -> Iterator[str]:
    found = [run for part in PARTS for run in runs(part=part)]
    body = [
        [name, *(f"{run[figure]:{form}}" if figure in run else "" for run in found)]
        for name, (figure, form) in LINES.items()
    ]
    yield written(["", *(PARTS[run["part"]] for run in found)], body)


def quoted(runs: FindRuns) -> dict[str, float]:
    return {f"{run['part']}_{figure}": run[figure] for run in runs() for figure, _ in LINES.values() if figure in run}
