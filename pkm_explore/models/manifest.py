"""A model folder's config.json, which lists the folder's files with their digests. See docs/model-format.md."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pkm_explore.errors import UserError
from pkm_explore.models.files import digest_of

FORMAT_VERSION = 2
CONFIG = "config.json"
KINDS = ("transformer", "graft", "extended")


@dataclass(frozen=True)
class Manifest:
    kind: str
    """One of KINDS."""
    settings: dict[str, Any]
    files: dict[str, str] = field(default_factory=dict)
    """The digest of each file, by name. Format 1 has none."""
    passages: str | None = None
    """The digest of the file beside the folder that holds the index's passages."""
    version: int = FORMAT_VERSION

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        with reading(folder / CONFIG) as content:
            stored = dict(json.loads(content))
        if "format_version" not in stored:
            raise UserError(f"{folder} is not a pkm-explore model: its {CONFIG} has no format_version")
        if stored["format_version"] not in (1, FORMAT_VERSION):
            raise UserError(f"{folder} has format version {stored['format_version']}: upgrade pkm-explore to open it")
        with reading(folder / CONFIG):
            kind = next((kind for kind in KINDS if kind in stored), KINDS[0])
            if stored["format_version"] == 1:
                # It left out a memory's query norm when that was the default, which was BatchNorm.
                memory = {"query_norm": "batch", **stored[kind]["memory"]}
                return cls(kind, {**stored[kind], "memory": memory}, version=1)
            if stored.pop("digest") != _digest_of_json(stored):
                raise ValueError("it has changed since it was saved")
            if any(Path(name).name != name for name in stored["files"]):
                raise ValueError("it lists a file outside the folder")
            return cls(kind, stored[kind], stored["files"], stored["passages"])

    def listing(self, files: Mapping[str, bytes]) -> "Manifest":
        """This manifest with some more files, or new versions of them."""
        return replace(self, files=self.files | {name: digest_of(content) for name, content in files.items()})

    def as_bytes(self) -> bytes:
        stored = {
            "format_version": FORMAT_VERSION,
            self.kind: self.settings,
            "files": self.files,
            "passages": self.passages,
        }
        return json.dumps({**stored, "digest": _digest_of_json(stored)}, indent=2).encode() + b"\n"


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


@contextmanager
def reading_checked(folder: Path, name: str) -> Iterator[bytes]:
    """As `reading`, for a file that must be the very one that was saved with the model."""
    manifest = Manifest.read(folder)
    with reading(folder / name) as content:
        if manifest.version > 1 and manifest.files.get(name) != digest_of(content):
            raise ValueError("it is not the file that was saved with this model")
        yield content


def _digest_of_json(stored: dict[str, Any]) -> str:
    """Of the meaning, so that other line ends or indents make no difference."""
    return digest_of(json.dumps(stored, sort_keys=True).encode())
