"""AdamW for ordinary weights, and for value tables an update that touches only the rows that were read.

Dense Adam costs time and memory in proportion to the table, and its momentum keeps moving rows that nothing read.
Here a row has no momentum and two numbers of state: a moving mean of its squared gradient, and that mean's bias
correction. Both advance only when the row has a gradient.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.optimizer import register_optimizer_step_pre_hook

from pkm_explore.errors import UserError
from pkm_explore.memory.values import ReadLog, ValueTable, add_to_dense_gradient, read_logs, row_gradients


def make_optimizer(
    module: nn.Module, lr: float = 1e-3, value_lr: float | None = None, max_grad_norm: float | None = None
) -> "MemoryOptimizer":
    """An optimiser for all of `module`. Values learn at `value_lr`, by default ten times `lr`, as each is seldom read.

    The values' gradient is kept in the optimiser and not in `.grad`. So clip with `max_grad_norm`, which covers it,
    and to throw a gradient away without a step call the optimiser's `zero_grad`, not the module's.
    """
    tables = {id(part.weight): part.weight for part in module.modules() if isinstance(part, ValueTable)}
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in module.parameters() if id(weight) not in tables], "lr": lr},
        {"params": list(tables.values()), "lr": 10 * lr if value_lr is None else value_lr, "row_wise": True},
    ]
    return MemoryOptimizer([group for group in groups if group["params"]], lr, max_grad_norm)


class MemoryOptimizer(torch.optim.Optimizer):
    """A parameter group with `row_wise=True` holds value tables. The other groups get AdamW."""

    def __init__(self, groups: list[dict[str, Any]], lr: float = 1e-3, max_grad_norm: float | None = None) -> None:
        if max_grad_norm is not None and not max_grad_norm > 0:
            raise UserError(f"max_grad_norm must be positive, not {max_grad_norm}")
        if not all(group.get("lr", lr) >= 0 for group in groups):
            raise UserError("lr and value_lr must not be negative")
        defaults = {"lr": lr, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0, "row_wise": False, "fused": True}
        super().__init__(groups, defaults)
        self.max_grad_norm = max_grad_norm
        self._logs: dict[Tensor, ReadLog] = {}
        self._claim_tables()

    def zero_grad(self, set_to_none: bool = True) -> None:
        super().zero_grad(set_to_none)
        self._claim_tables()
        for log in self._logs.values():
            log.clear()

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        self._claim_tables()
        by_row = {
            table: _take_gradient(table, log) for table, log in self._logs.items() if log or table.grad is not None
        }
        if self.max_grad_norm is not None:
            self._clip([gradient for _, gradient in by_row.values()], self.max_grad_norm)
        for group in self.param_groups:
            if not group["row_wise"]:
                self._adamw(group)
                continue
            for table in group["params"]:
                if table in by_row:
                    self._update_rows(group, table, *by_row[table])
        return loss

    def _claim_tables(self) -> None:
        """Have the tables log their reads for this optimiser."""
        tables = [table for group in self.param_groups if group["row_wise"] for table in group["params"]]
        self._logs = {table: read_logs.setdefault(id(table), ReadLog()) for table in tables}

    def _clip(self, row_wise: list[Tensor], max_norm: float) -> None:
        dense = [weight.grad for group in self.param_groups if not group["row_wise"] for weight in group["params"]]
        gradients = [gradient for gradient in dense if gradient is not None] + row_wise
        scale = (max_norm / (nn.utils.get_total_norm(gradients) + 1e-6)).clamp(max=1)
        for gradient in gradients:
            gradient.mul_(scale)

    def _adamw(self, group: dict[str, Any]) -> None:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        for weight in weights:
            if not self.state[weight]:
                step = torch.zeros((), dtype=torch.float32, device=weight.device)
                self.state[weight].update(
                    step=step, exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight)
                )
        means, squares, steps = ([self.state[w][name] for w in weights] for name in ("exp_avg", "exp_avg_sq", "step"))
        beta1, beta2 = group["betas"]
        settings = {name: group[name] for name in ("lr", "eps", "weight_decay", "fused")}
        gradients = [weight.grad for weight in weights]
        adamw(
            weights,
            gradients,
            means,
            squares,
            [],
            steps,
            beta1=beta1,
            beta2=beta2,
            amsgrad=False,
            maximize=False,
            **settings,
        )

    def _update_rows(self, group: dict[str, Any], table: Tensor, rows: Tensor, gradient: Tensor) -> None:
        state = self.state[table]
        if not state:
            state.update(mean_square=table.new_zeros(len(table)), correction=table.new_zeros(len(table)))
        square = gradient.square().mean(1)
        rate = (1 - group["betas"][1]) * (square != 0).to(square.dtype)  # a row read only by padding was not read
        state["mean_square"][rows] = mean_square = state["mean_square"][rows].lerp(square, rate)
        state["correction"][rows] = correction = state["correction"][rows].lerp(torch.ones_like(rate), rate)
        deviation = (mean_square / correction.clamp(min=1e-12)).sqrt() + group["eps"]
        table.index_add_(0, rows, gradient * (-group["lr"] / deviation[:, None]))


def _take_gradient(table: Tensor, log: ReadLog) -> tuple[Tensor, Tensor]:
    """Empty the log into (rows, their gradients), together with any `.grad`, such as a penalty on the table leaves."""
    if table.grad is None:
        rows, gradient = row_gradients(log)
    else:
        add_to_dense_gradient(table, log)
        rows = table.grad.any(1).nonzero()[:, 0]
        gradient, table.grad = table.grad[rows], None
    log.clear()
    return rows, gradient


def _hand_tables_over(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Before another kind of optimiser steps a table that ours has claimed, give the table ordinary gradients again."""
    if read_logs and not isinstance(optimizer, MemoryOptimizer):
        for group in optimizer.param_groups:
            for weight in group["params"]:
                if (log := read_logs.pop(id(weight), None)) is not None:
                    add_to_dense_gradient(weight, log)
                    log.clear()


register_optimizer_step_pre_hook(_hand_tables_over)
