"""How well the contexts of a slot, or of a neuron, predict its other contexts."""

from collections.abc import Iterator

from pkm_explore.results.stored import FindRuns
from pkm_explore.results.tables import as_text, written


def tables(runs: FindRuns) -> Iterator[str]:
    for run in runs():
        corner = f"{as_text(run['model'])}, on {run['tokens_read']:,} tokens"
        body = [
            [
                f"{scores['any_token']['units']} {kind}",
                *(f"{score['auc']:.2f} ± {score['standard_error']:.2f}" for score in scores.values()),
            ]
            for kind, scores in run["scores"].items()
        ]
        yield written([corner, "against any context", "against contexts that end in the same token"], body)


def quoted(runs: FindRuns) -> dict[str, float]:
    (run,) = runs(model="distilgpt2")
    return {"unscored": run["units"] - run["scores"]["slots"]["any_token"]["units"]}
