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
from pkm_explore.memory.gradient import update_rows
from pkm_explore.memory.rows import RowState, RowStep
from pkm_explore.memory.values import ValueTable, ask_for_sparse_gradient


def make_optimizer(
    module: nn.Module,
    lr: float = 1e-3,
    value_lr: float | None = None,
    max_grad_norm: float | None = None,
    weight_decay: float = 0.0,
) -> "MemoryOptimizer":
    """An optimiser for all of `module`. Values learn at `value_lr`, by default ten times `lr`, as each is seldom read.

    `max_grad_norm` clips the gradients before each step. `weight_decay` is AdamW's, but a row of values decays only
    in the steps in which it was read.
    """
    if not isinstance(module, nn.Module):
        raise UserError("make_optimizer takes the module itself, not its parameters")
    tables = {id(part.weight): part.weight for part in module.modules() if isinstance(part, ValueTable)}
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in module.parameters() if id(weight) not in tables], "lr": lr},
        {"params": list(tables.values()), "lr": 10 * lr if value_lr is None else value_lr, "row_wise": True},
    ]
    groups = [group | {"weight_decay": weight_decay} for group in groups if group["params"]]
    return MemoryOptimizer(groups, lr, max_grad_norm)


class MemoryOptimizer(torch.optim.Optimizer):
    """A parameter group with `row_wise=True` holds value tables. The other groups get AdamW."""

    def __init__(self, groups: list[dict[str, Any]], lr: float = 1e-3, max_grad_norm: float | None = None) -> None:
        if max_grad_norm is not None and not max_grad_norm > 0:
            raise UserError(f"max_grad_norm must be positive, not {max_grad_norm}")
        if not all(group.get("lr", lr) >= 0 for group in groups):
            raise UserError("lr and value_lr must not be negative")
        if not all(group.get("weight_decay", 0) >= 0 for group in groups):
            raise UserError("weight_decay must not be negative")
        defaults = {"lr": lr, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0, "row_wise": False, "fused": True}
        super().__init__(groups, defaults)
        self.max_grad_norm = max_grad_norm

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        self._ask_for_sparse_gradients()

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        if self.max_grad_norm is not None:
            weights = [weight for group in self.param_groups for weight in group["params"]]
            nn.utils.clip_grad_norm_(weights, self.max_grad_norm)
        for group in self.param_groups:
            if group["row_wise"]:
                self._row_wise(group)
            else:
                self._adamw(group)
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._ask_for_sparse_gradients()  # a copied optimiser has copies of the tables

    def _ask_for_sparse_gradients(self) -> None:
        for group in self.param_groups:
            if group["row_wise"]:
                for table in group["params"]:
                    ask_for_sparse_gradient(table)

    def _row_wise(self, group: dict[str, Any]) -> None:
        step = RowStep(*map(float, (group["lr"], group["betas"][1], group["eps"], group["weight_decay"])))
        for table in group["params"]:
            if table.grad is not None:
                state = RowState(*map(_own_rows, self._row_state(table)))
                update_rows(_own_rows(table), _own_rows(table.grad), state, step)

    def _row_state(self, table: Tensor) -> RowState:
        if not self.state[table]:
            precise = torch.promote_types(table.dtype, torch.float32)
            column = table.detach()[:, 0]  # under FSDP, it is divided between the processes as the table is
            self.state[table] = {name: torch.zeros_like(column, dtype=precise) for name in RowState._fields}
        return RowState(**self.state[table])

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


def _own_rows(tensor: Any) -> Tensor:
    """FSDP gives each process some of the rows. A row's update needs no other row, so each can work alone."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor
