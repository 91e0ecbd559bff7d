"""A slot index on disk, in two parts: statistics in the model folder, and passages in a file beside it.

The passages quote the indexed text, nearly all of a short one, so they must not travel with a folder that is given
away. The places of the reads go with them: from which slots were read at each place, the text could be guessed.
"""

import logging
import zlib
from contextlib import suppress
from dataclasses import fields
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pkm_explore.analysis.index import INDEX, NO_PASSAGES, SAMPLED, STRONGEST, SlotIndex
from pkm_explore.errors import UserError
from pkm_explore.models.files import digest_of, digest_of_file, pack, unpack
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.manifest import CONFIG, Manifest, reading_checked
from pkm_explore.models.packing import compressed, decompressed

logger = logging.getLogger(__name__)

SUFFIX = ".passages"
_QUOTING = ["starts", "lengths", "weights"]
_STATISTICS = [field.name for field in fields(SlotIndex) if field.type is Tensor and field.name not in _QUOTING]


def index_files(indexes: dict[int, SlotIndex], model: LanguageModel, quote_text: bool) -> tuple[bytes, bytes | None]:
    """The file for the folder, and the one to go beside it. There is none if `quote_text` puts the passages inside."""

    def tensors(names: list[str]) -> dict[str, Tensor]:
        found: dict[str, Tensor] = {}
        for layer, index in indexes.items():
            own = {f"{layer}.{name}": getattr(index, name) for name in names}
            found |= compressed(own) if model.holds_facts(layer) else own  # nearly all of its entries are blank
        return found

    first = next(iter(indexes.values()))  # they are built together and share their text
    regions = {layer: index.regions for layer, index in indexes.items()}
    facts = {"model": model.fingerprint(), "source": first.source, "tokens": first.tokens, "regions": regions}
    if not first.has_passages:
        return pack(tensors(_STATISTICS), facts), None
    text = torch.frombuffer(bytearray(zlib.compress(first.text.encode(), 9)), dtype=torch.uint8)
    passages = {**tensors(_QUOTING), "text": text}
    if quote_text:
        return pack(tensors(_STATISTICS) | passages, facts), None
    return pack(tensors(_STATISTICS), facts), pack(passages)


def load_indexes(model: LanguageModel, folder: Path) -> dict[int, SlotIndex]:
    """By layer. Empty if the folder has no index."""
    if not (folder / INDEX).exists():
        return {}
    manifest = Manifest.read(folder)
    with reading_checked(folder, INDEX) as content:
        tensors, facts = unpack(content)
        if facts["model"] != model.fingerprint():
            raise UserError("it was built for other weights: rebuild it with pkm-explore index")
        shareable = "text" in tensors and manifest.version > 1  # format 1 put the passages inside unasked
        if passages := find_passages(folder, manifest.passages):
            tensors |= unpack(passages.read_bytes())[0]
        return indexes_from(tensors, facts, model, shareable)


def indexes_from(
    tensors: dict[str, Tensor], facts: dict[str, Any], model: LanguageModel, shareable: bool = False
) -> dict[int, SlotIndex]:
    """From the unpacked contents of `index_files`."""
    tensors = decompressed(tensors)
    if "text" in tensors:
        text = zlib.decompress(tensors["text"].numpy().tobytes()).decode()
    else:
        logger.warning(NO_PASSAGES)
        text, tensors = "", tensors | _no_reads(model)
    return {
        layer: SlotIndex(
            text,
            facts["source"],
            facts["tokens"],
            facts["regions"][str(layer)],
            **{name: tensors[f"{layer}.{name}"] for name in _STATISTICS + _QUOTING},
            shareable=shareable,
        )
        for layer in model.memories
    }


def find_passages(folder: Path, digest: str | None) -> Path | None:
    """The file is known by its digest, so it is still found after the folder has been renamed or copied."""
    if digest is None:
        return None
    folder = folder.resolve()
    beside = sorted(folder.parent.glob(f"*{SUFFIX}"), key=lambda file: not file.name.startswith(f"{folder.name}."))
    return next((file for file in beside if _holds(file, digest)), None)


def place_for_passages(folder: Path, passages: bytes, replaceable: Path | None) -> Path:
    """my-model.passages, or if something else has that name, my-model.2.passages and so on."""
    folder, digest = folder.resolve(), digest_of(passages)
    for number in count(1):
        place = folder.with_name(f"{folder.name}{SUFFIX}" if number == 1 else f"{folder.name}.{number}{SUFFIX}")
        if place == replaceable or not place.exists() or _holds(place, digest):
            break
    return place


def own_passages(folder: Path, digest: str | None) -> Path | None:
    """The folder's file of passages, unless a copy of the model beside it relies on the same file."""
    folder, file = folder.resolve(), find_passages(folder, digest)
    if file is None or not file.name.startswith(f"{folder.name}."):
        return None
    for neighbour in folder.parent.iterdir():
        with suppress(UserError, OSError):
            if neighbour != folder and (neighbour / CONFIG).exists() and Manifest.read(neighbour).passages == digest:
                return None
    return file


def _holds(file: Path, digest: str) -> bool:
    try:
        return digest_of_file(file) == digest
    except OSError:
        return False


def _no_reads(model: LanguageModel) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for layer, memory in model.memories.items():
        shape = memory.config.slots, STRONGEST + SAMPLED
        tensors[f"{layer}.starts"] = torch.full(shape, -1, dtype=torch.int32)
        tensors[f"{layer}.lengths"] = torch.zeros(shape, dtype=torch.uint8)
        tensors[f"{layer}.weights"] = torch.zeros(shape, dtype=torch.float16)
    return tensors
