"""`load` and `wrap`: the two ways to get a model."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pkm_explore.analysis.slot_index.index_file import load_indexes
from pkm_explore.api.model import Model
from pkm_explore.models.extended import load_extended, names_hugging_face_model
from pkm_explore.models.folder import SHIPPED, find_folder, load_model, relink
from pkm_explore.models.language_model import pick_device
from pkm_explore.models.wrapping import wrap_module


@torch.inference_mode(False)  # no gradient could ever pass through weights that were made in that mode
def load(model: str | Path = "tiny", device: str = "auto", *, base: str | Path | None = None) -> Model:
    """Open "scholar", "tiny", "distilgpt2", "atlas" or a model folder. A pretrained base is downloaded when needed.

    It also opens a Hugging Face model that `add_memory` has extended, from its folder or by its name on the hub.

    If the model was grafted into a folder that has moved, `base` says where that is now. The place is remembered.
    """
    if base is None and is_hugging_face(model):
        return Model(Path(model).expanduser().resolve().name, load_extended(model, pick_device(device)))
    folder = find_folder(model)
    if base is not None:
        relink(folder, base)
    core = load_model(folder, pick_device(device))
    return Model(folder.resolve().name, core, load_indexes(core, folder), folder)


def is_hugging_face(model: str | Path) -> bool:
    return model not in SHIPPED and names_hugging_face_model(model)  # distilgpt2 is ours, even beside such a folder


@torch.inference_mode(False)
def wrap(
    module: nn.Module,
    tokenizer: Any,
    *,
    context: int = 128,
    start_token: int | None = None,
    unembedding: Tensor | None = None,
    name: str = "mine",
) -> Model:
    """Look inside a copy of your own causal model, which holds `ProductKeyMemory` layers (numbered 0, 1, ... here).

    `module(ids)` must give logits (batch, length, vocabulary), or something with `.logits`. `tokenizer` comes from
    `tokenizers` or `transformers`. The module is never given more than `context` tokens at once, and `start_token`
    is put before every text. `unembedding` (vocabulary, width) is looked for in the module unless it is given.
    """
    return Model(name, wrap_module(module, tokenizer, context, start_token, unembedding))
