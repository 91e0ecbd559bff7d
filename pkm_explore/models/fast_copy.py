"""A copy of a model that runs several times as fast and is a little less exact. It serves for writing facts.

Its rounding can change which slot a token reads, and so a logit by any amount. Whether a fact holds is therefore
always settled by the model itself.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from threading import Lock
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pkm_explore.memory import reference_path
from pkm_explore.models.graft import Graft
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.products import has_bfloat16


@dataclass(frozen=True)
class FastCopy:
    model: LanguageModel
    some_logits: Callable[[Tensor, Tensor], Tensor]
    """(hidden, token ids) -> the logits of those tokens only, which costs far less than all of them."""

    def narrowed(self, tokens: Tensor) -> LanguageModel:
        """The model as if its vocabulary held only these tokens."""
        return self.model.with_parts(self.model.body, lambda hidden: self.some_logits(hidden, tokens))


_copies: WeakKeyDictionary[nn.Module, FastCopy] = WeakKeyDictionary()
_copying = Lock()


def fast_copy(model: LanguageModel, exact: bool = False) -> FastCopy:
    """With the same memories and edits. A small model is `exact` anyway, and so is any without bfloat16."""
    if not isinstance(model.network, Graft):
        return FastCopy(model, lambda hidden, tokens: model.logits(hidden)[..., tokens])
    if exact or not has_bfloat16(model.device):
        unembedding, capped = model.network.pretrained.get_output_embeddings().weight, model.network.capped
        return FastCopy(model, lambda hidden, tokens: capped(F.linear(hidden, unembedding[tokens])))
    with _copying:
        if model.network not in _copies:
            _copies[model.network] = _in_bfloat16(model, model.network)
        made = _copies[model.network]
    return replace(made, model=replace(made.model, edits=model.edits))


@torch.no_grad()
@reference_path()
def _in_bfloat16(model: LanguageModel, graft: Graft) -> FastCopy:
    # deepcopy takes whatever `shared` holds for an object in place of a copy of it.
    shared: dict[int, object] = {id(weight): weight for weight in graft.parameters()}
    shared[id(graft.stand_in)] = _InFloat32(graft.stand_in)
    own = {id(weight) for weight in graft.stand_in.parameters()}
    for weight in graft.blocks.parameters():
        if weight.ndim == 2 and id(weight) not in own:
            shared[id(weight)] = nn.Parameter(weight.bfloat16(), requires_grad=False)
    network = copy.deepcopy(graft, shared)
    network.pretrained.set_attn_implementation("eager")  # on short texts, its backward pass is far quicker

    def body(ids: Tensor) -> Tensor:
        with torch.autocast(ids.device.type, torch.bfloat16):
            return network.hidden(ids)

    # GPT-2's final states have a few huge coordinates, which bfloat16 would round coarsely. So their mean goes aside.
    mean = body(torch.tensor(model.tokenizer.encode(["It was the first of many."]), device=model.device))[0, 1:].mean(0)
    head = graft.pretrained.get_output_embeddings()
    weight, offset = head.weight.bfloat16(), head(mean)

    def logits(hidden: Tensor, tokens: Tensor | slice = slice(None)) -> Tensor:
        return network.capped(F.linear((hidden - mean).bfloat16(), weight[tokens]).float().add_(offset[tokens]))

    return FastCopy(replace(model.with_parts(body, logits), network=network), logits)


class _InFloat32(nn.Module):
    """Which slots are read must not depend on the copy."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return self.inner(x.float())
