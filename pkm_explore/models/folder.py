"""A model on disk. docs/model-format.md describes the files."""

import gzip
import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from pkm_explore.errors import UserError
from pkm_explore.models.edit_file import EDITS, edits_from_bytes, edits_to_bytes
from pkm_explore.models.extended import Extended, ExtendedConfig
from pkm_explore.models.facts import Knowledge
from pkm_explore.models.files import pack, unpack, write_together
from pkm_explore.models.graft import Graft, GraftConfig
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.manifest import CONFIG, Manifest, reading, reading_checked
from pkm_explore.models.output_folder import UNFINISHED
from pkm_explore.models.packing import expanded
from pkm_explore.models.pretrained import Base
from pkm_explore.models.tokenizer import Tokenizer
from pkm_explore.models.transformer import Transformer, TransformerConfig

WEIGHTS, TOKENIZER, CARD = "model.safetensors", "tokenizer.json", "README.md"
FACTS, TWIN = "facts.json.gz", "twin.safetensors"
SHIPPED = {name: Path(__file__).parent / "shipped" / name for name in ("scholar", "tiny", "distilgpt2", "atlas")}


def find_folder(model: str | Path) -> Path:
    """The folder of a shipped model's name or of a path. A folder named like a shipped model is reached as ./tiny."""
    if isinstance(model, str) and model in SHIPPED:
        return SHIPPED[model]
    folder = Path(model).expanduser()
    if not str(model) or not folder.is_dir():
        raise UserError(f"Unknown model {str(model)!r}: give {', '.join(SHIPPED)} or the path of a model folder")
    if not (folder / CONFIG).exists():
        if (folder / UNFINISHED).exists():
            raise UserError(f"The run in {folder} has not finished: resume it first")
        raise UserError(f"{folder} is not a model folder: it has no {CONFIG}")
    return folder


def read_config(folder: Path) -> TransformerConfig | GraftConfig | ExtendedConfig:
    manifest = Manifest.read(folder)
    with reading(folder / CONFIG):
        if manifest.kind == "transformer":
            return TransformerConfig.from_json(manifest.settings)
        settings = {**manifest.settings, "base": Base(**manifest.settings["base"])}
        return GraftConfig(**settings) if manifest.kind == "graft" else ExtendedConfig(**settings)


def base_of(folder: Path) -> Base | None:
    """The pretrained model that a folder relies on. None if it was trained from scratch."""
    config = read_config(folder)
    return None if isinstance(config, TransformerConfig) else config.base


def relink(folder: Path, base_folder: str | Path) -> None:
    """Note, for this machine, where a graft's base model is now. The model folder itself is not changed."""
    base = base_of(folder)
    if base is None or base.revision is not None:
        raise UserError(f"{folder} was not made from a base model in a folder, so there is nothing to point it to")
    base.move_to(Path(base_folder).expanduser())


def load_model(folder: Path, device: torch.device) -> LanguageModel:
    config = read_config(folder)
    with torch.random.fork_rng(devices=[]):  # building a network draws weights, which must not disturb a user's seed
        if isinstance(config, GraftConfig):
            pretrained, tokenizer = config.base.load(near=folder.resolve().parent)
            with reading(folder / CONFIG):
                model = Graft(config, pretrained).language_model(tokenizer)
        elif isinstance(config, ExtendedConfig):
            pretrained, tokenizer = config.base.load(near=folder.resolve().parent)
            model = Extended(config, pretrained).language_model(tokenizer)
        else:
            with reading_checked(folder, TOKENIZER) as content:
                tokenizer = Tokenizer(content.decode())
                if len(tokenizer) != config.vocabulary:
                    raise ValueError(f"it has {len(tokenizer)} tokens and the model {config.vocabulary}")
            with reading(folder / CONFIG):
                model = LanguageModel.of_transformer(Transformer(config), tokenizer)
    with reading_checked(folder, WEIGHTS) as content:
        tensors = expanded(unpack(content)[0])
        if not all(tensor.sum().isfinite() for tensor in tensors.values()):
            raise ValueError("some weights are not finite")
        unmeasured = isinstance(config, ExtendedConfig) and not tensors  # indexing would have measured its means
        means = (
            {} if unmeasured else {layer: tensors.pop(f"mean_output.{layer}").to(device) for layer in model.memories}
        )
        trained_part(model).load_state_dict(tensors)
    model.network.to(device).eval().requires_grad_(False)
    model = replace(model, mean_outputs=means)
    files = Manifest.read(folder).files
    if FACTS in files:
        with reading_checked(folder, FACTS) as content:
            model = replace(model, stored_knowledge=Knowledge.from_json(json.loads(gzip.decompress(content))))
    if EDITS in files:
        with reading_checked(folder, EDITS) as content:
            model = replace(model, edits=edits_from_bytes(model, content, in_its_folder=True))
    return model


def load_twin(folder: Path, model: LanguageModel) -> LanguageModel | None:
    """The model that was trained beside this one without memories, if the folder has it."""
    if not isinstance(model.network, Transformer) or TWIN not in Manifest.read(folder).files:
        return None
    with torch.random.fork_rng(devices=[]):
        network = Transformer(model.network.config.without_memories())
    with reading_checked(folder, TWIN) as content:
        network.load_state_dict(expanded(unpack(content)[0]))
    twin = LanguageModel.of_transformer(network.to(model.device).eval().requires_grad_(False), model.tokenizer)
    return replace(twin, stored_knowledge=model.stored_knowledge)


def save_model(model: LanguageModel, folder: Path, files: Mapping[str, bytes] = {}) -> None:
    """Write the model with its edits, and any more `files`, all with their digests. Those may hold packed weights."""
    files = dict(files)
    if WEIGHTS not in files:
        files[WEIGHTS] = pack(stored_tensors(model))
    if model.stored_knowledge.facts or model.stored_knowledge.readers:
        files[FACTS] = gzip.compress(json.dumps(model.stored_knowledge.as_json()).encode(), mtime=0)
    if isinstance(model.network, Transformer):
        files[TOKENIZER] = model.tokenizer.definition.encode()
    if model.edits.rows or model.edits.history or model.edits.knowledge.facts:
        files[EDITS] = edits_to_bytes(model)
    files[CONFIG] = manifest_of(model).listing(files).as_bytes()
    folder.mkdir(parents=True, exist_ok=True)
    write_together({folder / name: content for name, content in files.items()})


def manifest_of(model: LanguageModel) -> Manifest:
    """With no files listed yet."""
    network = model.network
    if isinstance(network, Extended):
        return Manifest("extended", asdict(replace(network.config, base=network.config.base.with_digests())))
    if isinstance(network, Graft):
        kind, settings = "graft", asdict(replace(network.config, base=network.config.base.with_digests()))
    else:
        assert isinstance(network, Transformer)
        kind, settings = "transformer", asdict(network.config)
    for memory in model.memories.values():
        settings["memory"]["query_norm"] = memory.config.query_norm  # so that the folder relies on no default for it
    return Manifest(kind, settings)


def stored_tensors(model: LanguageModel) -> dict[str, Tensor]:
    means = {f"mean_output.{layer}": mean for layer, mean in model.mean_outputs.items()}
    return {**trained_part(model).state_dict(), **means}


def trained_part(model: LanguageModel) -> nn.Module:
    """What is ours to train and to store: of a graft, only the memory."""
    if isinstance(model.network, Extended):
        return nn.Module()  # nothing: its base holds the memories too
    return model.network.stand_in if isinstance(model.network, Graft) else model.network
