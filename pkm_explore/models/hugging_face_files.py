"""The folder of a Hugging Face model with memories, which `transformers` alone would load without them."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import safe_open
from torch import Tensor

ONE_FILE, LIST_OF_FILES = "model.safetensors", "model.safetensors.index.json"
# `transformers` takes this setting for the name of the weights' file. It refuses a name like ours, and quotes it.
WEIGHTS_SETTING = "transformers_weights"
REFUSAL = (
    "this model has product-key memories, which transformers would leave out. "
    "Open it with pkm_explore.load, or with pkm_explore.models.adding.from_pretrained"
)
_loading = threading.Lock()


@contextmanager
def refusing_plain_loading(config: Any) -> Iterator[None]:
    """A config that is saved inside the block gets the refusal. As an attribute, `transformers` would not save it."""
    own_class: Any = type(config)

    def to_diff_dict(self: Any) -> dict[str, Any]:
        return {**own_class.to_diff_dict(self), WEIGHTS_SETTING: REFUSAL}

    config.__class__ = type(own_class.__name__, (own_class,), {"to_diff_dict": to_diff_dict})
    try:
        yield
    finally:
        config.__class__ = own_class


def latest_weights(folder: Path) -> tuple[str, set[str]]:
    """The file by which the weights are known, and those that hold them.

    A second save into a folder deletes the first one's shards, but neither their list nor a single file.
    """
    if (folder / LIST_OF_FILES).exists():
        shards = set(json.loads((folder / LIST_OF_FILES).read_bytes())["weight_map"].values())
        if not (folder / ONE_FILE).exists() or any((folder / name).exists() for name in shards):
            return LIST_OF_FILES, shards
    return ONE_FILE, {ONE_FILE}


def memory_weights(folder: Path, layer: int) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {}
    marker = f".{layer}.mlp.memory."
    for file in latest_weights(folder)[1]:
        with safe_open(folder / file, "pt") as stored:
            names = [name for name in list(stored.keys()) if marker in f".{name}"]
            weights |= {name.partition(marker)[2]: stored.get_tensor(name) for name in names}
    return weights


@contextmanager
def quietly() -> Iterator[None]:
    """Without the warnings and progress bars of `transformers`. They belong to the process, so they are put back."""
    from transformers import logging

    with _loading:
        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()
        hook = logging.set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            logging.set_tqdm_hook(hook)
