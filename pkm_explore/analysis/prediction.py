"""What a model predicts, with its memory and without."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.analysis.rows import Rows
from pkm_explore.analysis.windows import NO_TARGET, Windows, batched, last_window, memory_calls, windows_of
from pkm_explore.errors import UserError
from pkm_explore.memory.probe import Call, probing
from pkm_explore.models.language_model import LanguageModel


@torch.no_grad()
def next_log_probabilities(model: LanguageModel, ids: list[int]) -> Tensor:
    """Of the token after `ids`: (vocabulary,)."""
    if not ids and model.start_token is None:
        raise UserError("This model needs at least one token to predict from")
    return model.logits(model.hidden(last_window(model, ids)[None])[0, -1]).log_softmax(-1).cpu()


def top_tokens(model: LanguageModel, scores: Tensor, count: int) -> Rows[tuple[str, float]]:
    best, ids = scores.topk(max(0, min(count, len(scores))))
    tokens = (model.tokenizer.vocabulary[token] for token in ids.tolist())
    return Rows(zip(tokens, best.tolist(), strict=True), ("token", "score"))


class Contrast(NamedTuple):
    token: str
    probability: float
    baseline: float


def contrasts(model: LanguageModel, predicted: Tensor, baseline: Tensor, count: int = 6) -> Rows[Contrast]:
    """The likeliest tokens under two sets of log-probabilities: the first's, and the baseline's own first choice."""
    ids = predicted.topk(max(1, min(count, len(predicted)))).indices.tolist()
    if (favourite := int(baseline.argmax())) not in ids:
        ids[-1] = favourite
    vocabulary = model.tokenizer.vocabulary
    rows = (Contrast(vocabulary[token], float(predicted[token].exp()), float(baseline[token].exp())) for token in ids)
    return Rows(rows, Contrast._fields)


@torch.no_grad()
def batch_losses(model: LanguageModel, batch: Windows, body: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """In nats, for each target in order."""
    predicted = batch.targets != NO_TARGET
    hidden, targets = model.hidden(batch.ids, body)[predicted], batch.targets[predicted]
    if model.head_losses is not None:
        return model.head_losses(hidden, targets)
    parts = zip(hidden.split(512), targets.split(512), strict=True)  # logits are far wider than hidden states
    return torch.cat([F.cross_entropy(model.logits(part), target, reduction="none") for part, target in parts])


def body_to_repeat(model: LanguageModel) -> Callable[[Tensor], Tensor]:
    """A body that will be given one batch several times, with its memories' outputs changed in between."""
    return model.body if model.repeating_body is None else model.repeating_body()


def token_losses(model: LanguageModel, ids: list[int]) -> Tensor:
    """The loss of each token. A first token that nothing predicts gets NaN."""
    losses = [batch_losses(model, batch).cpu() for batch in batched(model, windows_of(model, ids))]
    unpredicted = model.start_token is None and len(ids) > 0
    return torch.cat([torch.full((int(unpredicted),), torch.nan), *losses])


def mean_loss(model: LanguageModel, ids: list[int]) -> float:
    losses = token_losses(model, ids)[model.start_token is None :]
    if len(losses) == 0:
        raise UserError("The text is too short to have a loss: there is no token to predict")
    return losses.mean().item()


def without_memory(model: LanguageModel, layer: int | None = None) -> AbstractContextManager[Any]:
    """Inside the block, one memory's output (by default every memory's) is replaced by its mean."""

    def use_mean(call: Call) -> Tensor | None:
        own = model.layer_of(call.layer)
        return model.mean_outputs[own].to(call.output).expand_as(call.output) if layer in (None, own) else None

    return probing(use_mean)


def with_mean_outputs(model: LanguageModel, texts: Iterable[list[int]]) -> LanguageModel:
    """The model, with each memory's mean output measured on some texts unless it is known already."""
    if model.mean_outputs or not model.memories:
        return model
    sums, count = dict.fromkeys(model.memories, torch.tensor(0.0)), 0
    for batch in batched(model, (window for ids in texts for window in windows_of(model, ids))):
        count += int(batch.served.sum())
        for layer, call in memory_calls(model, batch.ids, model.memories).items():
            sums[layer] = sums[layer] + call.output[batch.served.flatten()].float().sum(0)
    return replace(model, mean_outputs={layer: total / max(count, 1) for layer, total in sums.items()})


def memory_help(model: LanguageModel, layer: int, ids: list[int], start: int, stop: int) -> Tensor:
    """For tokens `start` to `stop`, by how many nats the memory raises the log-probability of the token after each."""
    model = with_mean_outputs(model, [ids[start:stop]])
    parts = [torch.zeros(0)]
    for batch in batched(model, windows_of(model, ids, start + 1, stop + 1)):
        body = body_to_repeat(model)
        losses = batch_losses(model, batch, body)
        with without_memory(model, layer):
            parts.append((batch_losses(model, batch, body) - losses).cpu())
    gains = torch.cat(parts)
    return F.pad(gains, (0, len(ids[start:stop]) - len(gains)))  # the last token has nothing after it
