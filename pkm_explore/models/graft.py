"""A pretrained model with a memory added: in place of one feed-forward block, or beside it to hold facts."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from pkm_explore.errors import UserError
from pkm_explore.memory import ProductKeyMemory
from pkm_explore.memory.probe import Call
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.pretrained import Base
from pkm_explore.models.pretrained_network import PretrainedNetwork
from pkm_explore.models.tokenizer import Tokenizer
from pkm_explore.models.written_table import WrittenTable


@dataclass(frozen=True)
class GraftConfig:
    base: Base
    layer: int
    """The layer, counted from 0, that gets the memory."""
    context: int
    """Most tokens that the model is given at once."""
    memory: dict[str, Any]
    """Arguments of the `ProductKeyMemory`."""
    beside: bool = False
    """Keep the block, and put a fact memory beside it."""

    @property
    def notice(self) -> str:
        if self.beside:
            return (
                f"This memory was added beside layer {self.layer} and its facts were written into it afterwards. "
                "It shows how a memory can hold facts, not where a pretrained model keeps its own."
            )
        return (
            f"This memory was trained afterwards to imitate the feed-forward block of layer {self.layer}; "
            "it was not there in pretraining."
        )


class StandIn(nn.Module):
    """The block's mean output, plus a memory that has only the differences from it to learn.

    Beside a block that is kept, the mean stays zero.
    """

    block_mean: Tensor

    def __init__(self, width: int, memory: dict[str, Any]) -> None:
        super().__init__()
        self.memory = ProductKeyMemory(width, **memory)
        self.register_buffer("block_mean", torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return self.memory(x) + self.block_mean


class Beside(nn.Module):
    def __init__(self, block: nn.Module, added: nn.Module) -> None:
        super().__init__()
        self.block, self.added = block, added

    def forward(self, x: Tensor) -> Tensor:
        return self.added(x) + self.block(x)


class Graft(PretrainedNetwork):
    def __init__(self, config: GraftConfig, pretrained: Any) -> None:
        super().__init__(pretrained)
        self.config = config
        blocks, width = self.blocks, pretrained.config.hidden_size
        if not 0 <= config.layer < len(blocks):
            raise UserError(f"{config.base.name} has layers 0 to {len(blocks) - 1}, not {config.layer}")
        self.original_block = blocks[config.layer].mlp
        if config.beside:
            table = WrittenTable(config.memory["sub_keys"] ** 2, width)
            self.stand_in = StandIn(width, {**config.memory, "values": table})
            blocks[config.layer].mlp = Beside(self.original_block, self.stand_in)
        else:
            self.stand_in = blocks[config.layer].mlp = StandIn(width, config.memory)
        self.eval()

    def as_original(self, call: Call) -> Tensor:
        """A probe under which the model computes what it did before the graft."""
        if self.config.beside:
            return torch.zeros_like(call.output)
        return self.original_block(call.input) - self.stand_in.block_mean

    def language_model(self, tokenizer: Tokenizer) -> LanguageModel:
        model = self.described(tokenizer, {self.config.layer: self.stand_in.memory}, self.config.context)
        zeros = torch.zeros(self.pretrained.config.hidden_size)  # which leaves the block's mean
        return replace(model, mean_outputs={self.config.layer: zeros})
