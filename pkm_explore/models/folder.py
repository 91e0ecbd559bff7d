"""A model on disk. docs/model-format.md describes the files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pkm_explore.errors import UserError
from pkm_explore.models.files import pack, unpack, write_atomically
from pkm_explore.models.graft import Graft, GraftConfig
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.pretrained import Base
from pkm_explore.models.tokenizer import Tokenizer
from pkm_explore.models.transformer import Transformer, TransformerConfig

FORMAT_VERSION = 1
CONFIG, WEIGHTS, TOKENIZER, CARD = "config.json", "model.safetensors", "tokenizer.json", "README.md"
UNFINISHED = "unfinished"
SHIPPED = {name: Path(__file__).parent / "shipped" / name for name in ("tiny", "distilgpt2")}


def find_folder(model: str | Path) -> Path:
    """The folder of a shipped model's name or of a path. A folder named like a shipped model is reached as ./tiny."""
    if isinstance(model, str) and model in SHIPPED:
        return SHIPPED[model]
    folder = Path(model).expanduser()
    if not str(model) or not folder.is_dir():
        raise UserError(f"Unknown model {str(model)!r}: give {', '.join(SHIPPED)} or the path of a model folder")
    if not (folder / CONFIG).exists():
        if (folder / UNFINISHED).exists():
            raise UserError(f"The run in {folder} has not finished: give its command again with --resume")
        raise UserError(f"{folder} is not a model folder: it has no {CONFIG}")
    return folder


@contextmanager
def reading(path: Path) -> Iterator[bytes]:
    """The bytes of one of a model's files. Whatever goes wrong in making sense of them is reported as damage."""
    try:
        yield path.read_bytes()
    except FileNotFoundError:
        raise UserError(f"The model folder {path.parent} is damaged: {path.name} is missing") from None
    except Exception as error:  # tokenizers and safetensors raise plain Exceptions
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
        raise UserError(f"The model folder {path.parent} is damaged: {path.name} cannot be read ({cause})") from None


def read_config(folder: Path) -> TransformerConfig | GraftConfig:
    with reading(folder / CONFIG) as content:
        stored = dict(json.loads(content))
    if "format_version" not in stored:
        raise UserError(f"{folder} is not a pkm-explore model: its {CONFIG} has no format_version")
    if stored["format_version"] != FORMAT_VERSION:
        raise UserError(f"{folder} has format version {stored['format_version']}: upgrade pkm-explore to open it")
    with reading(folder / CONFIG):
        if "graft" in stored:
            return GraftConfig(**{**stored["graft"], "base": Base(**stored["graft"]["base"])})
        settings = stored["transformer"]
        return TransformerConfig(**{**settings, "memory_layers": tuple(settings["memory_layers"])})


def base_of(folder: Path) -> Base | None:
    """The pretrained model that a graft needs. None for any other model."""
    config = read_config(folder)
    return config.base if isinstance(config, GraftConfig) else None


def load_model(folder: Path, device: torch.device) -> LanguageModel:
    config = read_config(folder)
    with torch.random.fork_rng(devices=[]):  # building a network draws weights, which must not disturb a user's seed
        if isinstance(config, GraftConfig):
            pretrained, tokenizer = config.base.load()
            with reading(folder / CONFIG):
                model = Graft(config, pretrained).language_model(tokenizer)
        else:
            with reading(folder / TOKENIZER) as content:
                tokenizer = Tokenizer(content.decode())
                if len(tokenizer) != config.vocabulary:
                    raise ValueError(f"it has {len(tokenizer)} tokens and the model {config.vocabulary}")
            with reading(folder / CONFIG):
                model = LanguageModel.of_transformer(Transformer(config), tokenizer)
    with reading(folder / WEIGHTS) as content:
        tensors, _ = unpack(content)
        for name in [name for name in tensors if name.endswith(".int8_scale")]:
            table = name.removesuffix(".int8_scale")
            tensors[table] = tensors[table] * tensors.pop(name)
        if not all(tensor.sum().isfinite() for tensor in tensors.values()):
            raise ValueError("some weights are not finite")
        means = {layer: tensors.pop(f"mean_output.{layer}").to(device) for layer in model.memories}
        trained_part(model).load_state_dict(tensors)
    model.network.to(device).eval().requires_grad_(False)
    return replace(model, mean_outputs=means)


def save_model(model: LanguageModel, folder: Path, int8: bool = False) -> None:
    """`int8` stores the values in a quarter of the space. config.json is written last: it marks a whole model."""
    tensors: dict[str, Tensor] = dict(trained_part(model).state_dict())
    for name in [name for name in tensors if int8 and name.endswith("values.weight")]:
        scale = tensors[name].abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
        tensors[name], tensors[f"{name}.int8_scale"] = (tensors[name] / scale).round().to(torch.int8), scale
    tensors |= {f"mean_output.{layer}": mean for layer, mean in model.mean_outputs.items()}
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / WEIGHTS, pack(tensors))
    settings: Any = model.network.config
    if isinstance(settings, TransformerConfig):
        write_atomically(folder / TOKENIZER, model.tokenizer.definition)
    kind = "graft" if isinstance(settings, GraftConfig) else "transformer"
    write_atomically(folder / CONFIG, json.dumps({"format_version": FORMAT_VERSION, kind: asdict(settings)}, indent=2))


def trained_part(model: LanguageModel) -> nn.Module:
    """What is ours to train and to store: of a graft, only the memory."""
    return model.network.stand_in if isinstance(model.network, Graft) else model.network
