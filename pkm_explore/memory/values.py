"""The table of values, and how its gradient reaches an optimiser."""

from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Read(NamedTuple):
    """One backward pass through a table: row `slots[b, i]` has the gradient `weights[b, i] * gradient[b]`."""

    slots: Tensor  # (bag, read)
    weights: Tensor  # (bag, read)
    gradient: Tensor  # (bag, width)


class ReadLog(list[Read]):
    """A table's gradient since the last step, in a form whose size does not depend on the table's."""


# By id of the table's weight. The optimiser owns each log, so a table has ordinary gradients again once it is gone.
read_logs: WeakValueDictionary[int, ReadLog] = WeakValueDictionary()


class ValueTable(nn.Module):
    """One learned row for each slot. Several layers may share a table."""

    def __init__(self, slots: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(slots, width).normal_(std=width**-0.5))

    def forward(self, slots: Tensor, weights: Tensor) -> Tensor:
        """Weighted sums of rows: (bag, read) twice -> (bag, width)."""
        weights = weights.to(self.weight.dtype)
        if not (torch.is_grad_enabled() and self.weight.requires_grad and id(self.weight) in read_logs):
            return weighted_sum(self.weight, slots, weights)
        return weighted_sum(self.weight.detach(), slots, weights) + _LogRead.apply(self.weight, slots, weights.detach())


def weighted_sum(table: Tensor, slots: Tensor, weights: Tensor) -> Tensor:
    return F.embedding_bag(slots, table, per_sample_weights=weights, mode="sum")


def row_gradients(reads: list[Read]) -> tuple[Tensor, Tensor]:
    """The distinct rows that were read (row,), and the summed gradient of each (row, width)."""
    gradient = torch.cat([read.gradient for read in reads])
    weights = torch.cat([read.weights.flatten() for read in reads])
    bag_sizes = torch.cat([torch.full_like(read.slots[:, 0], read.slots.shape[1]) for read in reads])
    bags = torch.repeat_interleave(bag_sizes)
    slots, order = torch.cat([read.slots.flatten() for read in reads]).sort(stable=True)
    rows, counts = slots.unique_consecutive(return_counts=True)
    # The forward pass turned round: now each row sums over the bags that read it.
    starts = counts.cumsum(0) - counts
    return rows, F.embedding_bag(bags[order], gradient, starts, per_sample_weights=weights[order], mode="sum")


def add_to_dense_gradient(table: Tensor, reads: list[Read]) -> None:
    if reads:
        if table.grad is None:
            table.grad = torch.zeros_like(table)
        table.grad.index_add_(0, *row_gradients(reads))


class _LogRead(torch.autograd.Function):
    """Zero in the forward pass. In the backward pass it logs the read, where autograd would fill a whole table."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, slots: Tensor, weights: Tensor) -> Tensor:
        ctx.table = table
        ctx.save_for_backward(slots, weights)
        return table.new_zeros(()).expand(len(slots), table.shape[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, None]:
        slots, weights = ctx.saved_tensors
        read = Read(slots, weights, gradient.detach().clone(memory_format=torch.contiguous_format))
        log = read_logs.get(id(ctx.table))
        if log is None:  # the optimiser went away between the two passes
            add_to_dense_gradient(ctx.table, [read])
        else:
            log.append(read)
        return None, None, None
