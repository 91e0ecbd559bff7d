"""Two and four layers, with a memory and without."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from pkm_explore.results.panels import dots
from pkm_explore.results.stored import FindRuns, Named, Result, grouped, mean
from pkm_explore.results.tables import PERPLEXITY, RATE, SPEEDS, WEIGHTS, rows


def depths(runs: list[Result]) -> Named:
    return {
        f"{layers} layers + memory" if memory else f"{layers} layers": group
        for (layers, memory), group in grouped(runs, "layers", "memory").items()
    }


def tables(runs: FindRuns) -> Iterator[str]:
    yield rows("", depths(runs()), PERPLEXITY | WEIGHTS | RATE)
    yield rows("", depths(runs("timing")), SPEEDS)


def plot(figure: Figure, runs: FindRuns) -> None:
    quality, speed = figure.subplots(1, 2)
    dots(quality, "Perplexity (lower is better)", depths(runs()), "perplexity")
    dots(speed, "Tokens read a second", depths(runs("timing")), "reading_tokens_per_second", labels=False)
    speed.set_xlim(left=0)


def quoted(runs: FindRuns) -> dict[str, float]:
    two, two_memory, four, four_memory = (mean(group, "perplexity") for group in depths(runs()).values())
    speed = {name: mean(group, "reading_tokens_per_second") for name, group in depths(runs("timing")).items()}
    return {
        "two": two,
        "two_memory": two_memory,
        "four": four,
        "four_memory": four_memory,
        "gain": 1 - four_memory / four,
        "faster": speed["2 layers + memory"] / speed["4 layers"] - 1,
    }
