"""A value table's gradient as a tensor that is filled in only when something needs all of it.

A batch reads few of a table's rows, so the gradient is mostly zeros. PyTorch's own sparse tensors would hold a whole
row for every read, and most optimisers refuse them. `TableGradient` has the table's shape and behaves as an ordinary
tensor, but holds only who read which row. Adding two, scaling one and taking its norm keep it so. That is all that
accumulation and clipping do. Any other operation first fills it in.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils._pytree import tree_map_only

from pkm_explore.memory.rows import BagGradients, RowState, RowStep, RowSums, joined, sum_by_row

aten = torch.ops.aten

MOST_NUMBERS = 2**24  # backward passes may pile up to this size, or to the table's if that is larger


@dataclass
class GradientParts:
    """`scale` times the sum of `passes`, until it is filled in. From then on it is `dense`."""

    passes: list[BagGradients] = field(default_factory=list)
    scale: Tensor | None = None
    dense: Tensor | None = None
    _sums: RowSums | None = None

    def sums(self) -> RowSums:
        """Kept, because clipping and the update both need them."""
        if self._sums is None:
            self._sums = sum_by_row(joined(self.passes))
        return self._sums

    def scaled_passes(self) -> list[BagGradients]:
        if self.scale is None:
            return self.passes
        return [bags._replace(gradient=bags.gradient * self.scale) for bags in self.passes]


class TableGradient(Tensor):
    parts: GradientParts
    """An object of its own, since `detach()` and `.data` give second tensors that must see the same changes."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, parts: GradientParts, shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Any:
        gradient = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        gradient.parts = parts
        return gradient

    @property
    def is_filled(self) -> bool:
        return self.parts.dense is not None

    def to_dense(self, *_: Any, **__: Any) -> Tensor:
        """Fill the gradient in, and return it as an ordinary tensor. A change to that is a change to this."""
        if self.parts.dense is None:
            with torch.inference_mode(False), torch.no_grad():
                dense = torch.zeros(self.shape, dtype=self.dtype, device=self.device)
                self.parts.sums().add_to(dense)
                self._become(GradientParts(dense=dense if self.parts.scale is None else dense.mul_(self.parts.scale)))
        assert self.parts.dense is not None
        return self.parts.dense

    @classmethod
    def __torch_dispatch__(cls, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """PyTorch hands every operation on such a tensor to this method."""
        if operation is aten.detach.default:
            return args[0]._with(args[0].parts)
        if not kwargs and (result := _without_filling(operation, *args)) is not None:
            return result
        args, kwargs = tree_map_only(cls, cls.to_dense, (args, kwargs or {}))
        return operation(*args, **kwargs)

    def _with(self, parts: GradientParts) -> "TableGradient":
        return TableGradient(parts, self.shape, self.dtype, self.device)

    def _become(self, parts: GradientParts) -> "TableGradient":
        vars(self.parts).update(vars(parts))
        return self

    # These reach for a tensor's memory without going through an operation.

    def numpy(self, *, force: bool = False) -> Any:
        return self.to_dense().numpy(force=force)

    def tolist(self) -> Any:
        return self.to_dense().tolist()

    def data_ptr(self) -> int:
        return self.to_dense().data_ptr()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.to_dense().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.to_dense().clone()

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self.to_dense())

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, new: Tensor) -> None:
        dense = new.to_dense().detach()
        Tensor.data.__set__(self, dense)  # type: ignore[attr-defined]
        self.parts = GradientParts(dense=dense)


def _without_filling(operation: Any, first: Any = None, *others: Any) -> Tensor | None:
    """The result of an operation that can be done on the parts, or None."""
    if operation is aten.mul.Tensor and not _is_unfilled(first):
        first, others = others[0], (first,)
    if not _is_unfilled(first):
        return None
    parts = first.parts
    if operation is aten.linalg_vector_norm.default and others in ((), (2,)):
        norm = parts.sums().norm()
        return (norm if parts.scale is None else norm * parts.scale.abs()).to(first.dtype)
    if operation is aten.zero_.default:
        return first._become(GradientParts([BagGradients(*(part[:0] for part in parts.passes[0]))]))
    if operation is aten.clone.default:
        return first._with(GradientParts(parts.passes, parts.scale))
    if operation in (aten.add.Tensor, aten.add_.Tensor):
        result = _sum(first, *others)
    elif operation in (aten.mul.Tensor, aten.mul_.Tensor):
        result = _product(first, *others)
    else:
        return None
    if result is None:
        return None
    return first._become(result) if operation in (aten.add_.Tensor, aten.mul_.Tensor) else first._with(result)


def _is_unfilled(tensor: Any) -> bool:
    return isinstance(tensor, TableGradient) and not tensor.is_filled


def _sum(first: TableGradient, second: Any) -> GradientParts | None:
    if not _is_unfilled(second) or (second.shape, second.dtype) != (first.shape, first.dtype):
        return None
    passes = first.parts.scaled_passes() + second.parts.scaled_passes()
    if sum(part.numel() for bags in passes for part in bags) > max(first.numel(), MOST_NUMBERS):
        return None  # the filled gradient is smaller by now, and it grows no further
    return GradientParts(passes)


def _product(gradient: TableGradient, factor: Any) -> GradientParts | None:
    """The gradient times one number, as in clipping, or times a number for each row, as in masking rows."""
    parts = gradient.parts
    if isinstance(factor, TableGradient) or torch.result_type(parts.passes[0].gradient, factor) != gradient.dtype:
        return None
    precise = torch.promote_types(gradient.dtype, torch.float32)
    factor = torch.as_tensor(factor, dtype=precise, device=gradient.device)
    if factor.ndim == 0:
        return GradientParts(parts.passes, factor * (1 if parts.scale is None else parts.scale), _sums=parts._sums)
    if factor.shape == (len(gradient), 1):
        passes = [bags._replace(weights=bags.weights * factor[bags.slots, 0]) for bags in parts.passes]
        return GradientParts(passes, parts.scale)
    return None


def update_rows(table: Tensor, gradient: Tensor, state: RowState, step: RowStep) -> None:
    """Update the rows whose gradient is not zero, whether it is a `TableGradient` or an ordinary tensor."""
    if isinstance(gradient, TableGradient) and not gradient.is_filled:
        parts = gradient.parts
    else:
        dense = gradient.to_dense()
        rows = dense.any(1).nonzero()
        parts = GradientParts([BagGradients(rows, dense.new_ones(rows.shape), dense[rows[:, 0]])])
    sums = parts.sums() if table.is_contiguous() else RowSums(joined(parts.passes))  # kernels need rows in one piece
    sums.update(table, state, parts.scale, step)
    torch.autograd.graph.increment_version(table)  # autograd does not see a kernel write


class WithTableGradient(torch.autograd.Function):
    """Passes on `sums`, which were read from `table` out of autograd's sight, and gives the table its gradient."""

    @staticmethod
    def forward(ctx: Any, sums: Tensor, table: Tensor, slots: Tensor, weights: Tensor) -> Tensor:
        ctx.shape = table.shape
        ctx.save_for_backward(slots, weights)
        return sums.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        # Copies, since the originals may be written to before the optimiser's step.
        copies = (part.clone(memory_format=torch.contiguous_format) for part in (*ctx.saved_tensors, gradient))
        parts = GradientParts([BagGradients(*copies)])
        return gradient, TableGradient(parts, ctx.shape, gradient.dtype, gradient.device), None, None
