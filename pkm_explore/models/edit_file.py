"""Edits as a file that can be passed around: safetensors, with the fingerprint of the model they were made for."""

import re
from pathlib import Path

import torch
from torch import Tensor

from pkm_explore.errors import UserError
from pkm_explore.models.edits import ChangedKeys, ChangedRows, Edits
from pkm_explore.models.facts import Fact, Knowledge, spaced
from pkm_explore.models.files import facts_in, pack, unpack, write_atomically
from pkm_explore.models.fingerprints import fingerprints, was_made_for
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.manifest import CONFIG

EDITS = "applied-edits.safetensors"  # in a model folder
EDITS_VERSION = 2  # version 1 is the same, without changed sub-keys


def edits_to_bytes(model: LanguageModel) -> bytes:
    changes: list[tuple[int, ChangedRows | ChangedKeys]] = [*model.edits.rows.items(), *model.edits.keys.items()]
    tensors = {f"{layer}.{name}": part for layer, changed in changes for name, part in changed._asdict().items()}
    about = {"edits_version": EDITS_VERSION, **fingerprints(model), "history": model.edits.history}
    return pack(tensors, about | {"knowledge": model.edits.knowledge.as_json()})


def write_edits(model: LanguageModel, path: Path) -> None:
    """Only a file of edits may be replaced, or an empty one, as `tempfile` makes."""
    if not path.parent.is_dir():
        raise UserError(f"There is no folder {path.parent}")
    if path.name == EDITS and path.with_name(CONFIG).exists():
        raise UserError(f"{path} is a part of that model folder, and will not be overwritten: choose another name")
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or _holds_edits(path))):
        raise UserError(f"{path} exists and is not a file of edits, so it will not be overwritten: choose another name")
    write_atomically(path, edits_to_bytes(model))


def _holds_edits(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return "edits_version" in facts_in(file)
    except ValueError:
        return False


@torch.inference_mode(False)  # or no gradient could pass through the edited model
def edits_from_bytes(model: LanguageModel, content: bytes, in_its_folder: bool = False) -> Edits:
    """A model folder's digests prove that its edits belong to its weights, which spares reading those again."""
    damaged = UserError("This is not a file of edits saved by pkm-explore, or it is damaged")
    try:
        tensors, facts = unpack(content)
        version, history = facts["edits_version"], tuple(map(str, facts["history"]))
        fits = in_its_folder or was_made_for(model, facts)
        knowledge = Knowledge.from_json(facts["knowledge"]) if "knowledge" in facts else _taught_in(history)
    except (ValueError, KeyError, TypeError):
        raise damaged from None
    if version not in (1, EDITS_VERSION):
        raise UserError("These edits have a newer format: upgrade pkm-explore to open them")
    if not fits:
        raise UserError("These edits were made for another model")
    rows, keys = {}, {}
    for layer, memory in model.memories.items():
        config = memory.config
        if found := _taken(tensors, layer, ChangedRows._fields, config.slots, config.value_dim):
            if not (found[0].diff() > 0).all():
                raise damaged
            rows[layer] = ChangedRows(found[0].to(model.device), found[1].to(memory.keys))
        count, width = config.heads * 2 * config.sub_keys, config.key_dim // 2
        if model.holds_facts(layer) and (found := _taken(tensors, layer, ChangedKeys._fields, count, width)):
            keys[layer] = ChangedKeys(found[0].to(model.device), found[1].to(memory.keys))
    if tensors:
        raise damaged
    return Edits(rows, history, knowledge, keys)


def _taken(
    tensors: dict[str, Tensor], layer: int, names: tuple[str, ...], count: int, width: int
) -> tuple[Tensor, Tensor] | None:
    """Takes out some numbers below `count`, and for each a change of this width. Anything unsound is left in."""
    numbers, changes = (tensors.get(f"{layer}.{name}") for name in names)
    if numbers is None or changes is None or numbers.dtype != torch.long or numbers.ndim != 1 or len(numbers) == 0:
        return None
    in_range = numbers.min() >= 0 and numbers.max() < count
    if not in_range or changes.shape != (len(numbers), width) or not changes.float().isfinite().all():
        return None
    for name in names:
        del tensors[f"{layer}.{name}"]
    return numbers, changes


def _taught_in(history: tuple[str, ...]) -> Knowledge:
    """The first release listed its facts only in words, with no subjects. The whole prompt stands in for one."""
    taught = (re.fullmatch("Taught “(.+)” → “(.+)”", line, re.DOTALL) for line in history)
    answers = {found[1]: spaced(found[1], found[2]) for found in taught if found}
    return Knowledge(tuple(Fact(prompt, answer, prompt) for prompt, answer in answers.items()))
