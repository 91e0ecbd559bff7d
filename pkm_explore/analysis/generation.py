"""Let a model write on, alone or in several versions side by side."""

from collections.abc import Sequence
from contextvars import Context
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pkm_explore.analysis.windows import last_window
from pkm_explore.errors import UserError
from pkm_explore.memory.probe import Call, Probe, probing
from pkm_explore.models.edits import Edits
from pkm_explore.models.language_model import LanguageModel


class Continuation(NamedTuple):
    text: str
    ids: list[int]
    first_scores: Tensor
    """(vocabulary,), the log-probabilities from which its first token was chosen."""


def generate(model: LanguageModel, ids: list[int], count: int, temperature: float, seed: int) -> str:
    """Sample up to `count` more tokens. Two models given one seed get the same noise, so they part only by choice."""
    return continue_under(model, [unchanged], ids, count, temperature, seed)[0].text


def continue_each(
    models: Sequence[LanguageModel], ids: list[int], count: int, temperature: float, seed: int
) -> list[Continuation]:
    """For models that differ only in their edits."""
    probes = [partial(_output_in, model) if model.edits.keys else model.edits.probe(model.memories) for model in models]
    return continue_under(replace(models[0], edits=Edits()), probes, ids, count, temperature, seed)


def _output_in(model: LanguageModel, call: Call) -> Tensor:
    """The memory is called again, since changed sub-keys change which slots are read. A new context holds no probes."""
    return Context().run(model.hidden, call.input, call.layer)


@torch.no_grad()
def continue_under(
    model: LanguageModel, probes: Sequence[Probe], ids: list[int], count: int, temperature: float, seed: int
) -> list[Continuation]:
    """One continuation under each probe. They share a batch, since most of a step's time goes on fetching weights."""
    if not ids and model.start_token is None:
        raise UserError("This model needs at least one token to predict from")
    noise = torch.Generator().manual_seed(seed)
    written: list[list[int]] = [[] for _ in probes]
    body, seen, first_scores = None, 0, torch.zeros(len(probes), 0)
    for step in range(count):
        windows = torch.stack([last_window(model, ids + tokens) for tokens in written])
        if model.remembering_body is None or windows.shape[1] != seen + 1 or body is None:
            body, seen = model.body if model.remembering_body is None else model.remembering_body(), 0
        with probing(_one_for_each_row(probes)):
            scores = model.logits(model.hidden(windows[:, seen:], body)[:, -1]).log_softmax(-1).cpu()
        seen = windows.shape[1]
        if step == 0:
            first_scores = scores
        if temperature:  # the best score after adding Gumbel noise is a sample
            scores = scores - temperature * torch.empty_like(scores[0]).exponential_(generator=noise).log()
        for tokens, token in zip(written, scores.argmax(1).tolist(), strict=True):
            tokens.append(token)
        if all(model.start_token in tokens for tokens in written):
            break
    return [_continuation(model, ids, *own) for own in zip(written, first_scores, strict=True)]


def unchanged(call: Call) -> None:
    """The probe that leaves a model as it is."""


def _one_for_each_row(probes: Sequence[Probe]) -> Probe:
    def probe_rows(call: Call) -> Tensor:
        tensors = (part.chunk(len(probes)) for part in (call.input, call.slots, call.weights, call.output))
        outputs = []
        for probe, *own in zip(probes, *tensors, strict=True):
            row = Call(call.layer, *own)
            output = probe(row)
            outputs.append(row.output if output is None else output)
        return torch.cat(outputs)

    return probe_rows


def _continuation(model: LanguageModel, ids: list[int], written: list[int], first_scores: Tensor) -> Continuation:
    if model.start_token in written:  # it ends a text too
        written = written[: written.index(model.start_token)]
    lead = ids[-1:]  # some tokenizers drop the space that starts a text
    text = model.tokenizer.decode(lead + written)[len(model.tokenizer.decode(lead)) :]
    return Continuation(text, written, first_scores)
