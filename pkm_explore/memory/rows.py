"""A value table's gradient, in a form whose size does not depend on the table's, and the update that it makes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.memory.kernels import kernels_for, reading_work


class Read(NamedTuple):
    """One backward pass through a table: row `slots[b, i]` has the gradient `weights[b, i] * gradient[b]`."""

    slots: Tensor  # (bag, read)
    weights: Tensor  # (bag, read)
    gradient: Tensor  # (bag, width)


class RowState(NamedTuple):
    """What the optimiser keeps, in float32 or better: a 16-bit mean would underflow, or never move."""

    mean_square: Tensor  # (row,), a moving mean of the squared gradient
    correction: Tensor  # (row,), the same mean of ones, which corrects for the start at zero


class RowGradient:
    """The distinct rows that were read, and the summed gradient of each."""

    def __init__(self, read: Read) -> None:
        precise = torch.promote_types(read.gradient.dtype, torch.float32)
        slots, order = read.slots.flatten().sort(stable=True)
        self.rows, counts = slots.unique_consecutive(return_counts=True)
        # The forward pass turned round: now each row sums over the bags that read it.
        bags, starts = order // read.slots.shape[1], counts.cumsum(0) - counts
        weights = read.weights.flatten()[order].to(precise)
        self.gradient = F.embedding_bag(bags, read.gradient.to(precise), starts, per_sample_weights=weights, mode="sum")

    def norm(self) -> Tensor:
        return self.gradient.norm(dim=1).norm()

    def add_to(self, dense: Tensor) -> None:
        dense.index_add_(0, self.rows, self.gradient.to(dense.dtype))

    def update(self, table: Tensor, state: RowState, scale: Tensor | None, lr: float, beta: float, eps: float) -> None:
        """Move each row against its gradient (times `scale`, from clipping), in units of its usual size."""
        rows, gradient = self.rows, self.gradient if scale is None else self.gradient * scale
        square = gradient.square().mean(1)
        rate = (1 - beta) * (square != 0).to(square.dtype)  # a row read only by padding was not read
        state.mean_square[rows] = mean_square = state.mean_square[rows].lerp(square, rate)
        state.correction[rows] = correction = state.correction[rows].lerp(torch.ones_like(rate), rate)
        deviation = (mean_square / correction.clamp(min=1e-12)).sqrt() + eps
        table.index_add_(0, rows, (gradient * (-lr / deviation[:, None])).to(table.dtype))


def row_gradient(table: Tensor, reads: list[Read]) -> RowGradient:
    """The sum of one or more reads of `table`, held by a kernel if there is one."""
    read = reads[0]
    if len(reads) > 1:
        size = max(read.slots.shape[1] for read in reads)
        read = Read(*map(torch.cat, zip(*(_padded(read, size) for read in reads), strict=True)))
    kernels = kernels_for(reading_work(read.slots, table.shape[1]), table, read.gradient)
    if kernels is None or not table.is_contiguous():
        return RowGradient(read)
    return kernels.RowGradient(Read(*(part.contiguous() for part in read)))


def _padded(read: Read, size: int) -> Read:
    """Layers that share a table may differ in k. Fill each bag up with its own first slot, at no weight."""
    missing = size - read.slots.shape[1]
    slots = torch.cat([read.slots, read.slots[:, :1].expand(-1, missing)], 1)
    return Read(slots, F.pad(read.weights, (0, missing)), read.gradient)
