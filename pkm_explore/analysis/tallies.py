"""Running summaries of reads, slot by slot, in memory that does not grow with the text."""

import torch
from torch import Tensor


class BestReads:
    """For each slot, the reads of highest priority so far. With random priorities they are a uniform sample."""

    def __init__(self, slots: int, keep: int) -> None:
        self.priorities = torch.full((slots, keep), -1.0)
        self.starts = torch.full((slots, keep), -1)
        self.lengths = torch.zeros(slots, keep, dtype=torch.uint8)
        self.weights = torch.zeros(slots, keep)

    def add(self, slots: Tensor, priorities: Tensor, starts: Tensor, lengths: Tensor, weights: Tensor) -> None:
        """All are (read,)."""
        keep = self.priorities.shape[1]
        entering = (priorities > self.priorities[slots, -1]).nonzero()[:, 0]
        touched, places = slots[entering].unique(return_inverse=True)
        groups = torch.cat([torch.arange(len(touched)).repeat_interleave(keep), places])
        held = (self.priorities, self.starts, self.lengths, self.weights)
        pooled = [
            torch.cat([old[touched].flatten(), new[entering]])
            for old, new in zip(held, (priorities, starts, lengths, weights), strict=True)
        ]
        order, ranks = _rank_within(groups, pooled[0])
        for old, pool in zip(held, pooled, strict=True):
            old[touched] = pool[order[ranks < keep]].view(-1, keep)


class TokenWeights:
    """The weight that each token gave each slot. Exact up to `most_pairs`; past that the lightest pairs are dropped."""

    def __init__(self, slots: int, vocabulary: int, most_pairs: int = 8_000_000) -> None:
        self.slots, self.vocabulary, self.most_pairs = slots, vocabulary, most_pairs
        self.pairs, self.weights = [torch.zeros(0, dtype=torch.long)], [torch.zeros(0)]

    def add(self, slots: Tensor, ids: Tensor, weights: Tensor) -> None:
        self.pairs.append(slots * self.vocabulary + ids)
        self.weights.append(weights)
        if sum(map(len, self.pairs[1:])) > self.most_pairs // 2:
            self._merge()

    def heaviest(self, count: int, slot_weights: Tensor) -> tuple[Tensor, Tensor]:
        """Each slot's heaviest tokens (slot, count), and their shares of `slot_weights`."""
        self._merge()
        slots, ids = self.pairs[0] // self.vocabulary, self.pairs[0] % self.vocabulary
        order, ranks = _rank_within(slots, self.weights[0])
        order, ranks = order[ranks < count], ranks[ranks < count]
        top_ids, shares = torch.zeros(self.slots, count, dtype=torch.int32), torch.zeros(self.slots, count)
        top_ids[slots[order], ranks] = ids[order].int()
        shares[slots[order], ranks] = self.weights[0][order] / slot_weights[slots[order]]
        return top_ids, shares

    def _merge(self) -> None:
        pairs, places = torch.cat(self.pairs).unique(return_inverse=True)
        weights = torch.zeros(len(pairs)).index_add_(0, places, torch.cat(self.weights))
        if len(pairs) > self.most_pairs:
            # Light for its own slot, so that a rarely read slot keeps its tokens.
            slots = pairs // self.vocabulary
            heaviest = torch.zeros(self.slots).scatter_reduce_(0, slots, weights, "amax")
            kept = (weights / heaviest[slots]).topk(self.most_pairs, sorted=False).indices
            pairs, weights = pairs[kept], weights[kept]
        self.pairs, self.weights = [pairs], [weights]


def _rank_within(groups: Tensor, priorities: Tensor) -> tuple[Tensor, Tensor]:
    """The order that sorts by group and then by falling priority, and in that order each item's rank in its group."""
    order = priorities.argsort(descending=True, stable=True)
    order = order[groups[order].argsort(stable=True)]
    counts = groups.bincount()
    return order, torch.arange(len(order)) - (counts.cumsum(0) - counts)[groups[order]]
