"""Change what a memory returns, and measure what follows."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from pkm_explore.analysis.last_token import LastToken
from pkm_explore.analysis.rows import Rows
from pkm_explore.errors import UserError
from pkm_explore.memory.probe import Call, probing
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.wording import plural


class SlotEffect(NamedTuple):
    slot: int
    effect: float
    """The target's log-probability with the slot less that without it: positive if the slot helps."""
    control_slot: int
    control_effect: float
    """The same when a random slot's value, made as long, is taken away in its place."""


def with_changes(model: LanguageModel, layer: int, slots: Tensor, changes: Tensor, description: str) -> LanguageModel:
    return replace(model, edits=model.edits.adding(model.memories, layer, slots.to(model.device), changes, description))


def scale_slots(model: LanguageModel, layer: int, slots: list[int], factor: float) -> LanguageModel:
    """Multiply some slots' values: by 0 to silence them. They are still read, with the same weights."""
    if not math.isfinite(factor):
        raise UserError(f"The factor must be a finite number, not {factor}")
    if not slots:
        return model
    rows = torch.tensor(sorted(set(slots)))
    named = _named(model, layer, rows.tolist())
    description = f"Silenced {named}" if factor == 0 else f"Multiplied {named} by {factor:g}"
    return with_changes(model, layer, rows, (factor - 1) * model.values(layer, rows), description)


def add_to_slots(model: LanguageModel, layer: int, slots: list[int], changes: Tensor) -> LanguageModel:
    memory = model.memories[layer]
    shape = (len(slots), memory.config.value_dim)
    if not isinstance(changes, Tensor) or changes.shape != shape or not changes.isfinite().all():
        raise UserError(f"The changes must be a tensor of finite numbers, with the shape {shape}")
    if not slots:
        return model
    description = f"Changed {_named(model, layer, slots)}"
    return with_changes(model, layer, torch.tensor(slots), changes.to(memory.keys), description)


def _named(model: LanguageModel, layer: int, slots: list[int]) -> str:
    place = f" in layer {layer}" if len(model.memories) > 1 else ""
    return f"{plural(len(slots), 'slot')} {', '.join(map(str, slots))}{place}"


@torch.no_grad()
def slot_effects(model: LanguageModel, layer: int, ids: list[int], target: int, slots: list[int]) -> Rows[SlotEffect]:
    """Take each slot in turn out of what the last of `ids` reads, and see how the prediction of `target` changes.

    Removing a random slot that was not read would change nothing, and so prove nothing. The control is a push of the
    same size in the direction of a random slot that has a value.
    """
    model.check_token(target)
    if not slots:
        return Rows([], SlotEffect._fields)
    rows = torch.tensor(slots, device=model.device)
    controls = _random_slots_with_values(model, layer, len(slots), seed=len(ids))
    values, control_values = model.values(layer, rows), model.values(layer, controls)
    control_values = torch.nn.functional.normalize(control_values, dim=1) * values.norm(dim=1, keepdim=True)
    falls = removal_effects(LastToken(model, ids), layer, target, rows.repeat(2), torch.cat([values, control_values]))
    effects, control_effects = falls.view(2, -1).tolist()
    return Rows(map(SlotEffect, slots, effects, controls.tolist(), control_effects), SlotEffect._fields)


def _random_slots_with_values(model: LanguageModel, layer: int, count: int, seed: int) -> Tensor:
    """An empty or silenced slot has no direction. If there are only such slots, any will do, as none has an effect."""
    filled, luck = model.filled_slots(layer), torch.Generator().manual_seed(seed)
    for some in filled[torch.randperm(len(filled), generator=luck)].split(1024):
        if len(found := some[model.values(layer, some).any(1).cpu()]):
            return found[torch.arange(count) % len(found)]
    return torch.zeros(count, dtype=torch.long)


def last_tokens_weights(call: Call, slots: Tensor) -> Tensor:
    """The weight that a call's last token gave each of some slots, in each of its bags: (slot, bag)."""
    bag_slots, bag_weights = call.layer.bags(call.slots[-1:], call.weights[-1:])
    return (bag_weights * (bag_slots == slots[:, None, None])).sum(-1)


@torch.no_grad()
def removal_effects(token: LastToken, layer: int, target: int, slots: Tensor, vectors: Tensor) -> Tensor:
    """For each slot, the fall in the target's log-probability when its vector is taken away with the slot's weight."""
    memory, trials = token.model.memories[layer], 1 + len(slots)

    def remove(call: Call) -> Tensor | None:
        if call.layer is not memory:
            return None
        sums = last_tokens_weights(call, slots)[:, :, None].to(vectors) * vectors[:, None, :]
        output = call.output.unflatten(0, (trials, -1)).clone()
        # The first trial removes nothing.
        output[1:, -1] -= memory.gated(call.input[-1].expand(len(sums), -1), sums.flatten(0, 1))
        return output.flatten(0, 1)

    with probing(remove):
        scores = token.log_probabilities(trials)[:, target]
    return scores[0] - scores[1:]
