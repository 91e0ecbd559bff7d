"""Which next tokens a slot promotes: its value, read straight through the final norm's gain and the unembedding.

A push is given in units of the typical slot's push on that same token. In plain logits, the rare word pieces that
every slot moves a long way would top every list.

This is the direct path only. The layers above the memory may add to it or undo it; `slot_effects` measures the whole.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pkm_explore.models.language_model import LanguageModel


@torch.no_grad()
def output_directions(model: LanguageModel, layer: int, slots: Tensor, heads: Tensor, mean_gate: Tensor) -> Tensor:
    """What slots add to the unembedding's input at weight 1, up to the final norm's scale: (slot, width).

    `heads` (slot,) matters only if heads are concatenated, and `mean_gate` (out_dim,) only if there is a gate.
    """
    memory = model.memories[layer]
    directions = model.values(layer, slots)
    if memory.config.combine == "concat":
        in_place = nn.functional.one_hot(heads.to(model.device), memory.config.heads)
        directions = (in_place[:, :, None] * directions[:, None, :]).flatten(1)
    if memory.config.gate:
        directions = memory.gate_out(directions * mean_gate.to(directions))
    if model.final_norm is None:
        return directions
    gain, centres = _norm_effect(model.final_norm, directions)
    if centres:
        directions = directions - directions.mean(1, keepdim=True)
    return directions * gain


def _norm_effect(norm: nn.Module, directions: Tensor) -> tuple[Tensor, bool]:
    """A norm's gain (width,), and whether it subtracts the mean.

    Both are measured, because norms differ in form: Gemma's gain, for one, is 1 + weight.
    """
    signs = (-1.0) ** torch.arange(directions.shape[1], device=directions.device)
    normal = (signs - signs.mean()) / signs.std(correction=0)  # with mean 0 and variance 1, only the gain changes it
    inputs = 16 * torch.stack([normal, -normal, normal + 1])  # large, so that the norm's epsilon counts for nothing
    plus, minus, shifted = norm(inputs.to(next(norm.parameters(), directions).dtype)).float()
    gain = (plus - minus) / (2 * normal)  # the bias cancels
    return gain.to(directions.dtype), bool((shifted - plus).norm() < 0.05 * gain.norm())


@torch.no_grad()
def typical_pushes(model: LanguageModel, directions: Tensor) -> Tensor:
    """For each token, the root mean square of the changes that `directions` make to its logit: (vocabulary,)."""
    if model.unembedding is None:
        return torch.zeros(0)
    rows, directions = model.unembedding[: len(model.tokenizer)].float(), directions.float()
    moments, centre = directions.T @ directions / len(directions), rows.mean(0)
    squares = [(((chunk - centre) @ moments) * (chunk - centre)).sum(1) for chunk in rows.split(4096)]
    return torch.cat(squares).clamp(min=1e-20).sqrt().cpu()


@torch.no_grad()
def pushes(model: LanguageModel, directions: Tensor, typical: Tensor) -> Iterator[Tensor]:
    """(slot, vocabulary) in chunks, centred, since raising every logit alike changes nothing."""
    if model.unembedding is not None:
        for chunk in directions.split(512):
            changes = (chunk @ model.unembedding[: len(model.tokenizer)].T).float()
            yield changes.sub_(changes.mean(1, keepdim=True)).div_(typical.to(changes))
