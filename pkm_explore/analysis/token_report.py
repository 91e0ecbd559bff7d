"""What one token read, and what came of it."""

from dataclasses import dataclass

from torch import Tensor

from pkm_explore.analysis.prediction import (
    Contrast,
    contrasts,
    next_log_probabilities,
    with_mean_outputs,
    without_memory,
)
from pkm_explore.analysis.slots import Found, Slots
from pkm_explore.analysis.trace import Trace

PAGE = 256  # tokens of a long text that are traced and shown at a time


@dataclass(frozen=True, eq=False)
class TokenReport:
    token: str
    found: list[Found]
    """Every slot that it read, scored by its weight summed over the heads, strongest first."""
    distinctive: bool
    """Whether `found` is instead in the order of `Slots.distinctive_first`."""
    slots: Tensor
    """(head, k)"""
    weights: Tensor
    sub_keys: int
    predictions: list[Contrast]
    """For the next token, against the same model with this memory's output replaced by its mean."""


def report_token(slots: Slots, ids: list[int], trace: Trace, token: int, distinctive: bool = False) -> TokenReport:
    """`ids` is the whole text, and `trace` a part of it that holds `token`."""
    model, place = with_mean_outputs(slots.model, [trace.ids]), token - trace.start
    reads = trace.strongest(place)
    found = slots.labelled(slots.distinctive_first(reads) if distinctive else reads)
    predicted = next_log_probabilities(model, ids[: token + 1])
    with without_memory(model, slots.layer):
        baseline = next_log_probabilities(model, ids[: token + 1])
    sub_keys = model.memories[slots.layer].config.sub_keys
    rows = contrasts(model, predicted, baseline)
    return TokenReport(
        trace.tokens[place], found, distinctive, trace.slots[place], trace.weights[place], sub_keys, rows
    )


def telling_token(trace: Trace) -> int:
    """A token to open on: of the whole words, if there are any, the one that leans most on a single slot."""
    following = [*trace.tokens[1:], " "]

    def merit(place: int) -> tuple[bool, float]:
        token = trace.tokens[place]
        is_word = len(token) > 4 and token[0] == " " and token[1:].isalpha() and not following[place][:1].isalpha()
        return is_word, float(trace.weights[place].max())

    return trace.start + max(range(len(trace.tokens)), key=merit)
