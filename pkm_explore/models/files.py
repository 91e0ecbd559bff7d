"""Atomic writes, digests, and tensors on disk without pickle."""

import hashlib
import io
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
from torch import Tensor

NO_DIGEST = "0" * 64  # stands in for a file's digest while that is computed
LONGEST_HEADER = 100_000_000  # that safetensors allows


def write_atomically(path: Path, content: bytes | str) -> None:
    """A reader, or a run that is killed, finds the old file or the new one and never a part."""
    write_together({path: content.encode() if isinstance(content, str) else content})


def write_together(files: Mapping[Path, bytes]) -> None:
    """All are written under other names before any is put in place, in order. So a full disk changes none of them."""
    try:
        for path, content in files.items():
            with partial_of(path).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path in files:
            partial_of(path).replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        for path in files:
            with suppress(OSError):
                partial_of(path).unlink()


def partial_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def pack(tensors: dict[str, Tensor], facts: dict[str, Any] | None = None) -> bytes:
    """A safetensors file, with `facts` as JSON in its header. The file's own digest is written among them."""
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    content = safetensors.torch.save(on_cpu, {"facts": json.dumps({"digest": NO_DIGEST, **(facts or {})})})
    return content.replace(NO_DIGEST.encode(), digest_of(content).encode(), 1)


def unpack(content: bytes) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Raises ValueError for any damage. In an older file, which has no digest, changed numbers go unnoticed."""
    facts = facts_in(io.BytesIO(content))
    if (digest := facts.pop("digest", None)) is not None:
        before_signing = content.replace(str(digest).encode(), NO_DIGEST.encode(), 1)
        if digest != digest_of(before_signing):
            raise ValueError("it has been changed or cut short since it was saved")
    try:
        return safetensors.torch.load(content), facts
    except safetensors.SafetensorError as error:
        raise ValueError(str(error)) from None


def facts_in(file: BinaryIO) -> dict[str, Any]:
    """From the header alone, unchecked."""
    try:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length if length <= LONGEST_HEADER else 0))
        return dict(json.loads(header.get("__metadata__", {}).get("facts", "{}")))
    except (ValueError, TypeError, AttributeError):
        raise ValueError("its header is cut short, or is not that of a safetensors file") from None
