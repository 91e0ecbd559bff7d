"""A small causal transformer that can hold a memory in any of its layers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor, nn

from pkm_explore.attention import LeanAttention
from pkm_explore.errors import UserError
from pkm_explore.memory import ProductKeyMemory
from pkm_explore.products import FastLinear


@dataclass(frozen=True)
class TransformerConfig:
    vocabulary: int
    """Number of distinct tokens."""
    context: int
    """Most tokens that it reads at once."""
    layers: int
    width: int
    heads: int
    """Heads of attention. A memory's own are among `memory`."""
    attention: str = "standard"
    """A kind of `LeanAttention`."""
    memory_layers: tuple[int, ...] = ()
    """The layers, counted from 0, that hold a memory."""
    memory: dict[str, Any] = field(default_factory=dict)
    """Arguments of each `ProductKeyMemory`."""
    memory_beside: bool = True
    """Put a memory beside its layer's feed-forward block (Kim and Jung 2020), not in its place."""

    def __post_init__(self) -> None:
        if not set(self.memory_layers) <= set(range(self.layers)):
            raise UserError(f"Memory layers must be between 0 and {self.layers - 1}, not {list(self.memory_layers)}")

    def without_memories(self) -> "TransformerConfig":
        """Of the twin, which has a feed-forward block wherever a memory took the place of one."""
        return replace(self, memory_layers=())

    @classmethod
    def from_json(cls, settings: dict[str, Any]) -> "TransformerConfig":
        return cls(**{**settings, "memory_layers": tuple(settings["memory_layers"])})


class Block(nn.Module):
    def __init__(self, config: TransformerConfig, has_memory: bool) -> None:
        super().__init__()
        width = config.width
        self.attention_norm = nn.RMSNorm(width, eps=1e-6)
        self.attention = LeanAttention(width, config.heads, config.attention, config.context, causal=True, rotary=True)
        self.feed_forward_norm = nn.RMSNorm(width, eps=1e-6)
        self.feed_forward = None
        if config.memory_beside or not has_memory:
            self.feed_forward = nn.Sequential(FastLinear(width, 4 * width), nn.GELU(), FastLinear(4 * width, width))
        self.memory = ProductKeyMemory(width, **config.memory) if has_memory else None

    def dense_part(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Attention and the feed-forward block. Gives their result, and the input that a memory shares with them."""
        x = x + self.attention(self.attention_norm(x))
        normed = self.feed_forward_norm(x)
        if self.feed_forward is not None:
            x = x + self.feed_forward(normed)
        return x, normed

    def forward(self, x: Tensor, dense_part: Callable = dense_part) -> Tensor:
        """Training may pass a compiled `dense_part`. The memory stays outside it, as it has kernels of its own."""
        x, normed = dense_part(self, x)
        if self.memory is not None:
            x = x + self.memory(normed)
        return x


class Transformer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(config.vocabulary, config.width)
        self.blocks = nn.ModuleList(Block(config, layer in config.memory_layers) for layer in range(config.layers))
        self.final_norm = nn.RMSNorm(config.width, eps=1e-6)
        self.unembedding = FastLinear(config.width, config.vocabulary, bias=False)

    def hidden(self, ids: Tensor, dense_part: Callable = Block.dense_part) -> Tensor:
        """(batch, length) -> (batch, length, width), ready for the unembedding."""
        x = self.embedding(ids)
        for block in self.blocks:
            x = block(x, dense_part)
        return self.final_norm(x)

    def forward(self, ids: Tensor) -> Tensor:
        """(batch, length) -> logits (batch, length, vocabulary)"""
        return self.unembedding(self.hidden(ids))

    def memories(self) -> dict[int, ProductKeyMemory]:
        return {layer: self.blocks[layer].get_submodule("memory") for layer in self.config.memory_layers}  # type: ignore[misc]
