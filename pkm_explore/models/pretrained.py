"""Fetch and open the Hugging Face model that a memory is grafted into."""

import io
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from pkm_explore.errors import UserError
from pkm_explore.models.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

FILES = ["config.json", "tokenizer*.json", "vocab.json", "merges.txt", "model*.safetensors", "model*.index.json"]


class Layout(NamedTuple):
    family: str
    blocks: str
    final_norm: str


LAYOUTS = {
    "gpt2": Layout("GPT-2", "h", "ln_f"),
    "llama": Layout("Llama (such as SmolLM2)", "layers", "norm"),
    "gpt_neox": Layout("GPT-NeoX (such as Pythia)", "layers", "final_layer_norm"),
}


@dataclass(frozen=True)
class Base:
    name: str
    """A name on the hub, or the absolute path of a folder."""
    revision: str | None = None
    """The commit on the hub. None for a folder."""

    @classmethod
    def find(cls, name: str) -> "Base":
        """Pin a name or a folder, and refuse an architecture that is not supported before any weights are fetched."""
        from huggingface_hub import hf_hub_download

        if Path(name).expanduser().is_dir():
            base = cls(str(Path(name).expanduser().resolve()))
            config = Path(base.name, "config.json")
        else:
            try:
                config = Path(hf_hub_download(name, "config.json"))
            except Exception as error:  # the hub's client has no common class for "offline" and "not there"
                raise UserError(f"{name} is not a folder, and the hub did not give it ({_cause(error)})") from None
            base = cls(name, config.parent.name)
        try:
            architecture = json.loads(config.read_bytes())["model_type"]
        except (OSError, ValueError, KeyError):
            raise UserError(f"{name} is not a Hugging Face model: it has no config.json with a model_type") from None
        if architecture not in LAYOUTS:
            families = ", ".join(layout.family for layout in LAYOUTS.values())
            raise UserError(f"{name} has the architecture {architecture!r}. A memory can be grafted into {families}")
        return base

    def folder(self) -> Path | None:
        """Where it lies on this machine, or None if it has not been fetched. Never uses the network."""
        if self.revision is None:
            return Path(self.name) if Path(self.name).is_dir() else None
        from huggingface_hub import try_to_load_from_cache

        config = try_to_load_from_cache(self.name, "config.json", revision=self.revision)
        return Path(config).parent if isinstance(config, str) and _is_whole(Path(config).parent) else None

    def download(self, progress: Callable[[int, int], Any] | None = None) -> Path:
        """Fetch it unless it is here. `progress` is told the bytes done and in all; by default a bar shows them."""
        if folder := self.folder():
            return folder
        if self.revision is None:
            raise UserError(f"The folder of this model's base is missing: {self.name}")
        from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, model_info

        try:
            listed = model_info(self.name, revision=self.revision, timeout=20).siblings or []
            sizes = {
                name: get_hf_file_metadata(hf_hub_url(self.name, name, revision=self.revision)).size or 0
                for name in (file.rfilename for file in listed)
                if any(fnmatch(name, pattern) for pattern in FILES)
            }
            logger.info(
                f"Downloading {self.name} ({sum(sizes.values()) / 1e6:,.0f} MB) from the Hugging Face hub, once"
            )
            done = 0
            for name in sorted(sizes, key=sizes.__getitem__):  # weights last: their presence means that all is here
                bar = _reporting_bar(progress, done, sum(sizes.values())) if progress else None
                hf_hub_download(self.name, name, revision=self.revision, tqdm_class=bar)
                done += sizes[name]
        except Exception as error:
            raise UserError(
                f"The base model {self.name} is not on this machine and could not be downloaded ({_cause(error)}). "
                "With a connection, run: pkm-explore download"
            ) from None
        if folder := self.folder():
            return folder
        raise UserError(f"{self.name} has no weights in safetensors format, or no tokenizer")

    def load(self) -> tuple[Any, Tokenizer]:
        """The frozen model in float32, and its tokenizer."""
        folder = self.download()
        import transformers

        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()
        try:
            loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
                folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True
            )
            model, report = loaded
            tokenizer = Tokenizer(transformers.AutoTokenizer.from_pretrained(folder).backend_tokenizer.to_str())
        except Exception as error:
            raise UserError(f"The base model {self.name} cannot be opened: {str(error).splitlines()[0]}") from None
        if report["missing_keys"]:
            raise UserError(f"The base model {self.name} lacks the weight {min(report['missing_keys'])}")
        if not tokenizer.encode(["a"])[0]:
            raise UserError(f"The base model {self.name} has no tokenizer")
        return model.eval().requires_grad_(False), tokenizer


def _reporting_bar(progress: Callable[[int, int], Any], before: int, total: int) -> Any:
    class Reporter(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)  # only the hub's own bar takes one
            super().__init__(*arguments, **options | {"disable": False, "file": io.StringIO()})

        def display(self, *_: Any, **__: Any) -> bool:
            progress(before + self.n, total)
            return True

    return Reporter


def _is_whole(folder: Path) -> bool:
    shards = folder / "model.safetensors.index.json"
    weights = set(json.loads(shards.read_bytes())["weight_map"].values()) if shards.exists() else {"model.safetensors"}
    has_tokenizer = (folder / "tokenizer.json").exists() or (folder / "merges.txt").exists()
    return has_tokenizer and all((folder / name).exists() for name in weights)


def _cause(error: Exception) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status:
        return f"it answered {status}: no such model, or a private one" if status < 500 else f"it answered {status}"
    return "not a valid name" if type(error).__name__ == "HFValidationError" else "no connection"
