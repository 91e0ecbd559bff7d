"""Reading and updating rows of a value table on a CPU.

Rows lie at random places in a large table, so the time goes in waiting for memory. Each loop therefore asks for a
row some reads before it needs it, and reads four at a time where it can.
"""

import numpy as np
from numpy import ndarray
from torch import Tensor

from pkm_explore.memory.kernels import reading_work
from pkm_explore.memory.kernels.simd import (
    LANES,
    Vector,
    add_scaled,
    clear,
    dot,
    get,
    helper,
    kernel,
    load,
    multiply_add,
    prefetch,
    put,
    splat,
    store,
    total,
    vectors,
)
from pkm_explore.memory.kernels.threads import in_parallel
from pkm_explore.memory.rows import BagGradients, RowState, RowStep

AHEAD = 8
NORM, ADD, UPDATE = range(3)

Four = tuple[int, int, int, int]


def weighted_sum(table: Tensor, slots: Tensor, weights: Tensor) -> Tensor:
    sums = table.new_empty((len(slots), table.shape[1]))
    _read(True, table, slots, weights, sums)
    return sums


def row_dots(table: Tensor, slots: Tensor, gradient: Tensor) -> Tensor:
    dots = table.new_empty(slots.shape)
    _read(False, table, slots, dots, gradient)
    return dots


def _read(summing: bool, table: Tensor, slots: Tensor, by_read: Tensor, by_bag: Tensor) -> None:
    arrays = [part.detach().numpy() for part in (table, slots, by_read, by_bag)]
    if arrays[1].view(np.uint64).max() >= len(table):  # unsigned, a negative slot is a huge one
        raise IndexError(f"a slot is out of range for a table of {len(table)} rows")
    in_parallel(_read_bags, len(slots), reading_work(slots, table.shape[1]), summing, *arrays)


class KernelRowSums:
    """As `RowSums`, but a row's gradient is summed in the cache each time it is needed, and never stored."""

    def __init__(self, bags: BagGradients) -> None:
        self.bags = bags
        # A read's row in the upper half and its number in the lower. NumPy sorts these with vector instructions.
        self.by_row = bags.slots.numpy().ravel() << 32
        self.by_row += np.arange(len(self.by_row))
        self.by_row.sort()

    def norm(self) -> Tensor:
        squares = self.bags.gradient.new_zeros(len(self.by_row), 1)
        self._for_each_row(NORM, squares)
        return squares.sum().sqrt()

    def add_to(self, dense: Tensor) -> None:
        self._for_each_row(ADD, dense)

    def update(self, table: Tensor, state: RowState, scale: Tensor | None, step: RowStep) -> None:
        factor = 1.0 if scale is None else scale.item()
        self._for_each_row(UPDATE, table, state, (factor, step.lr, 1 - step.beta, step.eps, step.weight_decay))

    def _for_each_row(
        self, job: int, target: Tensor, state: RowState | None = None, settings: tuple[float, ...] = (0.0,) * 5
    ) -> None:
        if job != NORM and not 0 <= self.by_row[0] >> 32 <= self.by_row[-1] >> 32 < len(target):
            raise IndexError(f"a slot is out of range for a table of {len(target)} rows")
        _, weights, gradient = self.bags
        unused = (gradient.new_empty(0),) * 2
        arrays = (part.detach().numpy() for part in (weights, gradient, target, *(state or unused)))
        work = reading_work(self.bags.slots, gradient.shape[1])
        in_parallel(_for_each_row, len(self.by_row), work, job, self.by_row, *arrays, *settings)


@kernel
def _read_bags(
    start: int, stop: int, summing: bool, table: ndarray, slots: ndarray, by_read: ndarray, by_bag: ndarray
) -> None:
    """Sum a bag's rows, weighted by `by_read`, into `by_bag`. Or the reverse: dot them with `by_bag` into `by_read`."""
    size, width = slots.shape[1], table.shape[1]
    by_fours = size - size % 4 if width % LANES == 0 else 0
    for bag in range(start, stop):
        if summing:
            clear(by_bag, bag * width, width)
        for read in range(bag * size, bag * size + by_fours, 4):
            rows, later = _four_rows(slots, read, width), _four_rows(slots, min(read + AHEAD, stop * size - 4), width)
            if summing:
                _add_four(table, rows, later, by_read, read, by_bag, bag * width)
            else:
                _dot_four(table, rows, later, by_read, read, by_bag, bag * width)
        for read in range(bag * size + by_fours, (bag + 1) * size):
            row, soon = get(slots, read) * width, get(slots, min(read + AHEAD, stop * size - 1)) * width
            if summing:
                add_scaled(by_bag, bag * width, get(by_read, read), table, row, width, None, soon)
            else:
                put(by_read, read, dot(by_bag, bag * width, table, row, width, soon))


@helper
def _four_rows(slots: ndarray, at: int, width: int) -> Four:
    a, b, c, d = get(slots, at), get(slots, at + 1), get(slots, at + 2), get(slots, at + 3)
    return a * width, b * width, c * width, d * width


@helper
def _load_four(table: ndarray, rows: Four, later: Four, column: int) -> tuple[Vector, ...]:
    for row in later:
        prefetch(table, row + column)
    a, b, c, d = rows
    return load(table, a + column), load(table, b + column), load(table, c + column), load(table, d + column)


@helper
def _add_four(table: ndarray, rows: Four, later: Four, weights: ndarray, read: int, sums: ndarray, at: int) -> None:
    w0, w1 = splat(get(weights, read)), splat(get(weights, read + 1))
    w2, w3 = splat(get(weights, read + 2)), splat(get(weights, read + 3))
    for column in range(0, table.shape[1], LANES):
        a, b, c, d = _load_four(table, rows, later, column)
        part = multiply_add(w1, b, multiply_add(w0, a, load(sums, at + column)))
        store(sums, at + column, multiply_add(w3, d, multiply_add(w2, c, part)))


@helper
def _dot_four(table: ndarray, rows: Four, later: Four, dots: ndarray, read: int, gradient: ndarray, at: int) -> None:
    s0 = s1 = s2 = s3 = splat(0.0)
    for column in range(0, table.shape[1], LANES):
        (a, b, c, d), x = _load_four(table, rows, later, column), load(gradient, at + column)
        s0, s1, s2, s3 = multiply_add(x, a, s0), multiply_add(x, b, s1), multiply_add(x, c, s2), multiply_add(x, d, s3)
    put(dots, read, total(s0))
    put(dots, read + 1, total(s1))
    put(dots, read + 2, total(s2))
    put(dots, read + 3, total(s3))


@kernel
def _for_each_row(
    start: int, stop: int, job: int, by_row: ndarray, weights: ndarray, gradient: ndarray, target: ndarray,
    mean_square: ndarray, correction: ndarray, scale: float, lr: float, rate: float, eps: float, decay: float,
) -> None:  # fmt: skip
    """Do the whole of each row whose first read is in the range, so that no two threads share a row."""
    reads, size, width = len(by_row), np.uint32(weights.shape[1]), gradient.shape[1]
    summed = vectors(width // LANES + 1, np.float32)
    place = start
    while 0 < place < stop and by_row[place] >> 32 == by_row[place - 1] >> 32:
        place += 1
    ahead, rows_ahead = place, 0
    while place < stop:
        row = by_row[place] >> 32
        clear(summed, 0, width)
        while place < reads and by_row[place] >> 32 == row:
            read, later = np.uint32(get(by_row, place)), np.uint32(get(by_row, min(place + AHEAD, reads - 1)))
            bag, later_bag = np.int64(read // size), np.int64(later // size)
            add_scaled(summed, 0, get(weights, read), gradient, bag * width, width, None, later_bag * width)
            place += 1

        while ahead < stop and rows_ahead < AHEAD:
            ahead += 1
            rows_ahead += ahead == reads or get(by_row, ahead) >> 32 != get(by_row, ahead - 1) >> 32
        rows_ahead -= 1
        later_at = (get(by_row, min(ahead, reads - 1)) >> 32) * width
        if job == NORM:
            put(target, place - 1, dot(summed, 0, summed, 0, width))
        elif job == ADD:
            add_scaled(target, row * width, np.float32(1), summed, 0, width, later_at)
        else:
            square = np.float32(scale * scale * dot(summed, 0, summed, 0, width) / width)
            if square != 0:
                mean_square[row] += rate * (square - mean_square[row])
                correction[row] += rate * (1 - correction[row])
                deviation = np.sqrt(mean_square[row] / max(correction[row], 1e-12)) + eps
                if decay != 0:
                    add_scaled(target, row * width, np.float32(-lr * decay), target, row * width, width, later_at)
                add_scaled(target, row * width, np.float32(-lr * scale / deviation), summed, 0, width, later_at)
