"""A user's own causal model, seen as a `LanguageModel`."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from pkm_explore.errors import UserError
from pkm_explore.memory import ProductKeyMemory, reference_path
from pkm_explore.memory.probe import Call, probing
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.tokenizer import Tokenizer


def wrap_module(
    module: nn.Module, tokenizer: Any, context: int, start_token: int | None, unembedding: Tensor | None
) -> LanguageModel:
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(backend, "to_str"):
        raise UserError(f"The tokenizer must come from `tokenizers` or `transformers`, not {type(tokenizer).__name__}")
    # A copy: the user's module keeps its mode and may train on, and the index stays true to these weights.
    network = copy.deepcopy(module).eval().requires_grad_(False)
    memories = dict(enumerate(part for part in network.modules() if isinstance(part, ProductKeyMemory)))
    if not memories:
        raise UserError("The module holds no ProductKeyMemory")
    device = memories[0].keys.device

    def logits(ids: Tensor) -> Tensor:
        output = network(ids)
        output = getattr(output, "logits", output)
        return output[0] if isinstance(output, tuple) else output

    calls: list[Call] = []
    with torch.no_grad(), reference_path(), probing(calls.append):
        trial = logits(torch.zeros(1, 2, dtype=torch.long, device=device))
    own_tokenizer = Tokenizer(backend.to_str())
    if not isinstance(trial, Tensor) or trial.shape[:-1] != (1, 2) or trial.shape[-1] < len(own_tokenizer):
        raise UserError(f"The module must turn ids (batch, length) into logits (batch, length, {len(own_tokenizer)})")
    if len(calls) != len(memories) or any(len(call.input) != 2 for call in calls):
        raise UserError("The module must call each of its memories once, on every token")

    final_norm = None
    if unembedding is None:
        width = memories[0].config.out_dim
        unembedding, final_norm = _last_with_weight(network, (trial.shape[-1], width)), _last_norm(network, width)
    else:
        unembedding = unembedding.detach().clone().to(device)
    return LanguageModel(
        network, own_tokenizer, memories, context, start_token, logits, nn.Identity(), unembedding, final_norm
    )


def _last_with_weight(network: nn.Module, shape: tuple[int, int]) -> Tensor | None:
    """The output layer's weight, or failing that the embedding's, which a model without one must be using."""
    for kind in (nn.Linear, nn.Embedding):
        for part in reversed(list(network.modules())):
            if isinstance(part, kind) and part.weight.shape == shape:
                return part.weight
    return None


def _last_norm(network: nn.Module, width: int) -> nn.Module | None:
    """The last norm that is not inside a list of blocks."""
    norms = [
        part
        for name, part in network.named_modules()
        if type(part).__name__.endswith(("LayerNorm", "RMSNorm"))
        and getattr(getattr(part, "weight", None), "shape", None) == (width,)
        and not any(step.isdigit() for step in name.split(".")[:-1])
    ]
    return norms[-1] if norms else None
