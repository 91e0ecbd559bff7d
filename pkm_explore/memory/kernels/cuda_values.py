"""Reading and updating rows of a value table on a GPU. Sums are in float32, and the host never waits."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from pkm_explore.memory.rows import Read, RowState


def weighted_sum(table: Tensor, slots: Tensor, weights: Tensor) -> Tensor:
    (bags, size), (rows, width) = slots.shape, table.shape
    sums = table.new_empty((bags, width))
    with torch.cuda.device_of(table):
        _weighted_sum[bags, triton.cdiv(width, 128)](table, slots, weights, sums, rows, size, width, 32, 128)
    return sums


def row_dots(table: Tensor, slots: Tensor, gradient: Tensor) -> Tensor:
    (bags, size), (rows, width) = slots.shape, table.shape
    dots = table.new_empty((bags, size))
    with torch.cuda.device_of(table):
        _row_dots[bags, triton.cdiv(size, 32)](table, slots, gradient, dots, rows, size, width, 32, 128)
    return dots


class RowGradient:
    """As in `rows.py`, but a row's gradient is summed in registers each time it is needed, and never stored."""

    def __init__(self, read: Read) -> None:
        self.read = read
        self.rows, self.order = read.slots.flatten().int().sort(stable=True)

    def norm(self) -> Tensor:
        squares = self.read.gradient.new_zeros(len(self.rows), dtype=torch.float32)
        self._for_each_row("norm", squares)
        return squares.sum().sqrt()

    def add_to(self, dense: Tensor) -> None:
        self._for_each_row("add", dense)

    def update(self, table: Tensor, state: RowState, scale: Tensor | None, lr: float, beta: float, eps: float) -> None:
        self._for_each_row("update", table, *state, scale, lr, 1 - beta, eps)

    def _for_each_row(self, job: str, target: Tensor, *update: Any) -> None:
        slots, weights, gradient = self.read
        reads, width = len(self.rows), gradient.shape[1]
        block_width = triton.next_power_of_2(width)
        with torch.cuda.device_of(target):
            _for_each_row[(triton.cdiv(reads, 8),)](
                *(self.rows, self.order, weights, gradient, reads, target, len(target), *(update or [None] * 6)),
                *(job, slots.shape[1], width, 8, 4, block_width),
                num_warps=min(max(1, block_width // 256), 16),
            )


@triton.jit
def _load_rows(
    table: tensor, slot: tensor, wanted: tensor, columns: tensor, ROWS: constexpr, WIDTH: constexpr
) -> tensor:
    """(read, column). A slot outside the table reads as NaN, since raising an error would make the host wait."""
    inside = (slot >= 0) & (slot < ROWS)
    mask = (wanted & inside)[:, None] & (columns < WIDTH)[None, :]
    rows = tl.load(table + slot.to(tl.int64)[:, None] * WIDTH + columns[None, :], mask, 0).to(tl.float32)
    return tl.where(inside[:, None], rows, float("nan"))


@triton.jit
def _weighted_sum(
    table: tensor, slots: tensor, weights: tensor, sums: tensor,
    ROWS: constexpr, SIZE: constexpr, WIDTH: constexpr, READS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    bag, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros((READS, COLUMNS), tl.float32)
    for start in range(0, SIZE, READS):
        reads = start + tl.arange(0, READS)
        slot = tl.load(slots + bag * SIZE + reads, reads < SIZE, 0)
        weight = tl.load(weights + bag * SIZE + reads, reads < SIZE, 0).to(tl.float32)
        total += weight[:, None] * _load_rows(table, slot, reads < SIZE, columns, ROWS, WIDTH)
    tl.store(sums + bag * WIDTH + columns, tl.sum(total, 0), columns < WIDTH)


@triton.jit
def _row_dots(
    table: tensor, slots: tensor, gradient: tensor, dots: tensor,
    ROWS: constexpr, SIZE: constexpr, WIDTH: constexpr, READS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    bag, reads = tl.program_id(0).to(tl.int64), tl.program_id(1) * READS + tl.arange(0, READS)
    slot = tl.load(slots + bag * SIZE + reads, reads < SIZE, 0)
    total = tl.zeros((READS, COLUMNS), tl.float32)
    for start in range(0, WIDTH, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        upstream = tl.load(gradient + bag * WIDTH + columns, columns < WIDTH, 0).to(tl.float32)
        total += upstream[None, :] * _load_rows(table, slot, reads < SIZE, columns, ROWS, WIDTH)
    tl.store(dots + bag * SIZE + reads, tl.sum(total, 1), reads < SIZE)


@triton.jit(do_not_specialize=["reads", "target_rows"])
def _for_each_row(
    rows: tensor, order: tensor, weights: tensor, gradient: tensor, reads: tensor, target: tensor, target_rows: tensor,
    mean_squares: tensor, corrections: tensor, scale: tensor, lr: tensor, rate: tensor, eps: tensor,
    JOB: constexpr, SIZE: constexpr, WIDTH: constexpr, SHARE: constexpr, READS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """The reads are sorted by row. A program has SHARE of them, and does the whole of each row that starts there."""
    columns = tl.arange(0, COLUMNS)
    for offset in range(SHARE):
        start = tl.program_id(0).to(tl.int64) * SHARE + offset
        row = tl.load(rows + start, start < reads, -1)
        if (row >= 0) & (row != tl.load(rows + start - 1, (start > 0) & (start < reads), -1)):
            parts, place, more = tl.zeros((READS, COLUMNS), tl.float32), start, row >= 0
            while more:
                places = place + tl.arange(0, READS)
                ours = tl.load(rows + places, places < reads, -1) == row
                read = tl.load(order + places, places < reads, 0)
                weight = tl.load(weights + read, ours, 0).to(tl.float32)
                upstream = gradient + (read // SIZE * WIDTH)[:, None] + columns[None, :]
                parts += weight[:, None] * tl.load(upstream, ours[:, None] & (columns < WIDTH)[None, :], 0)
                place += READS
                more = tl.load(rows + place, place < reads, -1) == row
            total = tl.sum(parts, 0)

            if JOB == "norm":
                tl.store(target + start, tl.sum(total * total, 0))
            elif row < target_rows:
                if JOB == "update":
                    if scale is not None:
                        total *= tl.load(scale)
                    total *= _step_size(
                        tl.sum(total * total, 0) / WIDTH, mean_squares + row, corrections + row, lr, rate, eps
                    )
                cells = target + row.to(tl.int64) * WIDTH + columns
                tl.store(cells, tl.load(cells, columns < WIDTH).to(tl.float32) + total, columns < WIDTH)


@triton.jit
def _step_size(
    square: tensor, mean_square_at: tensor, correction_at: tensor, lr: tensor, rate: tensor, eps: tensor
) -> tensor:
    """Advance a row's state, and return what its gradient is to be multiplied by."""
    mean_square, correction = tl.load(mean_square_at), tl.load(correction_at)
    mean_square += rate * (square - mean_square)
    correction += rate * (1 - correction)
    tl.debug_barrier()  # every warp must have read the state before one of them writes it
    tl.store(mean_square_at, mean_square, square != 0)
    tl.store(correction_at, correction, square != 0)
    return tl.where(square != 0, -lr / (tl.sqrt(mean_square / tl.maximum(correction, 1e-12)) + eps), 0)
