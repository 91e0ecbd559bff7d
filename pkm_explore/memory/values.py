"""The table of values, and how its gradient reaches an optimiser."""

from typing import Any
from weakref import WeakValueDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pkm_explore.memory.kernels.autograd import fast_weighted_sum
from pkm_explore.memory.rows import Read, row_gradient

# By id of the table's weight. A table logs its reads only while a row-wise optimiser is there to use them.
_claims: WeakValueDictionary[int, torch.optim.Optimizer] = WeakValueDictionary()


class ValueTable(nn.Module):
    """One learned row for each slot. Several layers may share a table."""

    def __init__(self, slots: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(slots, width).normal_(std=width**-0.5))

    def forward(self, slots: Tensor, weights: Tensor) -> Tensor:
        """Weighted sums of rows: (bag, read) twice -> (bag, width)."""
        table = self.weight
        weights = weights.to(table.dtype)
        if not (torch.is_grad_enabled() and table.requires_grad and id(table) in _claims) or _needs_dense_gradient():
            return weighted_sum(table, slots, weights)
        return weighted_sum(table.detach(), slots, weights) + _LogRead.apply(table, slots, weights.detach())


def _needs_dense_gradient() -> bool:
    """Neither torch.func nor distributed training can see logged reads. The processes' tables would drift apart."""
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return distributed or torch._C._are_functorch_transforms_active()


def weighted_sum(table: Tensor, slots: Tensor, weights: Tensor) -> Tensor:
    sums = fast_weighted_sum(table, slots, weights)
    return F.embedding_bag(slots, table, per_sample_weights=weights, mode="sum") if sums is None else sums


class LoggedTable(nn.Parameter):
    """A table whose gradient waits in `reads` until something asks for `.grad`.

    The row-wise optimiser takes the reads and never asks. Whatever does ask, such as `clip_grad_norm_`, a module's
    `zero_grad` or another optimiser, finds the ordinary gradient, at the ordinary cost.
    """

    @property
    def reads(self) -> list[Read]:
        return self.__dict__.setdefault("_reads", [])

    @property
    def grad(self) -> Tensor | None:
        dense = super().grad
        if reads := self.take_reads():
            if dense is None:
                self.grad = dense = torch.zeros_like(self)
            row_gradient(dense, reads).add_to(dense)
        return dense

    @grad.setter
    def grad(self, dense: Tensor | None) -> None:
        self.take_reads()
        Tensor.grad.__set__(self, dense)  # type: ignore[union-attr]

    def take_reads(self) -> list[Read]:
        return self.__dict__.pop("_reads", [])

    def take_gradient(self) -> list[Read]:
        """The whole gradient as reads, leaving none behind."""
        if super().grad is None:
            return self.take_reads()
        dense, self.grad = self.grad, None
        assert dense is not None
        every_row = torch.arange(len(self), device=self.device)[:, None]
        return [Read(every_row, dense.new_ones(every_row.shape), dense)]


def claim(table: Tensor, optimizer: torch.optim.Optimizer) -> LoggedTable:
    """Have `table` log its reads for as long as `optimizer` lives."""
    table.__class__ = LoggedTable  # in place, since modules and optimisers already hold this object
    assert isinstance(table, LoggedTable)
    _claims[id(table)] = optimizer
    return table


class _LogRead(torch.autograd.Function):
    """Zero in the forward pass. In the backward pass it logs the read, where autograd would fill a whole table."""

    @staticmethod
    def forward(ctx: Any, table: LoggedTable, slots: Tensor, weights: Tensor) -> Tensor:
        ctx.table = table
        ctx.save_for_backward(slots, weights)
        return torch.zeros((), dtype=table.dtype, device=table.device).expand(len(slots), table.shape[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, None]:
        slots, weights = ctx.saved_tensors
        ctx.table.reads.append(Read(slots, weights, gradient.detach().clone(memory_format=torch.contiguous_format)))
        return None, None, None
