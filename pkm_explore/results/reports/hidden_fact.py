"""How often each way of reading a long text finds the password in it."""

from collections.abc import Iterator

from pkm_explore.results.stored import FindRuns
from pkm_explore.results.tables import written


def tables(runs: FindRuns) -> Iterator[str]:
    body = [[run["model"], *(f"{count} of {run['trials']}" for count in run["found"].values())] for run in runs()]
    yield written(["model", *runs()[0]["found"]], body)
