"""Other ways to store facts, and which of a block's numbers one input touches."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pkm_explore.memory import ProductKeyMemory, reference_path


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.keys, self.values = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.values(self.keys(x).relu())


class Experts(nn.Module):
    """A mixture of feed-forward blocks, of which each input takes the best k."""

    def __init__(self, width: int, experts: int, hidden: int, k: int) -> None:
        super().__init__()
        self.k, self.router = k, nn.Linear(width, experts, bias=False)
        self.all_experts = FeedForward(width, experts * hidden)

    def gates(self, x: Tensor) -> Tensor:
        """(token, neuron): the weight of each neuron's expert, which is 0 unless it was chosen."""
        scores = self.router(x)
        best, chosen = scores.topk(self.k)
        hidden = self.all_experts.keys.out_features // self.router.out_features
        return torch.zeros_like(scores).scatter(1, chosen, best.softmax(-1)).repeat_interleave(hidden, 1)

    def forward(self, x: Tensor) -> Tensor:
        # At this size it is quicker to run every expert and multiply most by 0 than to skip them.
        return self.all_experts.values(self.all_experts.keys(x).relu() * self.gates(x))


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


@reference_path()
@torch.no_grad()
def parts_of(block: nn.Module, x: Tensor) -> list[Part]:
    """`x` (width,) is one input."""

    def all_of(*weights: Tensor) -> Part:
        return Part("finding", torch.ones(sum(map(torch.numel, weights)) // len(x), dtype=torch.bool))

    if isinstance(block, Cache):
        return [all_of(block.states)]
    if isinstance(block, Experts):
        active = block.gates(x[None])[0] > 0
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
