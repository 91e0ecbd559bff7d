"""Train a model in several processes, which send each other only what their tokens read of a table.

`DistributedDataParallel` averages every gradient in full, and a table's is large and mostly zeros. So the tables are
kept from it. For them, each process sends the parts of its `TableGradient`: which rows each token read, with which
weights, and the gradient of that token's output. Every process then makes the same update from the same parts.
"""

from typing import Any
from weakref import ref

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pkm_explore.errors import UserError
from pkm_explore.memory.gradient import GradientParts, TableGradient
from pkm_explore.memory.query_norm import RunningNorm
from pkm_explore.memory.rows import BagGradients, joined
from pkm_explore.memory.values import ValueTable, ask_for_sparse_gradient


def distribute(module: nn.Module, **options: Any) -> DistributedDataParallel:
    """Use this in place of `DistributedDataParallel(module, **options)`, for a module that holds memories."""
    if not dist.is_initialized():
        raise UserError("Call torch.distributed.init_process_group() first, in a program that torchrun has started")
    if options.keys() & {"process_group", "device_mesh"}:
        raise UserError("distribute works with all processes. For some of them, use DistributedDataParallel itself")
    share_statistics(module)
    tables = [part.weight for part in module.modules() if isinstance(part, ValueTable) and part.weight.requires_grad]
    parallel = _parallel_without(tables, module, options)
    for table in tables:
        dist.broadcast(table.detach(), src=0)
        _average_after_backward(table, parallel)
    return parallel


def share_statistics(module: nn.Module) -> None:
    """In training, let every query norm in `module` count the tokens of all processes as one batch."""
    for part in module.modules():
        if isinstance(part, RunningNorm):
            part.total = _total_over_processes


def _parallel_without(tables: list[nn.Parameter], module: nn.Module, options: dict[str, Any]) -> Any:
    weights = module.named_parameters(remove_duplicate=False)
    names = [name for name, weight in weights if any(weight is table for table in tables)]
    theirs = getattr(module, "_ddp_params_and_buffers_to_ignore", [])
    vars(module)["_ddp_params_and_buffers_to_ignore"] = [*theirs, *names]
    try:
        return DistributedDataParallel(module, **options)
    finally:
        vars(module)["_ddp_params_and_buffers_to_ignore"] = theirs


def _average_after_backward(table: Tensor, parallel: DistributedDataParallel) -> None:
    wrapper = ref(parallel)  # weak, or the table and the wrapper would keep each other in memory for ever

    def average(table: Tensor) -> None:
        inside_no_sync = (parallel := wrapper()) is not None and not parallel.require_backward_grad_sync
        if table.grad is not None and dist.is_initialized() and not inside_no_sync:
            table.grad = averaged(table.grad)

    ask_for_sparse_gradient(table)
    vars(table)["rows_are_exchanged"] = True
    table.register_post_accumulate_grad_hook(average)


@torch.no_grad()
def averaged(gradient: Tensor) -> Tensor:
    """The mean of a table's gradient over all processes, sent in parts unless sending it whole takes fewer bytes."""
    processes, bags = dist.get_world_size(), None
    if isinstance(gradient, TableGradient) and not gradient.is_filled:
        bags = joined(gradient.parts.scaled_passes())
    # The processes must agree on the way, and their batches may differ in size. -1 says that one has no parts.
    shapes = _gathered(torch.tensor((-1, -1) if bags is None else bags.slots.shape, device=gradient.device))
    count, reads = shapes.amax(0).tolist()
    numbers_in_parts = (processes - 1) * count * (2 * reads + gradient.shape[1])
    numbers_if_whole = 2 * (processes - 1) / processes * gradient.numel()
    if bags is None or shapes.min() < 0 or numbers_in_parts > numbers_if_whole:
        whole = gradient.to_dense()
        dist.all_reduce(whole)
        return whole / processes

    def from_all(part: Tensor, width: int) -> Tensor:
        """What is filled in to make the sizes equal reads row 0 with no weight, which counts as not reading it."""
        return _gathered(F.pad(part, (0, width - part.shape[1], 0, count - len(part)))).flatten(0, 1)

    everyones = BagGradients(
        from_all(bags.slots.int(), reads).long(),
        from_all(bags.weights, reads),
        from_all(bags.gradient, gradient.shape[1]) / processes,
    )
    return TableGradient(GradientParts([everyones]), gradient.shape, gradient.dtype, gradient.device)


def _gathered(own: Tensor) -> Tensor:
    """(...) -> (process, ...)"""
    gathered = own.new_empty(dist.get_world_size(), *own.shape)
    dist.all_gather(list(gathered), own.contiguous())
    return gathered


def _total_over_processes(own: Tensor) -> Tensor:
    return _Total.apply(own) if dist.is_initialized() else own  # the model may outlive its processes


class _Total(torch.autograd.Function):
    """Every process's loss depends on the total, so the total's gradient is summed over them too."""

    @staticmethod
    def forward(ctx: Any, own: Tensor) -> Tensor:
        total = own.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _Total.apply(gradient)
