"""Reading and updating rows of a value table on a CPU.

Rows lie at random places in a large table, so the time goes in waiting for memory. Each loop therefore asks for a
row some reads before it needs it.
"""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.memory.kernels.simd import LANES, add_scaled, clear, dot, get, kernel, put, vectors
from pkm_explore.memory.kernels.threads import in_parallel
from pkm_explore.memory.rows import Read, RowState

AHEAD = 8
NORM, ADD, UPDATE = range(3)


def weighted_sum(table: Tensor, slots: Tensor, weights: Tensor) -> Tensor:
    """PyTorch's own kernel already reads rows as fast as memory gives them."""
    return F.embedding_bag(slots, table.detach(), per_sample_weights=weights.detach(), mode="sum")


def row_dots(table: Tensor, slots: Tensor, gradient: Tensor) -> Tensor:
    dots = table.new_empty(slots.shape)
    arrays = (part.detach().numpy() for part in (table, slots, gradient, dots))
    in_parallel(_row_dots, len(slots), 8 * slots.numel() * table.shape[1], *arrays)
    return dots


class RowGradient:
    """As in `rows.py`, but a row's gradient is summed in the cache each time it is needed, and never stored."""

    def __init__(self, read: Read) -> None:
        self.read = read
        # A read's row in the upper half and its number in the lower. NumPy sorts these with vector instructions.
        self.by_row = read.slots.numpy().ravel() << 32
        self.by_row += np.arange(len(self.by_row))
        self.by_row.sort()

    def norm(self) -> Tensor:
        squares = self.read.gradient.new_zeros(len(self.by_row), 1)
        self._for_each_row(NORM, squares)
        return squares.sum().sqrt()

    def add_to(self, dense: Tensor) -> None:
        self._for_each_row(ADD, dense)

    def update(self, table: Tensor, state: RowState, scale: Tensor | None, lr: float, beta: float, eps: float) -> None:
        self._for_each_row(UPDATE, table, state, (1.0 if scale is None else scale.item(), lr, 1 - beta, eps))

    def _for_each_row(
        self, job: int, target: Tensor, state: RowState | None = None, settings: tuple[float, ...] = (0.0,) * 4
    ) -> None:
        if job != NORM and not 0 <= self.by_row[0] >> 32 <= self.by_row[-1] >> 32 < len(target):
            raise IndexError("a slot lies outside the table")
        _, weights, gradient = self.read
        unused = (gradient.new_empty(0),) * 2
        arrays = (part.detach().numpy() for part in (weights, gradient, target, *(state or unused)))
        work = 8 * len(self.by_row) * gradient.shape[1]
        in_parallel(_for_each_row, len(self.by_row), work, job, self.by_row, *arrays, *settings)


@kernel
def _row_dots(start, stop, table, slots, gradient, dots):
    """The forward pass has checked these slots."""
    size, width = slots.shape[1], table.shape[1]
    for bag in range(start, stop):
        for read in range(bag * size, (bag + 1) * size):
            later = get(slots, min(read + AHEAD, stop * size - 1))
            put(dots, read, dot(gradient, bag * width, table, get(slots, read) * width, width, later * width))


@kernel
def _for_each_row(start, stop, job, by_row, weights, gradient, target, mean_square, correction, scale, lr, rate, eps):
    """Do the whole of each row whose first read is in the range, so that no two threads share a row."""
    reads, size, width = len(by_row), np.uint32(weights.shape[1]), gradient.shape[1]
    total = vectors(width // LANES + 1, np.float32)
    place = start
    while 0 < place < stop and by_row[place] >> 32 == by_row[place - 1] >> 32:
        place += 1
    ahead, rows_ahead = place, 0
    while place < stop:
        row = by_row[place] >> 32
        clear(total, 0, width)
        while place < reads and by_row[place] >> 32 == row:
            read, later = np.uint32(get(by_row, place)), np.uint32(get(by_row, min(place + AHEAD, reads - 1)))
            bag, later_bag = np.int64(read // size), np.int64(later // size)
            add_scaled(total, 0, get(weights, read), gradient, bag * width, width, None, later_bag * width)
            place += 1

        while ahead < stop and rows_ahead < AHEAD:
            ahead += 1
            rows_ahead += ahead == reads or get(by_row, ahead) >> 32 != get(by_row, ahead - 1) >> 32
        rows_ahead -= 1
        later_at = (get(by_row, min(ahead, reads - 1)) >> 32) * width
        if job == NORM:
            put(target, place - 1, dot(total, 0, total, 0, width))
        elif job == ADD:
            add_scaled(target, row * width, np.float32(1), total, 0, width, later_at)
        else:
            square = np.float32(scale * scale * dot(total, 0, total, 0, width) / width)
            if square != 0:
                mean_square[row] += rate * (square - mean_square[row])
                correction[row] += rate * (1 - correction[row])
                deviation = np.sqrt(mean_square[row] / max(correction[row], 1e-12)) + eps
                add_scaled(target, row * width, np.float32(-lr * scale / deviation), total, 0, width, later_at)
