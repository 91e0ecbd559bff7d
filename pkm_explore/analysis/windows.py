"""Text of any length, cut into overlapping windows that fit a model's context.

Each window after the first repeats a quarter of the context only as a run-up. Which window serves a token depends on
its position alone, so a part of a text gives the same results as the whole, and later tokens never change earlier ones.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pkm_explore.memory.probe import Call, probing
from pkm_explore.models.language_model import LanguageModel

NO_TARGET = -1
MOST_PADDING = 80  # tokens


class Windows(NamedTuple):
    """One window (length,) or a batch of them (batch, length)."""

    ids: Tensor
    served: Tensor
    """True at the text's tokens that this window is the one for."""
    targets: Tensor
    """The next token where this window is the one to predict it, and elsewhere NO_TARGET."""


def windows_of(model: LanguageModel, ids: list[int], start: int = 0, stop: int | None = None) -> Iterator[Windows]:
    """The windows that serve and predict tokens `start` to `stop` of a text."""
    lead = _lead(model)
    sequence = lead + ids
    first, stop = start + len(lead), len(sequence) if stop is None else min(stop + len(lead), len(sequence))
    position = max(first - 1, 0)  # the one that predicts the first token
    while first < stop and position < stop:
        begin = _window_start(position, model.context)
        end = min(begin + model.context, stop)
        positions = torch.arange(begin, end)
        targets = torch.tensor([*sequence[begin + 1 : end + 1], NO_TARGET][: end - begin])
        yield Windows(
            torch.tensor(sequence[begin:end]),
            positions >= max(position, first),
            targets.where((positions >= position) & (positions + 1 < stop), NO_TARGET),
        )
        position = end


def last_window(model: LanguageModel, ids: list[int]) -> Tensor:
    """The window that serves the last token, up to that token."""
    sequence = _lead(model) + ids
    return torch.tensor(sequence[_window_start(len(sequence) - 1, model.context) :], dtype=torch.long)


def forgettable(model: LanguageModel, length: int) -> int:
    """How many of a text's `length` tokens can be dropped from its start without changing any window that follows."""
    # What is kept starts where a window does, and fills more than one, so that the start token is out of sight.
    return _window_start(max(length - model.context - 1, 0), model.context)


def batched(model: LanguageModel, windows: Iterable[Windows]) -> Iterator[Windows]:
    """Stack windows in order. They are padded on the right, which a causal model cannot notice."""
    most_tokens = 16_384 if model.device.type == "cuda" else 1_024
    batch: list[Windows] = []
    longest = 0
    for window in windows:
        if batch and (len(batch) + 1) * max(longest, len(window.ids)) > most_tokens:
            yield _stacked(batch, model.device)
            batch, longest = [], 0
        batch.append(window)
        longest = max(longest, len(window.ids))
    if batch:
        yield _stacked(batch, model.device)


def by_length(lengths: list[int]) -> list[list[int]]:
    """Some texts' numbers, in batches. A new batch starts where padding would cost more than another call."""
    batches, tokens = list[list[int]](), 0  # of the last batch
    for number in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not batches or lengths[number] * len(batches[-1]) - tokens > MOST_PADDING:
            batches.append([])
            tokens = 0
        batches[-1].append(number)
        tokens += lengths[number]
    return batches


def memory_calls(model: LanguageModel, ids: Tensor, layers: Iterable[int]) -> dict[int, Call]:
    """Run ids (batch, length) only as far as the last of some memories, and return their calls."""
    wanted, calls = set(layers), {}

    def record(call: Call) -> None:
        if (layer := model.layer_of(call.layer)) in wanted:
            calls[layer] = call
        if len(calls) == len(wanted):
            raise _FarEnoughError

    with suppress(_FarEnoughError), torch.no_grad(), probing(record):
        model.hidden(ids)
    return calls


class _FarEnoughError(Exception):
    pass


def _lead(model: LanguageModel) -> list[int]:
    return [] if model.start_token is None else [model.start_token]


def _window_start(position: int, context: int) -> int:
    run_up = context // 4
    stride = context - run_up
    return max(position - run_up, 0) // stride * stride


def _stacked(batch: list[Windows], device: torch.device) -> Windows:
    columns = zip(zip(*batch, strict=True), (0, False, NO_TARGET), strict=True)
    return Windows(*(pad_sequence(list(rows), True, padding).to(device) for rows, padding in columns))
