"""Other ways to store facts, and which of a block's numbers one input touches."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pkm_explore.memory import ProductKeyMemory


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.keys, self.values = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.values(self.keys(x).relu())


class Experts(nn.Module):
    """A mixture of feed-forward blocks. Each input goes through the best k, weighted by a softmax of their scores."""

    def __init__(self, width: int, experts: int, hidden: int, k: int) -> None:
        super().__init__()
        self.hidden, self.k, self.router = hidden, k, nn.Linear(width, experts)
        self.experts = nn.ModuleList(FeedForward(width, hidden) for _ in range(experts))

    def forward(self, x: Tensor) -> Tensor:
        scores, chosen = self.router(x).topk(self.k)  # (token, k)
        weights, output = scores.softmax(-1), torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            tokens, ranks = (chosen == number).nonzero().T
            output = output.index_add(0, tokens, weights[tokens, ranks, None] * expert(x[tokens]))
        return output

    def imbalance(self, x: Tensor) -> Tensor:
        """The Switch Transformer's extra loss. It is 1 when the experts share the inputs evenly."""
        scores = self.router(x)
        chosen = scores.topk(self.k).indices.flatten()
        load = chosen.bincount(minlength=len(self.experts)) / len(chosen)
        return len(self.experts) * load @ scores.softmax(-1).mean(0)


class Cache(nn.Module):
    """Keeps every state with its label. Gives the probability of each label, by a vote among similar states."""

    def __init__(self, states: Tensor, labels: Tensor, sharpness: float = 50) -> None:
        super().__init__()
        self.states, self.labels, self.sharpness = F.normalize(states, dim=1), labels, sharpness

    def forward(self, x: Tensor) -> Tensor:
        weights = (self.sharpness * F.normalize(x, dim=1) @ self.states.T).softmax(-1)
        return weights @ F.one_hot(self.labels).float()


class Part(NamedTuple):
    role: str
    """"finding" or "reading"."""
    touched: Tensor
    """For each of its vectors, whether the input is multiplied by it. A vector is as wide as the input."""


class BlockCost(NamedTuple):
    stored: int
    """Numbers, without biases and gains."""
    multiplications: int
    """For one input."""


@torch.no_grad()
def parts_of(block: nn.Module, x: Tensor) -> list[Part]:
    """`x` (width,) is one input."""

    def all_of(*weights: Tensor) -> Part:
        return Part("finding", torch.ones(sum(map(torch.numel, weights)) // len(x), dtype=torch.bool))

    if isinstance(block, Cache):
        return [all_of(block.states)]
    if isinstance(block, Experts):
        chosen = torch.isin(torch.arange(len(block.experts)), block.router(x).topk(block.k).indices)
        active = chosen.repeat_interleave(block.hidden)
        return [all_of(block.router.weight), Part("finding", active), Part("reading", active)]
    if isinstance(block, ProductKeyMemory):
        read = torch.isin(torch.arange(block.config.slots), block.search(block.queries(x[None])).slots)
        return [all_of(block.query.weight, block.keys), Part("reading", read)]
    assert isinstance(block, FeedForward)
    return [all_of(block.keys.weight), all_of(block.values.weight)._replace(role="reading")]


def cost_of(block: nn.Module, width: int) -> BlockCost:
    parts = parts_of(block, torch.ones(width))
    touched = [int(part.touched.sum()) for part in parts]
    if isinstance(block, ProductKeyMemory):  # a slot that two heads choose is read twice
        touched[-1] = block.config.heads * block.config.k
    return BlockCost(width * sum(len(part.touched) for part in parts), width * sum(touched))
