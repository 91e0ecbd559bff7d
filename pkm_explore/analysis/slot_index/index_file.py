"""A slot index on disk, in two parts: statistics in the model folder, and passages in a file beside it.

The passages quote the indexed text, nearly all of a short one, so they must not travel with a folder that is given
away. The places of the reads go with them: from which slots were read at each place, the text could be guessed.
So do the slots' names, which hold phrases of it.
"""

import json
import logging
import zlib
from contextlib import suppress
from dataclasses import fields
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pkm_explore.analysis.slot_index.index import INDEX, NO_PASSAGES, MapLayout, SlotIndex, SlotName, no_reads
from pkm_explore.errors import UserError
from pkm_explore.models.files import digest_of, digest_of_file, pack, unpack
from pkm_explore.models.fingerprints import sampled_fingerprint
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
        return compressed({f"{layer}.{name}": getattr(indexes[layer], name) for layer in indexes for name in names})

    first = next(iter(indexes.values()))  # they are built together and share their text
    regions = {layer: index.regions for layer, index in indexes.items()}
    facts = {"model": sampled_fingerprint(model), "source": first.source, "tokens": first.tokens, "regions": regions}
    if not first.has_passages:
        return pack(tensors(_STATISTICS), facts), None
    names = {f"{layer}.names": _zipped(json.dumps(index.names)) for layer, index in indexes.items()}
    passages = {**tensors(_QUOTING), **names, "text": _zipped(first.text)}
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
        if facts["model"] != sampled_fingerprint(model):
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
    text = _unzipped(tensors["text"]) if "text" in tensors else ""
    if not text:
        logger.warning(NO_PASSAGES)

    def index_of(layer: int) -> SlotIndex:
        own: dict[str, Any] = {name: tensors[f"{layer}.{name}"] for name in _STATISTICS}
        own |= {name: tensors[f"{layer}.{name}"] for name in _QUOTING} if text else no_reads(len(own["positions"]))
        stored = json.loads(_unzipped(tensors[f"{layer}.names"])) if f"{layer}.names" in tensors else []
        names, regions = [SlotName(*name) for name in stored], facts["regions"][str(layer)]
        return SlotIndex(text, facts["source"], facts["tokens"], regions, names, **own, shareable=shareable)

    return {layer: index_of(layer) for layer in model.memories}


def stored_layouts(model: LanguageModel, folder: Path) -> dict[int, MapLayout]:
    """The maps in a folder's index, by layer. Empty if it has none that is whole and was made for these weights."""
    with suppress(UserError, OSError), reading_checked(folder, INDEX) as content:
        tensors, facts = unpack(content)
        if facts["model"] == sampled_fingerprint(model):
            tensors = decompressed(tensors)
            return {n: MapLayout(tensors[f"{n}.positions"], tensors[f"{n}.region_of"]) for n in model.memories}
    return {}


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


def _zipped(text: str) -> Tensor:
    return torch.frombuffer(bytearray(zlib.compress(text.encode(), 9)), dtype=torch.uint8)


def _unzipped(content: Tensor) -> str:
    return zlib.decompress(content.numpy().tobytes()).decode()
