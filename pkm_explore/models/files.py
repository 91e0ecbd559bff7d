"""Atomic writes, digests, and tensors on disk without pickle."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor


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
    """A safetensors file, with `facts` as JSON in its header."""
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(on_cpu, {"facts": json.dumps(facts or {})})


def unpack(content: bytes) -> tuple[dict[str, Tensor], dict[str, Any]]:
    tensors = safetensors.torch.load(content)
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return tensors, json.loads(header.get("__metadata__", {}).get("facts", "{}"))
