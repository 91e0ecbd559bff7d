"""Loss and speed with each kind of attention."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from pkm_explore.attention.lean import KINDS
from pkm_explore.results.panels import dots, lines
from pkm_explore.results.stored import FindRuns, Named, Result, by_value, grouped, mean
from pkm_explore.results.tables import PERPLEXITY, RATE, SPEEDS, grid, rows


def attentions(runs: list[Result], setting: str = "attention") -> Named:
    having = [run for run in runs if setting in run]
    return by_value(having, setting, {kind: kind.replace("_", "-") for kind in KINDS})


def tables(runs: FindRuns) -> Iterator[str]:
    weights = {"parameters of attention": ("attention_parameters", ",.0f")}
    yield rows("", attentions(runs()), {"loss": ("loss", ".3f")} | PERPLEXITY | weights | RATE)
    yield rows("", attentions(runs("timing")), SPEEDS)
    layers = attentions(runs("timing"), "kind")
    yield grid("microseconds a token, by length", layers, "length", "{:,}", ("microseconds_a_token", ".1f"))


def plot(figure: Figure, runs: FindRuns) -> None:
    loss, speed, time = figure.subplots(1, 3, width_ratios=(1, 1, 1.5))
    dots(loss, "Perplexity", attentions(runs()), "perplexity")
    dots(speed, "Tokens read a second", attentions(runs("timing")), "reading_tokens_per_second", labels=False)
    speed.set_xlim(left=0)
    layers = attentions(runs("timing"), "kind")
    lines(time, "One layer: microseconds a token", layers, "length", "microseconds_a_token")
    time.set_ylim(bottom=0)
    time.tick_params("x", labelsize=9)
    if layers:
        time.legend()


def quoted(runs: FindRuns) -> dict[str, float]:
    standard = mean(runs(attention="standard"), "perplexity")
    return {kind: mean(group, "perplexity") / standard - 1 for (kind,), group in grouped(runs(), "attention").items()}
