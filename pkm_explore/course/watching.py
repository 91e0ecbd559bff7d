"""Watches the PyTorch calls of an answer, so that a check can tell how it got its result."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class WorkMeter(TorchFunctionMode):
    """Counts the numbers in the tensors that are made. A clock would punish slow laptops.

    A view of an argument, or the argument itself, is no new tensor. If there is a `limit` on the total, passing it
    raises `too_much` at once, so that a wasteful answer need not be waited for.
    """

    def __init__(self, limit: float = torch.inf, too_much: Exception | None = None) -> None:
        super().__init__()
        self.limit, self.too_much = limit, too_much
        self.total = self.largest = 0
        self.used_autograd = False

    def __torch_function__(self, function: Callable, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        result = function(*arguments, **options)
        given = {_storage(tensor) for tensor in _tensors([*arguments, *options.values()])}
        for tensor in _tensors(result):
            self.used_autograd |= tensor.requires_grad
            if _storage(tensor) not in {*given, None}:
                self.total += tensor.numel()
                self.largest = max(self.largest, tensor.numel())
        if self.too_much and self.total > self.limit:
            raise self.too_much
        return result


class SteadyLeastSquares(TorchFunctionMode):
    """Gives `torch.linalg.lstsq` a driver, if the answer names none.

    On a matrix with a column of zeros, the default driver returns a different result from one call to the next, and
    mostly a wrong one. That is no mistake of the learner's.
    """

    stepped_in = False

    def __torch_function__(self, function: Callable, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        if function is torch.linalg.lstsq and options.get("driver") in (None, "gelsy"):
            options, self.stepped_in = options | {"driver": "gelsd"}, True
        return function(*arguments, **options)


def _tensors(thing: Any) -> Iterator[Tensor]:
    if isinstance(thing, Tensor):
        yield thing
    elif isinstance(thing, tuple | list):
        for part in thing:
            yield from _tensors(part)


def _storage(tensor: Tensor) -> int | None:
    """Where its numbers lie. None for a sparse tensor, or one inside `torch.vmap`, which have no such place."""
    try:
        return tensor.untyped_storage().data_ptr()
    except (NotImplementedError, RuntimeError):
        return None
