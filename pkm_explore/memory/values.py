"""The table of values."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pkm_explore.memory.gradient import WithTableGradient
from pkm_explore.memory.kernels.autograd import fast_weighted_sum
from pkm_explore.memory.resettable import Resettable


class ValueTable(Resettable):
    """One learned row for each slot. Several layers may share a table."""

    def __init__(self, slots: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(slots, width))
        self.reset_own_tensors()
        self.register_state_dict_post_hook(_save_once)
        self.register_load_state_dict_pre_hook(_load_once)

    def reset_own_tensors(self) -> None:
        nn.init.normal_(self.weight, std=self.weight.shape[1] ** -0.5)

    @property
    def shape(self) -> tuple[int, int]:
        """(slots, width)"""
        slots, width = self.weight.shape
        return slots, width

    def rows_at(self, slots: Tensor) -> Tensor:
        """(slot,) -> (slot, width)"""
        return self.weight[slots]

    def forward(self, slots: Tensor, weights: Tensor) -> Tensor:
        """Weighted sums of rows: (bag, read) twice -> (bag, width)."""
        table = self.weight
        weights = weights.to(table.dtype)
        if not _gets_sparse_gradient(table):
            return weighted_sum(table, slots, weights)
        return WithTableGradient.apply(weighted_sum(table.detach(), slots, weights), table, slots, weights.detach())


def weighted_sum(table: Tensor, slots: Tensor, weights: Tensor) -> Tensor:
    if table.dtype == torch.bfloat16 and weights.requires_grad:  # on CUDA, embedding_bag lacks this gradient
        return torch.einsum("br,brw->bw", weights, F.embedding(slots, table))
    sums = fast_weighted_sum(table, slots, weights)
    return F.embedding_bag(slots, table, per_sample_weights=weights, mode="sum") if sums is None else sums


def ask_for_sparse_gradient(table: Tensor) -> None:
    """Like `sparse=True` on an `nn.Embedding`, this changes how the gradient is stored, and not what it is."""
    table.sparse_gradient = True  # type: ignore[attr-defined]


def _gets_sparse_gradient(table: Tensor) -> bool:
    if not (torch.is_grad_enabled() and table.requires_grad and getattr(table, "sparse_gradient", False)):
        return False
    # These all work on a gradient's memory, so they need an ordinary tensor.
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    if distributed and not getattr(table, "rows_are_exchanged", False):  # as `distribute` arranges
        return False
    return not (torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active())


def _save_once(table: ValueTable, state: dict[str, Any], prefix: str, _: Any) -> None:
    """List a shared table under its first name only, as safetensors refuses to save one tensor under two."""
    name = f"{prefix}weight"
    earlier = (state[other] for other in state if other != name and other.endswith("values.weight"))
    if name in state and any(_same_memory(state[name], tensor) for tensor in earlier):
        del state[name]


def _same_memory(first: Tensor, second: Tensor) -> bool:
    return first.untyped_storage() is second.untyped_storage() and first.storage_offset() == second.storage_offset()


def _load_once(table: ValueTable, state: dict[str, Any], prefix: str, *details: Any) -> None:
    """A shared table that has been loaded under one name is not missing under its others."""
    _, _, missing_names, _, _ = details  # each call of load_state_dict makes one such list, so it identifies the call
    name = f"{prefix}weight"
    if name in state:
        vars(table)["_loaded_by"] = missing_names
    elif vars(table).get("_loaded_by") is missing_names:
        state[name] = table.weight
