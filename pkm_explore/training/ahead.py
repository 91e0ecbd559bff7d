"""Make batches ahead of time in other processes. A GPU learns from them many times faster than one core makes them."""

import os
import sys
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import torch
from torch.utils.data import DataLoader

Batch = TypeVar("Batch")


def spare_cores(device: torch.device) -> int:
    """On a CPU, training needs every core itself. Only Linux can safely fork a process, which is how workers start."""
    return max(len(os.sched_getaffinity(0)) - 1, 0) if device.type != "cpu" and sys.platform == "linux" else 0


class Ahead(Generic[Batch]):
    """Calling it is the same as calling `make`, but quick as long as each number follows the last."""

    def __init__(self, make: Callable[[int], Batch], end: int, workers: int) -> None:
        self.make, self.end, self.workers = make, end, workers
        self._next: int | None = None
        self._batches: Iterator[Batch] = iter(())

    def __call__(self, number: int) -> Batch:
        if not self.workers:
            return self.make(number)
        if number != self._next:
            numbers = range(number, self.end)
            loader = DataLoader(
                numbers, None, num_workers=self.workers, collate_fn=self.make, multiprocessing_context="fork"
            )
            self._batches = iter(loader)
        self._next = number + 1
        return next(self._batches)
