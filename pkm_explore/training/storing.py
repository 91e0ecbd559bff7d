"""Put an index into a model folder, or write a loaded model out as a new one."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path

import torch

from pkm_explore.analysis.facts.learning_record import with_full_stop
from pkm_explore.analysis.slot_index.index import INDEX, SlotIndex
from pkm_explore.analysis.slot_index.index_file import index_files, own_passages, place_for_passages, stored_layouts
from pkm_explore.analysis.slot_index.indexing import build_indexes
from pkm_explore.analysis.snapshots import SNAPSHOTS
from pkm_explore.errors import UserError
from pkm_explore.models.files import digest_of, digest_of_file, unpack, write_atomically, write_together
from pkm_explore.models.folder import CARD, EDITS, TOKENIZER, WEIGHTS, manifest_of, save_model, stored_tensors
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.manifest import CONFIG, Manifest, reading_checked
from pkm_explore.models.output_folder import OutputFolder
from pkm_explore.models.packing import expanded
from pkm_explore.progress import progress_bar
from pkm_explore.training.card import card_of_copy, read_card, with_index_described

logger = logging.getLogger(__name__)

FORMAT_1_FILES = (WEIGHTS, TOKENIZER, SNAPSHOTS)  # and the index


def index_with_progress(
    model: LanguageModel, documents: Iterable[str], source: str, folder: Path | None = None, brief: bool = False
) -> dict[int, SlotIndex]:
    """If the model's `folder` has an index already, its map is kept."""
    layouts = stored_layouts(model, folder) if folder else {}
    if model.knowledge.trained_on:  # or the slots that hold its facts would have no contexts to show
        sentences = (fact.prompt + with_full_stop(fact.answer) for fact in model.knowledge.facts)
        documents, source = chain(documents, sentences), f"the model's own facts, and {source}"
    with progress_bar("Indexing, then drawing the map", "token") as bar:
        indexes = build_indexes(model, documents, source, bar.update, layouts)
    return {layer: index.brief() for layer, index in indexes.items()} if brief else indexes


def require_room_for_passages(folder: Path) -> None:
    """To be asked before a long job, whose last step is to write beside the folder."""
    parent = folder.resolve().parent
    if parent.exists() and not os.access(parent, os.W_OK):
        raise UserError(
            f"The index's passages are kept beside the model folder, but {parent} cannot be written to: "
            "choose another folder, or let them go inside it",
            settings=["out", "quote_text"],
        )


def store_indexes(
    indexes: dict[int, SlotIndex], model: LanguageModel, folder: Path, quote_text: bool, home: Path | None = None
) -> None:
    """Add an index to a model folder, or replace its index. `home` is where the folder will go, if it is a draft."""
    home, manifest = home or folder, Manifest.read(folder)
    if manifest.version == 1:
        digests = {name: digest_of_file(folder / name) for name in FORMAT_1_FILES if (folder / name).exists()}
        manifest = replace(manifest_of(model), files=digests)
    statistics, passages = index_files(indexes, model, quote_text)
    outdated, files = own_passages(home, manifest.passages), {folder / INDEX: statistics}
    place = None
    if passages is not None:
        place = place_for_passages(home, passages, outdated)
        files[place] = passages
    if card := read_card(folder):
        files[folder / CARD] = with_index_described(card, model, next(iter(indexes.values())), quote_text)
    manifest = replace(manifest, passages=None if passages is None else digest_of(passages))
    files[folder / CONFIG] = manifest.listing({INDEX: statistics}).as_bytes()
    write_together(files)
    if outdated not in (None, place):
        outdated.unlink()
    if place is not None:
        logger.info(f"The index's passages quote your text, so they are kept outside the model folder, in {place}")


def write_copy(
    output: OutputFolder, model: LanguageModel, indexes: dict[int, SlotIndex], original: Path | None, quote_text: bool
) -> None:
    """Write a model with its edits and index as a whole new folder.

    `original` is the folder that it was opened from. That folder's card and snapshots come along, and so do its
    weights in the packing that they have there. Files that are no part of the model stay behind.
    """
    inherited = _inherited_files(model, original) if original else {}
    save_model(model, output.draft, files=inherited)
    if original and inherited and (card := read_card(original)):
        write_atomically(output.draft / CARD, card_of_copy(card, model))
    if indexes:
        store_indexes(indexes, model, output.draft, quote_text, home=output.path)
    output.finish()


def _inherited_files(model: LanguageModel, folder: Path) -> dict[str, bytes]:
    """None if the folder is gone, or does not hold this model's weights."""
    if not (folder / CONFIG).exists():
        return {}
    with reading_checked(folder, WEIGHTS) as weights:
        stored, own = expanded(unpack(weights)[0]), stored_tensors(model)
    if stored.keys() != own.keys() or not all(torch.equal(stored[name], own[name].cpu()) for name in own):
        return {}
    files = {WEIGHTS: weights}
    for name in Manifest.read(folder).files or FORMAT_1_FILES:
        if name not in (WEIGHTS, TOKENIZER, EDITS, INDEX) and (folder / name).exists():
            with reading_checked(folder, name) as content:
                files[name] = content
    return files
