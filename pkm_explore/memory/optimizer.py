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

from pkm_explore.errors import UserError
from pkm_explore.memory.rows import RowGradient, RowState, row_gradient
from pkm_explore.memory.values import LoggedTable, ValueTable, claim


def make_optimizer(
    module: nn.Module, lr: float = 1e-3, value_lr: float | None = None, max_grad_norm: float | None = None
) -> "MemoryOptimizer":
    """An optimiser for all of `module`. Values learn at `value_lr`, by default ten times `lr`, as each is seldom read.

    Clip with `max_grad_norm`. `clip_grad_norm_` gives the same result, but builds a gradient as large as the table.
    """
    if not isinstance(module, nn.Module):
        raise UserError("make_optimizer takes the module itself, not its parameters")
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
        self._claim_tables()

    def zero_grad(self, set_to_none: bool = True) -> None:
        for table in self._claim_tables():
            table.grad = None
        super().zero_grad(set_to_none)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        by_row = {
            table: row_gradient(table, reads) for table in self._claim_tables() if (reads := table.take_gradient())
        }
        scale = None if self.max_grad_norm is None else self._clip(list(by_row.values()), self.max_grad_norm)
        for group in self.param_groups:
            if not group["row_wise"]:
                self._adamw(group)
                continue
            for table in group["params"]:
                if table in by_row:
                    settings = float(group["lr"]), float(group["betas"][1]), float(group["eps"])
                    by_row[table].update(table, self._row_state(table), scale, *settings)
                    torch.autograd.graph.increment_version(table)  # autograd does not see a kernel write
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        # PyTorch has just rounded all state to its parameter's dtype, which may be 16-bit.
        for group, saved_group in zip(self.param_groups, state_dict["param_groups"], strict=True):
            for table, number in zip(group["params"], saved_group["params"], strict=True):
                if group["row_wise"] and (saved := state_dict["state"].get(number)):
                    del self.state[table]
                    for name, part in self._row_state(table)._asdict().items():
                        part.copy_(saved[name])

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "max_grad_norm": self.max_grad_norm}

    def _claim_tables(self) -> list[LoggedTable]:
        return [claim(table, self) for group in self.param_groups if group["row_wise"] for table in group["params"]]

    def _row_state(self, table: Tensor) -> RowState:
        if not self.state[table]:
            precise = torch.promote_types(table.dtype, torch.float32)
            self.state[table] = {name: table.new_zeros(len(table), dtype=precise) for name in RowState._fields}
        return RowState(**self.state[table])

    def _clip(self, by_row: list[RowGradient], max_norm: float) -> Tensor:
        """Scale the ordinary gradients down, and return the scale for the rows' update."""
        weights = [weight for group in self.param_groups if not group["row_wise"] for weight in group["params"]]
        dense = [weight.grad for weight in weights if weight.grad is not None]
        norm = nn.utils.get_total_norm(dense + [gradient.norm() for gradient in by_row])
        scale = (max_norm / (norm + 1e-6)).clamp(max=1)
        if dense:
            torch._foreach_mul_(dense, scale)
        return scale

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
