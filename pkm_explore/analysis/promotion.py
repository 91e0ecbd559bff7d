"""Which next tokens a slot promotes: its value, read straight through the final norm's gain and the unembedding.

A push is given in units of the typical slot's push on that same token. In plain logits, the rare word pieces that
every slot moves a long way would top every list.

This is the direct path only. The layers above the memory may add to it or undo it; `slot_effects` measures the whole.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from pkm_explore.analysis.slot_index.index import SlotIndex
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.products import linear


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
    squares = [(linear(chunk - centre, moments) * (chunk - centre)).sum(1) for chunk in rows.split(4096)]
    return torch.cat(squares).clamp(min=1e-20).sqrt().cpu()


@torch.no_grad()
def pushes(model: LanguageModel, directions: Tensor, typical: Tensor) -> Iterator[Tensor]:
    """(slot, vocabulary) in chunks, centred, since raising every logit alike changes nothing."""
    if model.unembedding is not None:
        for chunk in directions.split(128):
            changes = linear(chunk, model.unembedding[: len(model.tokenizer)]).float()
            yield changes.sub_(changes.mean(1, keepdim=True)).div_(typical.to(changes))


@dataclass(frozen=True, eq=False)
class Lens:
    """Gives the pushes of an indexed memory's slots on chosen tokens, which costs far less than on all of them."""

    model: LanguageModel
    layer: int
    heads: Tensor
    """(slot,), the head that reads each most."""
    mean_gate: Tensor
    typical: Tensor

    @classmethod
    def of_index(cls, model: LanguageModel, layer: int, index: SlotIndex) -> "Lens | None":
        if model.unembedding is None:
            return None
        return cls(model, layer, index.head_weights.argmax(1), index.mean_gate, index.typical_pushes)

    def directions(self, slots: Tensor) -> Tensor:
        return output_directions(self.model, self.layer, slots, self.heads[slots], self.mean_gate).float()

    def relative_pushes(self, directions: Tensor, ids: Tensor) -> Tensor:
        """On `ids` (direction, token), as multiples of that direction's usual push, so its length does not matter."""
        rows, centre = self._unembedding, directions @ self._centre
        some = torch.arange(0, len(rows), 1 + len(rows) // 512)
        on_some = (linear(directions, rows[some].float()) - centre[:, None]).cpu() / self.typical[some]
        on_ids = (rows[ids].float() @ directions[:, :, None])[..., 0] - centre[:, None]
        return on_ids.cpu() / self.typical[ids] / on_some.square().mean(1, keepdim=True).sqrt().clamp(min=1e-12)

    @property
    def _unembedding(self) -> Tensor:
        assert self.model.unembedding is not None
        return self.model.unembedding[: len(self.model.tokenizer)].detach()

    @cached_property
    def _centre(self) -> Tensor:
        return self._unembedding.mean(0, dtype=torch.float32)
