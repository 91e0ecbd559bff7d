"""Sum a value table's gradient for the rows that were read, and update those rows. No cost grows with the table."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.memory.kernels import kernels_for, reading_work


class BagGradients(NamedTuple):
    """One backward pass through a table: row `slots[b, i]` has the gradient `weights[b, i] * gradient[b]`."""

    slots: Tensor  # (bag, read)
    weights: Tensor  # (bag, read)
    gradient: Tensor  # (bag, width)


class RowState(NamedTuple):
    """What the optimiser keeps, in float32 or better: a 16-bit mean would underflow, or never move."""

    mean_square: Tensor  # (row,), a moving mean of the squared gradient
    correction: Tensor  # (row,), the same mean of ones, which corrects for the start at zero


class RowStep(NamedTuple):
    """The settings of one update."""

    lr: float
    beta: float
    eps: float
    weight_decay: float


class RowSums:
    """The distinct rows that were read, and the summed gradient of each."""

    def __init__(self, bags: BagGradients) -> None:
        precise = torch.promote_types(bags.gradient.dtype, torch.float32)
        slots, order = bags.slots.flatten().sort(stable=True)
        self.rows, counts = slots.unique_consecutive(return_counts=True)
        # The forward pass turned round: now each row sums over the bags that read it.
        readers, starts = order // bags.slots.shape[1], counts.cumsum(0) - counts
        weights, gradient = bags.weights.flatten()[order].to(precise), bags.gradient.to(precise)
        self.gradient = F.embedding_bag(readers, gradient, starts, per_sample_weights=weights, mode="sum")

    def norm(self) -> Tensor:
        return self.gradient.norm(dim=1).norm()

    def add_to(self, dense: Tensor) -> None:
        dense.index_add_(0, self.rows, self.gradient.to(dense.dtype))

    def update(self, table: Tensor, state: RowState, scale: Tensor | None, step: RowStep) -> None:
        """Move each row against its gradient (times `scale`, from clipping), in units of its usual size."""
        rows, gradient = self.rows, self.gradient if scale is None else self.gradient * scale
        square = gradient.square().mean(1)
        was_read = (square != 0).to(square.dtype)  # a row read only by padding was not read
        rate = (1 - step.beta) * was_read
        state.mean_square[rows] = mean_square = state.mean_square[rows].lerp(square, rate)
        state.correction[rows] = correction = state.correction[rows].lerp(torch.ones_like(rate), rate)
        deviation = (mean_square / correction.clamp(min=1e-12)).sqrt() + step.eps
        change = gradient * (-step.lr / deviation[:, None])
        if step.weight_decay:
            change -= step.lr * step.weight_decay * was_read[:, None] * table[rows]
        table.index_add_(0, rows, change.to(table.dtype))


def sum_by_row(bags: BagGradients) -> RowSums:
    """The sums, held by a kernel if there is one."""
    kernels = kernels_for(reading_work(bags.slots, bags.gradient.shape[1]), *bags)
    if kernels is None:
        return RowSums(bags)
    return kernels.KernelRowSums(BagGradients(*(part.contiguous() for part in bags)))


def joined(passes: list[BagGradients]) -> BagGradients:
    """Several backward passes as one."""
    if len(passes) == 1:
        return passes[0]
    size = max(bags.slots.shape[1] for bags in passes)
    return BagGradients(*map(torch.cat, zip(*(_padded(bags, size) for bags in passes), strict=True)))


def _padded(bags: BagGradients, size: int) -> BagGradients:
    """Layers that share a table may differ in k. Fill each bag up with its own first slot, at no weight."""
    missing = size - bags.slots.shape[1]
    slots = torch.cat([bags.slots, bags.slots[:, :1].expand(-1, missing)], 1)
    return BagGradients(slots, F.pad(bags.weights, (0, missing)), bags.gradient)
