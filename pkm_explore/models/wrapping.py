"""A user's own causal model, seen as a `LanguageModel`."""

import copy
import numbers
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from pkm_explore.errors import UserError
from pkm_explore.memory import ProductKeyMemory, reference_path
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.token_order import in_batch_order
from pkm_explore.models.tokenizer import Tokenizer


def wrap_module(
    module: nn.Module, tokenizer: Any, context: int, start_token: int | None, unembedding: Tensor | None
) -> LanguageModel:
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(backend, "to_str"):
        raise UserError(f"The tokenizer must come from `tokenizers` or `transformers`, not {type(tokenizer).__name__}")
    own_tokenizer = Tokenizer(backend.to_str())
    if not isinstance(context, numbers.Integral) or context < 1:
        raise UserError(f"The context must be a whole number of tokens, at least 1, not {context!r}")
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

    ids = torch.zeros(1, 2, dtype=torch.long, device=device)
    trial, finished = _trial_run(network, lambda: logits(ids))
    if not isinstance(trial, Tensor) or trial.shape[:-1] != (1, 2) or trial.shape[-1] < len(own_tokenizer):
        raise UserError(f"The module must turn ids (batch, length) into logits (batch, length, {len(own_tokenizer)})")
    vocabulary, width = trial.shape[-1], memories[0].config.out_dim
    if start_token is not None and start_token not in range(vocabulary):
        raise UserError(f"The start token must be an id from 0 to {vocabulary - 1}, not {start_token!r}")
    body = in_batch_order(logits, list(memories.values()), len(own_tokenizer))

    if unembedding is None:
        unembedding = _last_with_weight(network, (vocabulary, width))
    elif unembedding.shape[1:] != (width,) or len(unembedding) < len(own_tokenizer):
        raise UserError(f"The unembedding must have the shape {(vocabulary, width)}, not {tuple(unembedding.shape)}")
    else:
        unembedding = unembedding.detach().clone().to(device)
    final_norm = _final_norm(network, finished, width)
    return LanguageModel(
        network, own_tokenizer, memories, context, start_token, body, nn.Identity(), unembedding, final_norm
    )


def _trial_run(network: nn.Module, run: Callable[[], Any]) -> tuple[Any, list[tuple[nn.Module, Any]]]:
    """What `run` returns, and the network's parts with their outputs, in the order in which they finished."""
    finished: list[tuple[nn.Module, Any]] = []
    with ExitStack() as hooks, torch.no_grad(), reference_path():
        for part in network.modules():
            if not isinstance(part, torch.jit.ScriptModule):  # those take no hooks
                hooks.enter_context(part.register_forward_hook(lambda part, _, out: finished.append((part, out))))
        return run(), finished


def _last_with_weight(network: nn.Module, shape: tuple[int, int]) -> Tensor | None:
    """The output layer's weight, or failing that the embedding's, which a model without one must be using."""
    for kind in (nn.Linear, nn.Embedding):
        for part in reversed(list(network.modules())):
            if isinstance(part, kind) and part.weight.shape == shape:
                return part.weight
    return None


def _final_norm(network: nn.Module, finished: list[tuple[nn.Module, Any]], width: int) -> nn.Module | None:
    """The last norm that runs after the memories and is not inside a list of blocks."""
    names = {part: name for name, part in network.named_modules()}
    for part, output in reversed(finished):
        if isinstance(part, ProductKeyMemory):
            break
        is_norm = type(part).__name__.endswith("Norm") and not list(part.children())
        in_block = any(step.isdigit() for step in names[part].split(".")[:-1])
        if is_norm and not in_block and isinstance(output, Tensor) and output.shape[-1] == width:
            return part
    return None
