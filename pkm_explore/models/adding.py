"""Add memories to a Hugging Face model so that it trains and saves as before, and put them back when it is loaded."""

import copy
import threading
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from pkm_explore.errors import UserError
from pkm_explore.memory import ProductKeyMemory
from pkm_explore.models.families import blocks_of, layout_of
from pkm_explore.models.hugging_face_files import (
    WEIGHTS_SETTING,
    latest_weights,
    memory_weights,
    refusing_plain_loading,
)

RECORD = "product_key_memory"  # in the model's config: the settings of each layer's memory
HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only", "force_download")
_running = threading.local()  # the padding mask of the layer that this thread is running


def add_memory(model: Any, layers: Iterable[int], **settings: Any) -> Any:
    """Put a new memory beside the feed-forward block of each of `layers`, counted from 0, and return the same model.

    `settings` are those of `ProductKeyMemory`. The values start at zero, so at first no output changes.
    """
    if not hasattr(getattr(model, "config", None), "model_type"):
        raise UserError(f"add_memory takes a model from `transformers`, not {type(model).__name__}")
    if hasattr(model, "get_base_model") or any(hasattr(part, "base_layer") for part in model.modules()):
        raise UserError(
            "A model with a PEFT adapter saves only the adapter, so the memory would be lost. "
            "Add the memory first, or merge the adapter with merge_and_unload"
        )
    _check_layer_count(model)
    blocks, taken = blocks_of(model), memories_in(model)
    chosen = list(layers) if isinstance(layers, Iterable) else []
    if not chosen or len(set(chosen)) < len(chosen) or not set(chosen) <= set(range(len(blocks))):
        raise UserError(f"layers must be a list of different numbers from 0 to {len(blocks) - 1}, not {layers!r}")
    if again := taken.keys() & set(chosen):
        raise UserError(f"Layer {min(again)} has a memory already")
    if fixed := settings.keys() & {"dim", "out_dim", "values"}:
        raise UserError(f"{min(fixed)} cannot be chosen: each memory has the model's width and a table of its own")
    for layer in chosen:
        if any(weight.is_meta for weight in blocks[layer].mlp.parameters()):
            raise UserError(f"Layer {layer} is offloaded, and a memory cannot be: put it on a device in device_map")

    for layer in chosen:
        block, memory = blocks[layer].mlp, ProductKeyMemory(model.config.hidden_size, **settings)
        nn.init.zeros_(memory.values.weight)
        # A part of the block and not a wrapper around it, so that the block's own weights keep their names.
        block.memory = memory.to(next(block.parameters()).device).train(block.training)
        block.register_forward_hook(_with_memorys_output)
        attention = getattr(blocks[layer], layout_of(model.config.model_type).attention)
        attention.register_forward_pre_hook(_noting_padding, with_kwargs=True)
    if not taken:
        model.base_model.register_forward_pre_hook(_passing_padding_on, with_kwargs=True)
        model.save_pretrained = partial(_save_pretrained, model)
    _record_settings(model)
    return model


def memories_in(model: Any) -> dict[int, ProductKeyMemory]:
    return {layer: block.mlp.memory for layer, block in enumerate(blocks_of(model)) if hasattr(block.mlp, "memory")}


def from_pretrained(name: str | Path, **options: Any) -> Any:
    """As `AutoModelForCausalLM.from_pretrained`, but with the memories, which that does not know."""
    from huggingface_hub import snapshot_download
    from transformers import AutoConfig, AutoModelForCausalLM

    if others := options.keys() & {"variant", "config", "gguf_file"}:
        raise UserError(f"The option {min(others)} cannot be used with a model that has memories")
    top, subfolder = Path(name).expanduser(), options.pop("subfolder", None) or ""
    hub_options = {option: options.pop(option) for option in HUB_OPTIONS if option in options}
    if not top.is_dir():
        wanted = [Path(subfolder, pattern).as_posix() for pattern in ("*.json", "model*.safetensors")]
        top = Path(snapshot_download(str(name), allow_patterns=wanted, **hub_options))
    folder = top / subfolder
    if not (folder / "config.json").exists():
        raise UserError(f"{folder} is not a Hugging Face model: it has no config.json")
    loading = {option: options.pop(option) for option in ("dtype", "torch_dtype") if option in options}  # may be "auto"
    config, unused = AutoConfig.from_pretrained(folder, return_unused_kwargs=True, **options)
    if hasattr(config, RECORD):
        setattr(config, WEIGHTS_SETTING, latest_weights(folder)[0])
    settings_left = {"use_safetensors": True} | unused | loading
    loaded: Any = AutoModelForCausalLM.from_pretrained(folder, config=config, **settings_left)
    model = loaded[0] if options.get("output_loading_info") else loaded
    for layer, settings in getattr(model.config, RECORD, {}).items():
        if not (weights := memory_weights(folder, int(layer))):
            raise UserError(f"The config names a memory in layer {layer}, but the model was saved without it")
        memories_in(add_memory(model, [int(layer)], **settings))[int(layer)].load_state_dict(weights)
    return loaded


def _save_pretrained(model: Any, *arguments: Any, **options: Any) -> Any:
    _check_layer_count(model)
    _record_settings(model)  # again, since taking out a block gives the later ones other numbers
    with refusing_plain_loading(model.config):
        return type(model).save_pretrained(model, *arguments, **options)


def _check_layer_count(model: Any) -> None:
    if (count := len(blocks_of(model))) != model.config.num_hidden_layers:
        raise UserError(
            f"The model has {count} layers and its config says {model.config.num_hidden_layers}, so it could not be "
            f"loaded again: set config.num_hidden_layers to {count}"
        )


def _passing_padding_on(base: Any, arguments: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """As an argument of each layer, so that activation checkpointing repeats a layer with its own batch's mask."""
    mask = options.get("attention_mask")
    is_padding_mask = base.training and isinstance(mask, Tensor) and mask.ndim == 2
    return arguments, {**options, "real_tokens": mask} if is_padding_mask else options


def _noting_padding(attention: Any, arguments: Any, options: dict[str, Any]) -> None:
    """A feed-forward block is given nothing but its input. The attention just before it gets the layer's arguments."""
    _running.mask = options.get("real_tokens")


def _with_memorys_output(block: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    memory, x = block.memory, inputs[0]
    mask, _running.mask = getattr(_running, "mask", None), None
    if mask is not None:
        mask = mask[:, -x.shape[1] :].to(x.device)  # it also covers any tokens in the cache
    # A frozen memory must keep its query statistics too: whoever trains an adapter beside it does not save them.
    paused = memory.training and not (memory.keys.requires_grad or memory.values.weight.requires_grad)
    if paused:
        memory.eval()
    try:
        # The memory stays in float32 in a 16-bit model, where its small updates would be rounded away.
        return output + memory(x.to(memory.keys.dtype), mask).to(output.dtype)
    finally:
        if paused:
            memory.train()


def _record_settings(model: Any) -> None:
    record = {
        str(layer): {name: value for name, value in asdict(memory.config).items() if name not in ("dim", "out_dim")}
        for layer, memory in memories_in(model).items()
    }
    if getattr(model.config, RECORD, None) == record:
        return
    shared, own = model.config, copy.deepcopy(model.config)  # another model may have been built from the same config
    setattr(own, RECORD, record)
    for part in model.modules():
        if vars(part).get("config") is shared:
            part.config = own
