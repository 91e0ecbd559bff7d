"""Correct answers of the lookup demonstration, by the length of the list."""

from collections.abc import Iterator

from pkm_explore.results.stored import FindRuns
from pkm_explore.results.tables import written


def tables(runs: FindRuns) -> Iterator[str]:
    body = [
        [str(run["pairs"]), f"{run['questions']:,}", *(f"{share:.1%}" for share in run["correct"].values())]
        for run in runs()
    ]
    yield written(["pairs", "questions", *runs()[0]["correct"]], body)


def quoted(runs: FindRuns) -> dict[str, float]:
    (longest,) = runs(pairs=800)
    return {"retrieving": longest["correct"]["k = 16"], "truncated": longest["correct"]["truncated"]}
