"""Teach a model a fact by rewriting a few of the value rows that its prompt reads."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pkm_explore.analysis.index import SlotIndex
from pkm_explore.analysis.interventions import with_changes
from pkm_explore.analysis.windows import last_window, memory_calls
from pkm_explore.errors import UserError
from pkm_explore.models.language_model import LanguageModel

ROWS_PER_TOKEN, MOST_ANSWER_TOKENS, MOST_KEPT, MOST_STEPS = 16, 12, 12, 80
MARGIN = 1.0  # by which the answer's logit should lead
RATE = 0.5  # of Adam, in units of the values' typical size


def teach(
    model: LanguageModel, layer: int, index: SlotIndex | None, prompt: str, answer: str, keep: Sequence[str]
) -> LanguageModel:
    """Make `answer` the likeliest continuation of `prompt`, while the prompts in `keep` predict what they did.

    Keys stay as they are, so the same slots fire as before; only what some of them say changes. If the goal is not
    met within MOST_STEPS, the result is as far as it got.
    """
    prompt_ids, answer_ids, *keep_ids = _encoded(model, prompt, answer, keep)
    windows = [last_window(model, ids) for ids in (prompt_ids + answer_ids[:-1], *keep_ids)]
    batch, ends = pad_sequence(windows, batch_first=True), torch.tensor([len(window) - 1 for window in windows])
    # Places in the flattened batch: where each token of the answer is predicted, and where each kept prompt ends.
    taught = torch.arange(int(ends[0]) - len(answer_ids) + 1, int(ends[0]) + 1)
    kept = (torch.arange(len(windows)) * batch.shape[1] + ends)[1:]
    places = torch.cat([taught, kept]).to(model.device)

    def log_probabilities(version: LanguageModel) -> Tensor:
        return version.logits(version.hidden(batch).flatten(0, 1)[places]).log_softmax(-1)

    with torch.no_grad():
        before = log_probabilities(model)[len(taught) :]
    targets = torch.cat([torch.tensor(answer_ids, device=model.device), before.argmax(1)])
    # A kept answer need only lead by as much as it did.
    margins = torch.cat(
        [before.new_full((len(taught),), MARGIN), _lead(before, before.argmax(1)).clamp(max=MARGIN) / 2]
    )

    rows = _most_specific_rows(model, layer, index, batch, taught, kept)
    values = model.values(layer, rows)
    changes = torch.zeros_like(values, requires_grad=True)
    optimizer = torch.optim.Adam([changes], lr=RATE * values.square().mean().sqrt().item(), betas=(0.8, 0.95))
    description = f"Taught “{prompt}” → “{answer.strip()}”"
    with torch.enable_grad():
        for _ in range(MOST_STEPS):
            now = log_probabilities(with_changes(model, layer, rows, changes, description))
            shortfall = margins - _lead(now, targets)
            if shortfall.max() <= 0:
                break
            drift = F.kl_div(now[len(taught) :], before, log_target=True, reduction="sum")
            misses = -now.gather(1, targets[:, None])[:, 0] * (shortfall > 0)
            optimizer.zero_grad()
            (misses.sum() + 2 * drift).backward(inputs=[changes])
            optimizer.step()
    return with_changes(model, layer, rows, changes.detach(), description)


def _encoded(model: LanguageModel, prompt: str, answer: str, keep: Sequence[str]) -> list[list[int]]:
    if isinstance(keep, str):
        raise UserError("keep must be a list of prompts, not one string")
    if not prompt.strip() or not answer or not all(text.strip() for text in keep):
        raise UserError("A prompt, the answer and each prompt to keep must have some text")
    if prompt in keep:
        raise UserError("The prompt that is taught cannot also keep its answer")
    if len(keep) > MOST_KEPT:
        raise UserError(f"At most {MOST_KEPT} prompts can keep their answers, not {len(keep)}")
    prompt_ids, answer_ids, *keep_ids = encoded = model.tokenizer.encode([prompt, answer, *keep])
    if not 1 <= len(answer_ids) <= MOST_ANSWER_TOKENS:
        raise UserError(f"The answer has {len(answer_ids)} tokens, and may have 1 to {MOST_ANSWER_TOKENS}")
    if max(map(len, [prompt_ids + answer_ids, *keep_ids])) >= model.context:
        raise UserError(f"A prompt with its answer must be shorter than the model's context of {model.context} tokens")
    return encoded


def _lead(log_probabilities: Tensor, targets: Tensor) -> Tensor:
    """By how much each target beats the best other token."""
    own = log_probabilities.gather(1, targets[:, None])[:, 0]
    return own - log_probabilities.scatter(1, targets[:, None], -torch.inf).amax(1)


def _most_specific_rows(
    model: LanguageModel, layer: int, index: SlotIndex | None, batch: Tensor, taught: Tensor, kept: Tensor
) -> Tensor:
    """For each token taught, the rows that it reads much and that kept prompts and ordinary text read little."""
    call, count = memory_calls(model, batch, [layer])[layer], model.memories[layer].config.slots
    slots, weights = call.slots.flatten(1).cpu(), call.weights.flatten(1).float().cpu()

    def weight_at(places: Tensor) -> Tensor:
        return torch.zeros(count).index_add(0, slots[places].flatten(), weights[places].flatten())

    elsewhere = 0.01 + weight_at(kept) + (0 if index is None else 100 * index.slot_weights / index.tokens)
    chosen = []
    for place in taught:
        specificity, rows = (weight_at(place) / elsewhere).topk(min(ROWS_PER_TOKEN, count))
        chosen.append(rows[specificity > 0])
    return torch.cat(chosen).unique()
