"""Add memories to a Hugging Face model so that it trains and saves as before, and put them back when it is loaded."""

import copy
import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import safe_open
from torch import Tensor, nn

from pkm_explore.errors import UserError
from pkm_explore.memory import ProductKeyMemory
from pkm_explore.models.families import blocks_of

RECORD = "product_key_memory"  # in the model's config: the settings of each layer's memory


def add_memory(model: Any, layers: Iterable[int], **settings: Any) -> Any:
    """Put a new memory beside the feed-forward block of each of `layers`, counted from 0, and return the same model.

    `settings` are those of `ProductKeyMemory`. The values start at zero, so at first no output changes.
    """
    if not hasattr(getattr(model, "config", None), "model_type"):
        raise UserError(f"add_memory takes a model from `transformers`, not {type(model).__name__}")
    blocks, taken = blocks_of(model), memories_in(model)
    chosen = list(layers) if isinstance(layers, Iterable) else []
    if not chosen or len(set(chosen)) < len(chosen) or not set(chosen) <= set(range(len(blocks))):
        raise UserError(f"layers must be a list of different numbers from 0 to {len(blocks) - 1}, not {layers!r}")
    if again := taken.keys() & set(chosen):
        raise UserError(f"Layer {min(again)} has a memory already")
    if fixed := settings.keys() & {"dim", "out_dim", "values"}:
        raise UserError(f"{min(fixed)} cannot be chosen: each memory has the model's width and a table of its own")

    for layer in chosen:
        block, memory = blocks[layer].mlp, ProductKeyMemory(model.config.hidden_size, **settings)
        nn.init.zeros_(memory.values.weight)
        # A part of the block and not a wrapper around it, so that the block's own weights keep their names.
        block.memory = memory.to(next(block.parameters()).device).train(block.training)
        block.register_forward_hook(_with_memorys_output)
    _record_settings(model)
    return model


def memories_in(model: Any) -> dict[int, ProductKeyMemory]:
    return {layer: block.mlp.memory for layer, block in enumerate(blocks_of(model)) if hasattr(block.mlp, "memory")}


def from_pretrained(name: str | Path, **options: Any) -> Any:
    """As `AutoModelForCausalLM.from_pretrained`, but with the memories, which that would leave out."""
    from huggingface_hub import snapshot_download
    from transformers import AutoModelForCausalLM

    folder = Path(name).expanduser()
    if not folder.is_dir():
        wanted = ["*.json", "model*.safetensors"]
        folder = Path(snapshot_download(str(name), revision=options.pop("revision", None), allow_patterns=wanted))
    model = AutoModelForCausalLM.from_pretrained(folder, use_safetensors=True, **options)
    restore_memories(model, folder)
    return model


def restore_memories(model: Any, folder: Path) -> None:
    """`transformers` has loaded `model` from `folder`, and left out the memories since it does not know them."""
    shards = folder / "model.safetensors.index.json"
    files = set(json.loads(shards.read_bytes())["weight_map"].values()) if shards.exists() else {"model.safetensors"}
    for layer, settings in getattr(model.config, RECORD, {}).items():
        weights: dict[str, Tensor] = {}
        marker = f".{layer}.mlp.memory."
        for file in files:
            with safe_open(folder / file, "pt") as stored:
                names = [name for name in list(stored.keys()) if marker in f".{name}"]
                weights |= {name.partition(marker)[2]: stored.get_tensor(name) for name in names}
        if not weights:
            raise UserError(f"The config names a memory in layer {layer}, but the model was saved without it")
        memories_in(add_memory(model, [int(layer)], **settings))[int(layer)].load_state_dict(weights)


def _with_memorys_output(block: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    """The memory stays in float32 in a 16-bit model, where its small updates would be rounded away."""
    return output + block.memory(inputs[0].to(block.memory.keys.dtype)).to(output.dtype)


def _record_settings(model: Any) -> None:
    record = {
        str(layer): {name: value for name, value in asdict(memory.config).items() if name not in ("dim", "out_dim")}
        for layer, memory in memories_in(model).items()
    }
    shared, own = model.config, copy.deepcopy(model.config)  # another model may have been built from the same config
    setattr(own, RECORD, record)
    for part in model.modules():
        if vars(part).get("config") is shared:
            part.config = own
