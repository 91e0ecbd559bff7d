"""Language models with a memory and without, each with and without a cache."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from pkm_explore.results.panels import dots
from pkm_explore.results.stored import FindRuns, Named, Result, by_value, mean
from pkm_explore.results.tables import PERPLEXITY, rows


def caches(runs: list[Result]) -> Named:
    """Each model alone and with each size of cache, with that figure as its `perplexity`."""
    ways = {"": "", " + cache of 128": "_128", " + cache of 2,048": "_2048"}
    return {
        model + way: [run | {"perplexity": run[f"perplexity{suffix}"]} for run in group]
        for model, group in by_value(runs, "memory", {False: "twin", True: "memory"}).items()
        for way, suffix in ways.items()
    }


def tables(runs: FindRuns) -> Iterator[str]:
    yield rows("", caches(runs()), PERPLEXITY)


def plot(figure: Figure, runs: FindRuns) -> None:
    dots(figure.subplots(), "Perplexity (lower is better)", caches(runs()), "perplexity")


def quoted(runs: FindRuns) -> dict[str, float]:
    twin, _, twin_long, memory, _, memory_long = (mean(each, "perplexity") for each in caches(runs()).values())
    return {"twin": twin, "twin_long": twin_long, "memory": memory, "memory_long": memory_long}
