"""Fetch and open the Hugging Face model that a memory is grafted into, or that `add_memory` has given some."""

import errno
import io
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path, PureWindowsPath
from typing import Any

import torch
from tqdm import tqdm

from pkm_explore.errors import UserError
from pkm_explore.models import base_places
from pkm_explore.models.adding import RECORD, from_pretrained
from pkm_explore.models.families import layout_of
from pkm_explore.models.files import digest_of, digest_of_file
from pkm_explore.models.hugging_face_files import latest_weights, quietly
from pkm_explore.models.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

FILES = ["config.json", "tokenizer*.json", "vocab.json", "merges.txt", "model*.safetensors", "model*.index.json"]
LOCAL_FILES = [*FILES, "added_tokens.json", "special_tokens_map.json", "tokenizer.model"]  # read too, if they are there
HUB_ANSWERS = {
    401: "no such model, or a private one",
    403: "access is refused, by a proxy or because the model's terms have not been accepted",
    404: "no such model, or a private one",
    429: "too many requests, so try again later",
}


@dataclass(frozen=True)
class Base:
    name: str
    """A name on the hub, or the name of a folder. Format 1 has the folder's whole path here."""
    revision: str | None = None
    """The commit on the hub. None for a folder."""
    files: dict[str, str] = field(default_factory=dict, hash=False)
    """The digest of each file that it is loaded from. Empty in format 1, and for a hub model until it is saved."""

    @classmethod
    def find(cls, name: str, with_memories: bool = False) -> "Base":
        """Pin a name or a folder. A model that will not do is refused before any weights are fetched."""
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
            settings = json.loads(config.read_bytes())
            architecture = settings["model_type"]
        except (OSError, ValueError, KeyError, TypeError):
            raise UserError(f"{name} is not a Hugging Face model: it has no config.json with a model_type") from None
        if with_memories and not settings.get(RECORD):
            raise UserError(f"{name} is a Hugging Face model with no memory: give it one with add_memory, or graft one")
        if settings.get(RECORD) and not with_memories:
            raise UserError(f"{name} has memories already: open it as it is, or start from the model without them")
        layout_of(architecture, name)
        return base if base.revision else base._recorded_from(config.parent)

    @property
    def identity(self) -> str:
        """Tells this base from others, wherever it lies."""
        if self.revision is not None:
            return f"{self.name}@{self.revision}"
        return digest_of(json.dumps(self.files, sort_keys=True).encode()) if self.files else self.name

    @property
    def public_name(self) -> str:
        """Its name, without the folders above it."""
        return self.name if self.revision else PureWindowsPath(self.name).name  # it splits at either kind of slash

    def with_digests(self) -> "Base":
        """As a model folder records it: with the digests of its files, and with no path."""
        return self if self.files else self._recorded_from(self.download())

    def move_to(self, folder: Path) -> None:
        """Look for it in this folder from now on, provided that the folder holds the same files."""
        if not (folder / "config.json").exists():
            raise UserError(f"{folder} is not a Hugging Face model: it has no config.json")
        if name := self._differing_file(folder):
            raise UserError(f"{folder} is not the base that this model was made from: {name} differs")
        base_places.remember(self.identity, folder.resolve())

    def folder(self) -> Path | None:
        """Where it lies on this machine, or None if it has not been fetched. Never uses the network."""
        if self.revision is None:
            return next(iter(self._places(None)), None)
        from huggingface_hub import try_to_load_from_cache

        config = try_to_load_from_cache(self.name, "config.json", revision=self.revision)
        return Path(config).parent if isinstance(config, str) and _is_whole(Path(config).parent) else None

    def download(self, progress: Callable[[int, int], Any] | None = None) -> Path:
        """Fetch it unless it is here. `progress` is told the bytes done and in all; by default a bar shows them."""
        if folder := self.folder():
            return folder
        if self.revision is None:
            raise self._moved("was not found")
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
                "Once that is put right, open the model again"
            ) from None
        if folder := self.folder():
            return folder
        raise UserError(f"{self.name} has no weights in safetensors format, or no tokenizer")

    def load(self, near: Path | None = None) -> tuple[Any, Tokenizer]:
        """The frozen model in float32, and its tokenizer. A base that is a folder is also looked for in `near`."""
        folder = self._checked_folder(near)
        import transformers

        from pkm_explore.models.fast_parts import use_fast_parts

        try:
            with quietly():
                model, report = from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
                tokenizer = Tokenizer(transformers.AutoTokenizer.from_pretrained(folder).backend_tokenizer.to_str())
        except Exception as error:
            raise UserError(f"The base model {self.name} cannot be opened: {str(error).splitlines()[0]}") from None
        if report["missing_keys"]:
            raise UserError(f"The base model {self.name} lacks the weight {min(report['missing_keys'])}")
        if not tokenizer.encode(["a"])[0]:
            raise UserError(f"The base model {self.name} has no tokenizer: save one beside it with save_pretrained")
        use_fast_parts(model)
        return model.eval().requires_grad_(False), tokenizer

    def _recorded_from(self, folder: Path) -> "Base":
        base = replace(self, name=self.public_name, files=self._digests_in(folder))
        if self.revision is None:
            base_places.remember(base.identity, folder)
        return base

    def _checked_folder(self, near: Path | None) -> Path:
        if self.revision is not None:
            folder = self.download()
            if name := self._differing_file(folder):
                raise UserError(
                    f"The downloaded copy of {self.name} is damaged: {name} differs from the file that this model was "
                    f"made from. Delete {folder.parents[1]}, and it will be downloaded again"
                )
            return folder
        trouble = "was not found"
        for folder in self._places(near):
            if not (name := self._differing_file(folder)):
                if self.files:
                    base_places.remember(self.identity, folder)
                return folder
            trouble = f"has changed: {folder / name} is not the file that the model was made from"
        raise self._moved(trouble)

    def _places(self, near: Path | None) -> list[Path]:
        places = base_places.recall(self.identity)
        if not self.files:
            places.append(Path(self.name))
        elif near is not None:  # a name alone is no proof, so only with digests to check
            places.append(near / self.public_name)
        return [place for place in dict.fromkeys(places) if place.is_dir()]

    def _digests_in(self, folder: Path) -> dict[str, str]:
        patterns = LOCAL_FILES if self.revision is None else FILES
        return {file.name: digest_of_file(file) for pattern in patterns for file in sorted(folder.glob(pattern))}

    def _differing_file(self, folder: Path) -> str | None:
        if not self.files:
            return None
        found = self._digests_in(folder)
        # The hub's cache holds only those files of a commit that some program has asked for.
        names = found.keys() | self.files.keys() if self.revision is None else found.keys() & self.files.keys()
        return min((name for name in names if found.get(name) != self.files.get(name)), default=None)

    def _moved(self, trouble: str) -> UserError:
        return UserError(
            f"This model's base, the folder {self.name}, {trouble}. Say where it is now with "
            "pkm-explore relink MODEL FOLDER, or in Python with load(model, base=folder)"
        )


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
    has_tokenizer = (folder / "tokenizer.json").exists() or (folder / "merges.txt").exists()
    return has_tokenizer and all((folder / name).exists() for name in latest_weights(folder)[1])


def _cause(error: BaseException) -> str:
    """The hub's client reports most failures as a lost connection, with the real one chained behind."""
    from huggingface_hub import constants

    chain = [error]
    while (earlier := chain[-1].__cause__) is not None:
        chain.append(earlier)
    for link in chain:
        if status := getattr(getattr(link, "response", None), "status_code", None):
            return f"it answered {status}: {HUB_ANSWERS[status]}" if status in HUB_ANSWERS else f"it answered {status}"
        if isinstance(link, OSError) and link.errno and (link.filename or link.errno in (errno.ENOSPC, errno.EDQUOT)):
            return f"its cache {constants.HF_HUB_CACHE} cannot be written: {link.strerror}. HF_HOME moves the cache"
    kinds = " ".join(type(link).__name__ for link in chain)
    if "HFValidationError" in kinds:
        return "not a valid name"
    if any(word in kinds for word in ("Connect", "Timeout", "Offline", "LocalEntryNotFound")):
        return "no connection"
    return " ".join(str(error).split())[:200]
