"""Show a wrapped module's tokens to its memories one text after another, as the analysis expects them.

Inside, a module may hold its states as (length, batch, ...), which is PyTorch's default for recurrent layers. A memory
treats each token alone, so its input can be reordered, and its output put back, without changing any result.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from pkm_explore.errors import UserError
from pkm_explore.memory import ProductKeyMemory, reference_path
from pkm_explore.memory.probe import Call, probing

Logits = Callable[[Tensor], Tensor]
BATCH, LENGTH = 3, 2  # of the trial

_texts: ContextVar[int] = ContextVar("texts", default=1)  # in the batch that this thread is running


def in_batch_order(logits: Logits, memories: list[ProductKeyMemory], vocabulary: int) -> Logits:
    """Measure in which order each memory gets its tokens, and mend it where it is by position first."""
    ids = torch.linspace(0, vocabulary - 1, BATCH * LENGTH).long().view(BATCH, LENGTH).to(memories[0].keys.device)
    alone = [_inputs(logits, memories, text[None]) for text in ids]
    for memory, together in _inputs(logits, memories, ids).items():
        expected = torch.stack([inputs[memory] for inputs in alone])  # (batch, length, dim)
        by_text, by_position = _gap(together, expected), _gap(together, expected.transpose(0, 1))
        if min(by_text, by_position) > (0.01 if together.element_size() >= 4 else 0.1):
            raise UserError(
                "The module gives a text other states in a batch than alone. It must take ids as (batch, length) "
                "and keep the texts apart: does a recurrent or attention layer lack batch_first=True?"
            )
        if by_position < by_text:
            memory.register_forward_pre_hook(_inputs_by_text, with_kwargs=True)
            memory.register_forward_hook(_output_by_position)

    def ordered(ids: Tensor) -> Tensor:
        before = _texts.set(len(ids))
        try:
            return logits(ids)
        finally:
            _texts.reset(before)

    return ordered


def _inputs(logits: Logits, memories: list[ProductKeyMemory], ids: Tensor) -> dict[ProductKeyMemory, Tensor]:
    calls: list[Call] = []
    with torch.no_grad(), reference_path(), probing(calls.append):
        logits(ids)
    inputs = {call.layer: call.input for call in calls if len(call.input) == ids.numel()}
    if len(calls) != len(memories) or len(inputs) != len(memories):
        raise UserError("The module must call each of its memories once, on every token")
    return inputs


def _gap(found: Tensor, expected: Tensor) -> float:
    difference = found.float().flatten() - expected.float().flatten()
    return float(difference.norm() / expected.float().norm().clamp(min=1e-12))


def _inputs_by_text(_: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Any]:
    """The input and any mask. They keep their shapes, since the memory flattens them anyway."""
    x = arguments[0] if arguments else keywords["x"]
    tokens = x.shape[:-1].numel()

    def reordered(part: Any) -> Any:
        return _transposed(part, tokens // _texts.get(), _texts.get()) if isinstance(part, Tensor) else part

    return tuple(map(reordered, arguments)), {name: reordered(part) for name, part in keywords.items()}


def _output_by_position(_: Any, __: Any, output: Tensor) -> Tensor:
    return _transposed(output, _texts.get(), output.shape[:-1].numel() // _texts.get())


def _transposed(tensor: Tensor, rows: int, columns: int) -> Tensor:
    return tensor.reshape(rows, columns, -1).transpose(0, 1).reshape(tensor.shape)
