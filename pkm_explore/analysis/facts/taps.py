"""Find how a result depends on what a memory reads."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import torch
from torch import Tensor

from pkm_explore.memory import ProductKeyMemory
from pkm_explore.memory.probe import Call


class Sensitivity(NamedTuple):
    """A bag is the reads that are added together: one token's, or one head's if the heads are concatenated."""

    slots: Tensor  # (bag, read)
    weights: Tensor  # (bag, read)
    gradients: Tensor  # (bag, value_dim), of the result with respect to each bag's weighted sum
    tokens: Tensor  # (bag,), the place of its token in the flattened batch


class Tap:
    """A probe that adds `extra(slots, weights)` to the sums of every memory that uses one table, and watches them."""

    def __init__(self, memory: ProductKeyMemory, extra: Callable[[Tensor, Tensor], Tensor] | None = None) -> None:
        self.table, self.extra = memory.values, extra
        self._calls: list[tuple[Call, Tensor]] = []

    def __call__(self, call: Call) -> Tensor | None:
        if call.layer.values is not self.table:
            return None
        slots, weights = call.layer.bags(call.slots, call.weights.detach())
        sums = self.extra(slots, weights) if self.extra else weights.new_zeros(len(slots), self.table.shape[1])
        self._calls.append((call, sums.requires_grad_()))
        return call.output + call.layer.gated(call.input, sums.to(call.output.dtype))

    def sensitivity(self, result: Tensor) -> Sensitivity:
        return sensitivities(result, [self])[0]

    def _sensitivity(self, gradients: list[Tensor]) -> Sensitivity:
        bags = [call.layer.bags(call.slots, call.weights.detach().float()) for call, _ in self._calls]
        most = max(slots.shape[1] for slots, _ in bags)  # layers that share a table may differ in k
        slots, weights = (
            torch.cat([torch.nn.functional.pad(part, (0, most - part.shape[1])) for part in parts])
            for parts in zip(*bags, strict=True)
        )
        tokens = [torch.arange(len(sums)) // (len(sums) // len(call.input)) for call, sums in self._calls]
        return Sensitivity(slots, weights, torch.cat(gradients).float(), torch.cat(tokens).to(slots.device))


def sensitivities(result: Tensor, taps: Collection[Tap]) -> list[Sensitivity]:
    """For several tables, from one backward pass."""
    gradients = iter(torch.autograd.grad(result, [sums for tap in taps for _, sums in tap._calls]))
    return [tap._sensitivity([next(gradients) for _ in tap._calls]) for tap in taps]
