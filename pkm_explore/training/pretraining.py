"""The steps that train a transformer from scratch."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pkm_explore.memory import MemoryOptimizer
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.tokenizer import Tokenizer
from pkm_explore.models.transformer import Block, Transformer
from pkm_explore.products import has_bfloat16, linear
from pkm_explore.training.corpus import TokenFile
from pkm_explore.training.loop import descend
from pkm_explore.training.muon import Muon
from pkm_explore.training.presets import TrainRecipe

CPU_CHUNK = 256  # tokens whose logits are made at a time, so that they stay in the cache
NARROWEST_IN_BFLOAT16 = 128  # on a CPU. In a narrower model, converting the numbers costs most of what it saves


class NextTokenLoss(nn.Module):
    """Windows of ids (batch, context + 1) -> the network's mean loss on them."""

    def __init__(self, network: Transformer, compiled: bool) -> None:
        super().__init__()
        self.network = network
        self._dense_part = torch.compile(Block.dense_part, dynamic=False) if compiled else Block.dense_part

    def forward(self, ids: Tensor, scored: Tensor | None = None) -> Tensor:
        """`scored` has the shape of `ids`, and is true at the tokens whose prediction counts. By default all do."""
        unembedding = self.network.unembedding.weight
        device = unembedding.device
        ids = ids.to(device, non_blocking=True)
        with torch.autocast(device.type, torch.bfloat16, enabled=trains_in_bfloat16(self.network)):
            hidden, targets = self.network.train().hidden(ids[:, :-1], self._dense_part).flatten(0, 1), ids[:, 1:]
            targets = targets.flatten()
            if scored is not None:
                places = scored[:, 1:].flatten().nonzero()[:, 0].to(device, non_blocking=True)
                hidden, targets = hidden[places], targets[places]
            if device.type == "cpu":
                return _CrossEntropyByChunks.apply(hidden, unembedding, targets)
            return F.cross_entropy(linear(hidden, unembedding).float(), targets)


class _CrossEntropyByChunks(torch.autograd.Function):
    """The mean cross-entropy. It takes each chunk's gradient at once, so that the next chunk can reuse its memory."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, unembedding: Tensor, targets: Tensor) -> Tensor:
        losses, by_hidden, by_weight = [], [], torch.zeros_like(unembedding)
        for states, own_targets in zip(hidden.split(CPU_CHUNK), targets.split(CPU_CHUNK), strict=True):
            chances, right = linear(states, unembedding).float().softmax(1), (torch.arange(len(states)), own_targets)
            losses.append(-chances[right].clamp(min=1e-30).log())
            chances[right] -= 1  # which makes them the gradient of the loss by the logits
            by_hidden.append(chances @ unembedding)
            by_weight += chances.T @ states
        ctx.save_for_backward(torch.cat(by_hidden) / len(targets), by_weight / len(targets))
        return torch.cat(losses).mean()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        by_hidden, by_weight = ctx.saved_tensors
        return gradient * by_hidden, gradient * by_weight, None


class Pretraining:
    def __init__(
        self, recipe: TrainRecipe, tokenizer: Tokenizer, tokens: TokenFile, device: torch.device, compiled: bool = False
    ) -> None:
        """`compiled` takes the steps through `torch.compile`, which needs a C++ compiler.

        That pays in a long run. The model itself is left uncompiled, so measuring it is the same either way.
        """
        self.recipe, self.tokens, self.compiled = recipe, tokens, compiled
        with torch.random.fork_rng(devices=[]):  # the caller's own random numbers go on as they would have
            torch.default_generator.manual_seed(recipe.seed)
            self.network = network = Transformer(replace(recipe.model, vocabulary=len(tokenizer))).to(device)
        self.loss_on = NextTokenLoss(network, compiled)
        self.model = LanguageModel.of_transformer(network, tokenizer)
        self.optimizers = optimizers_for(network, recipe)
        self.steps = max(1, min(recipe.tokens, recipe.most_passes * tokens.count) // self.tokens_after(1))

    def with_recipe(self, recipe: TrainRecipe) -> "Pretraining":
        """A new run on the same text."""
        return Pretraining(recipe, self.model.tokenizer, self.tokens, self.model.device, self.compiled)

    @property
    def passes(self) -> float:
        """How many times the run goes through the text."""
        return self.tokens_after(self.steps) / self.tokens.count

    def tokens_after(self, steps: int) -> int:
        return steps * self.recipe.batch * self.recipe.model.context

    def batch(self, number: int) -> Tensor:
        recipe = self.recipe
        return self.tokens.windows(number * recipe.batch, recipe.batch, recipe.model.context + 1, recipe.seed)

    def step(self, number: int) -> Tensor:
        return descend(self.optimizers, self.loss_on(self.batch(number)), number, self.steps)


def trains_in_bfloat16(network: Transformer) -> bool:
    """Whether its matrices are multiplied in bfloat16. The weights and their updates stay in float32 either way."""
    device = network.unembedding.weight.device
    return has_bfloat16(device) and (device.type == "cuda" or network.config.width >= NARROWEST_IN_BFLOAT16)


def optimizers_for(network: Transformer, recipe: TrainRecipe) -> list[torch.optim.Optimizer]:
    matrices: list[Tensor] = []
    values, keys, others = [], [], []
    for name, weight in network.named_parameters():
        if name.endswith("values.weight"):
            values.append(weight)
        elif ".memory." in name:
            keys.append(weight)
        elif name.startswith("blocks.") and weight.ndim == 2 and ".mix." not in name:
            matrices.append(weight)
        else:
            others.append(weight)
    betas = (0.9, 0.98)
    groups = [
        {"params": others, "lr": recipe.adam_lr, "betas": betas},
        {"params": keys, "lr": recipe.key_lr, "betas": betas},
        {"params": values, "lr": recipe.value_lr, "betas": betas, "row_wise": True},
    ]
    return [
        Muon(matrices, recipe.matrix_lr, recipe.weight_decay, bfloat16=trains_in_bfloat16(network)),
        MemoryOptimizer([group for group in groups if group["params"]]),
    ]
