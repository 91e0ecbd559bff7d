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
    """Gives what `make` gives, and is quick as long as each number follows the last."""

    def __init__(self, make: Callable[[int], Batch], workers: int) -> None:
        self.make, self.workers = make, workers
        self._coming: dict[int, Iterator[Batch]] = {}  # by the number that it gives next

    def batch(self, number: int, steps: int) -> Batch:
        if not self.workers:
            return self.make(number)
        batches = self._coming.pop(number, None) or self._start(range(number, steps))
        self._coming = {number + 1: batches} if number + 1 < steps else {}  # the workers end once nothing holds them
        return next(batches)

    def _start(self, numbers: range) -> Iterator[Batch]:
        loader: DataLoader = DataLoader(
            numbers,  # type: ignore[arg-type]
            batch_size=None,
            collate_fn=self.make,  # type: ignore[arg-type]
            num_workers=self.workers,
            multiprocessing_context="fork",
            generator=torch.Generator(),  # or it would draw from the caller's random numbers
        )
        return iter(loader)
