"""Running summaries of reads, slot by slot, in memory that does not grow with the text."""

from typing import NamedTuple

import torch
from torch import Tensor

FEWEST_PENDING = 200_000  # reads that are worth a sort


class TokenPlaces(NamedTuple):
    """Each is (token,)."""

    starts: Tensor
    lengths: Tensor
    next_ids: Tensor


class HeldReads(NamedTuple):
    """Each is (read,), or in a table (slot, keep)."""

    slots: Tensor
    priorities: Tensor
    weights: Tensor
    starts: Tensor
    lengths: Tensor
    next_ids: Tensor


class BestReads:
    """For each slot, the reads of highest priority so far. With random priorities they are a uniform sample."""

    def __init__(self, slots: int, keep: int) -> None:
        self.keep = keep
        self.floors = torch.zeros(slots)  # the priority that a read must beat, once its slot has `keep` of them
        self._held: list[HeldReads] = []
        self._pending: list[HeldReads] = []

    def add(self, slots: Tensor, priorities: Tensor, weights: Tensor, tokens: Tensor, places: TokenPlaces) -> None:
        """The first four are (read,). Priorities are positive, and `tokens` says which of `places` made each read."""
        entering = (priorities > self.floors.index_select(0, slots)).nonzero()[:, 0]
        own, tokens = (part[entering] for part in (slots, priorities, weights)), tokens[entering]
        self._pending.append(HeldReads(*own, *(part[tokens] for part in places)))
        if _count(self._pending) > max(_count(self._held), FEWEST_PENDING):
            self.held()

    def held(self) -> HeldReads:
        """By slot, and then by falling priority."""
        if self._pending:
            pooled = HeldReads(*map(torch.cat, zip(*self._held, *self._pending, strict=True)))
            order, ranks = _rank_within(pooled.slots, pooled.priorities)
            kept, last = order[ranks < self.keep], order[ranks == self.keep - 1]
            self.floors[pooled.slots[last]] = pooled.priorities[last]
            self._held, self._pending = [HeldReads(*(part[kept] for part in pooled))], []
        return self._held[0]

    def table(self) -> HeldReads:
        """A row for each slot. Where it has too few reads, `starts` is −1 and the rest are 0."""
        held = self.held()
        ranks = _ranks_in_sorted(held.slots)
        table = HeldReads(*(part.new_zeros(len(self.floors), self.keep) for part in held))
        table.starts.fill_(-1)
        for rows, part in zip(table, held, strict=True):
            rows[held.slots, ranks] = part
        return table


class TokenWeights:
    """The weight that each token gave each slot. Exact up to `most_pairs`; past that the lightest pairs are dropped."""

    def __init__(self, slots: int, vocabulary: int, most_pairs: int = 8_000_000) -> None:
        from scipy.sparse import csr_array

        self.most_pairs = most_pairs
        self.sums = csr_array((slots, vocabulary), dtype="float32")
        self.pending: list[tuple[Tensor, Tensor, Tensor]] = []

    def add(self, slots: Tensor, ids: Tensor, weights: Tensor) -> None:
        self.pending.append((slots.int(), ids.int(), weights))
        if sum(len(weights) for *_, weights in self.pending) > self.most_pairs:
            self._merge()

    def heaviest(self, count: int, slot_weights: Tensor) -> tuple[Tensor, Tensor]:
        """Each slot's heaviest tokens (slot, count), and their shares of `slot_weights`."""
        self._merge()
        slots, ids, weights = self._pairs()
        order, ranks = _rank_within(slots, weights)
        order, ranks = order[ranks < count], ranks[ranks < count]
        top_ids, shares = (
            torch.zeros(len(slot_weights), count, dtype=torch.int32),
            torch.zeros(len(slot_weights), count),
        )
        top_ids[slots[order], ranks] = ids[order].int()
        shares[slots[order], ranks] = weights[order] / slot_weights[slots[order]]
        return top_ids, shares

    def _merge(self) -> None:
        from scipy.sparse import coo_array

        if self.pending:
            rows, columns, added = (torch.cat(part).numpy() for part in zip(*self.pending, strict=True))
            self.sums += coo_array((added, (rows, columns)), self.sums.shape).tocsr()
            self.pending = []
        if self.sums.nnz > self.most_pairs:
            # Light for its own slot, so that a rarely read slot keeps its tokens.
            slots, _, weights = self._pairs()
            heaviest = torch.zeros(self.sums.shape[0]).scatter_reduce_(0, slots, weights, "amax")
            lightest = (weights / heaviest[slots]).numpy().argpartition(-self.most_pairs)[: -self.most_pairs]
            self.sums.data[lightest] = 0
            self.sums.eliminate_zeros()

    def _pairs(self) -> tuple[Tensor, Tensor, Tensor]:
        pairs = self.sums.tocoo()
        return torch.from_numpy(pairs.row).long(), torch.from_numpy(pairs.col), torch.from_numpy(pairs.data)


def _count(parts: list[HeldReads]) -> int:
    return sum(len(part.slots) for part in parts)


def _rank_within(groups: Tensor, priorities: Tensor) -> tuple[Tensor, Tensor]:
    """The order that sorts by group and then by falling priority, and in that order each item's rank in its group."""
    # The bits of positive floats sort as the floats do, so one sort of whole numbers serves for both.
    keys = (groups << 32) - priorities.view(torch.int32)
    order = torch.from_numpy(keys.numpy().argsort())  # NumPy's sort is several times as fast as PyTorch's
    return order, _ranks_in_sorted(groups[order])


def _ranks_in_sorted(groups: Tensor) -> Tensor:
    counts = groups.bincount()
    return torch.arange(len(groups)) - (counts.cumsum(0) - counts)[groups]
