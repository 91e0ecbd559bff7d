"""How often the label of a random token's top slot makes sense to a judge."""

from collections.abc import Iterator

from pkm_explore.results.stored import FindRuns
from pkm_explore.results.tables import as_text, written

RULES = {"label": "our labels", "simple": "the simple rule"}


def tables(runs: FindRuns) -> Iterator[str]:
    body = [
        [
            as_text(run["model"]),
            name,
            f"{run[rule]['sensible']} of {run['tokens']}",
            f"{run[rule]['sensible_and_promoting']} of {run[rule]['promoting']}",
        ]
        for run in runs()
        for rule, name in RULES.items()
    ]
    yield written(["Model", "Labels", "Make sense", "Of those that promote something"], body)
