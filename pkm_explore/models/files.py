"""Atomic writes, and tensors on disk without pickle."""

import json
import os
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor


def write_atomically(path: Path, content: bytes | str) -> None:
    """A reader, or a run that is killed, finds the old file or the new one and never a part."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def pack(tensors: dict[str, Tensor], facts: dict[str, Any] | None = None) -> bytes:
    """A safetensors file, with `facts` as JSON in its header."""
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(on_cpu, {"facts": json.dumps(facts or {})})


def unpack(content: bytes) -> tuple[dict[str, Tensor], dict[str, Any]]:
    tensors = safetensors.torch.load(content)
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return tensors, json.loads(header.get("__metadata__", {}).get("facts", "{}"))
