"""A Hugging Face model as the analysis uses it: a body that gives final states, and a head that gives logits."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pkm_explore.memory import ProductKeyMemory
from pkm_explore.models.families import blocks_of, layout_of
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.tokenizer import Tokenizer
from pkm_explore.products import linear

VOCABULARY_PART = 2048  # tokens whose logits are made at a time, so that they stay in the cache


class RememberingBody:
    """Goes on from the tokens that it was given before, whose attention keys and values it keeps."""

    def __init__(self, base: Any) -> None:
        self.base = base
        self.past: dict[str, Any] = {}  # the cache, under a name that varies by version

    def __call__(self, ids: Tensor) -> Tensor:
        output = self.base(ids, use_cache=True, **self.past)
        self.past = {name: output[name] for name in output.keys() - {"last_hidden_state"}}
        return output.last_hidden_state

    def branched(self, count: int) -> "RememberingBody":
        """A copy that goes on from its one text in `count` ways at once."""
        branches = RememberingBody(self.base)
        branches.past = copy.deepcopy(self.past)
        (cache,) = branches.past.values()
        for layer in cache.layers:
            layer.keys, layer.values = (part.expand(count, -1, -1, -1) for part in (layer.keys, layer.values))
        return branches


class PretrainedNetwork(nn.Module):
    def __init__(self, pretrained: Any) -> None:
        super().__init__()
        self.pretrained = pretrained

    @property
    def blocks(self) -> Any:
        return blocks_of(self.pretrained)

    def hidden(self, ids: Tensor) -> Tensor:
        return self.pretrained.base_model(ids, use_cache=False).last_hidden_state

    def remembering_body(self) -> Callable[[Tensor], Tensor]:
        return RememberingBody(self.pretrained.base_model)

    def repeating_body(self, layer: int) -> Callable[[Tensor], Tensor]:
        """The layers below `layer` run for the first call only, so every call must have the same ids."""
        blocks = [_running_once(block) if number < layer else block for number, block in enumerate(self.blocks)]
        base = copy.copy(self.pretrained.base_model)  # shallow: the same weights, and other threads see no change
        base._modules = base._modules | {layout_of(base.config.model_type).blocks: nn.ModuleList(blocks)}
        return lambda ids: base(ids, use_cache=False).last_hidden_state

    def head(self, hidden: Tensor) -> Tensor:
        return self.capped(self.pretrained.get_output_embeddings()(hidden))

    def head_losses(self, vocabulary: int, hidden: Tensor, targets: Tensor) -> Tensor:
        """Cross-entropy over the first `vocabulary` tokens, as some models pad theirs. No family's head has a bias."""
        unembedding = self.pretrained.get_output_embeddings().weight[:vocabulary]
        totals = [self.capped(linear(hidden, part)).logsumexp(1) for part in unembedding.split(VOCABULARY_PART)]
        return torch.stack(totals).logsumexp(0) - self.capped(torch.linalg.vecdot(hidden, unembedding[targets]))

    def capped(self, logits: Tensor) -> Tensor:
        """Gemma 2 squeezes its logits into a fixed range."""
        cap = getattr(self.pretrained.config, "final_logit_softcapping", None)
        return logits if cap is None else cap * torch.tanh(logits / cap)

    def described(self, tokenizer: Tokenizer, memories: dict[int, ProductKeyMemory], context: int) -> LanguageModel:
        settings = self.pretrained.config
        return LanguageModel(
            network=self,
            tokenizer=tokenizer,
            memories=memories,
            context=min(context, settings.max_position_embeddings),
            start_token=settings.bos_token_id,
            body=self.hidden,
            head=self.head,
            unembedding=self.pretrained.get_output_embeddings().weight,
            final_norm=getattr(self.pretrained.base_model, layout_of(settings.model_type).final_norm),
            remembering_body=self.remembering_body,
            repeating_body=partial(self.repeating_body, min(memories, default=0)),
            head_losses=partial(self.head_losses, len(tokenizer)),
        )


def _running_once(block: nn.Module) -> nn.Module:
    """A copy of the block that gives its first output again at every later call."""
    outputs: list[Any] = []

    def forward(*arguments: Any, **options: Any) -> Any:
        if not outputs:
            outputs.append(block.forward(*arguments, **options))
        return outputs[0]

    once = copy.copy(block)
    once.forward = forward  # type: ignore[method-assign]
    return once
