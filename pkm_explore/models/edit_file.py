"""Edits as a file that can be passed around: safetensors, with the fingerprint of the model they were made for."""

import re

import torch
from safetensors import SafetensorError

from pkm_explore.errors import UserError
from pkm_explore.models.edits import ChangedRows, Edits
from pkm_explore.models.facts import Fact, Knowledge, spaced
from pkm_explore.models.files import pack, unpack
from pkm_explore.models.language_model import LanguageModel

EDITS_VERSION = 1


def edits_to_bytes(model: LanguageModel) -> bytes:
    tensors = {
        f"{layer}.{name}": part for layer, rows in model.edits.rows.items() for name, part in rows._asdict().items()
    }
    about = {"edits_version": EDITS_VERSION, "model": model.fingerprint(), "history": model.edits.history}
    return pack(tensors, about | {"knowledge": model.edits.knowledge.as_json()})


def edits_from_bytes(model: LanguageModel, content: bytes) -> Edits:
    damaged = UserError("This is not a file of edits saved by pkm-explore, or it is damaged")
    try:
        tensors, facts = unpack(content)
        version, fingerprint, history = facts["edits_version"], facts["model"], tuple(map(str, facts["history"]))
        knowledge = Knowledge.from_json(facts["knowledge"]) if "knowledge" in facts else _taught_in(history)
    except (SafetensorError, ValueError, KeyError, TypeError):
        raise damaged from None
    if version != EDITS_VERSION:
        raise UserError("These edits have a newer format: upgrade pkm-explore to open them")
    if fingerprint != model.fingerprint():
        raise UserError("These edits were made for another model")
    rows = {}
    for layer, memory in model.memories.items():
        slots, changes = (tensors.pop(f"{layer}.{name}", None) for name in ChangedRows._fields)
        if slots is None and changes is None:
            continue
        if slots is None or changes is None or slots.dtype != torch.long or slots.ndim != 1 or len(slots) == 0:
            raise damaged
        in_order = (slots.diff() > 0).all() and slots[0] >= 0 and slots[-1] < memory.config.slots
        if (
            not in_order
            or changes.shape != (len(slots), memory.config.value_dim)
            or not changes.float().isfinite().all()
        ):
            raise damaged
        rows[layer] = ChangedRows(slots.to(model.device), changes.to(memory.keys))
    if tensors:
        raise damaged
    return Edits(rows, history, knowledge)


def _taught_in(history: tuple[str, ...]) -> Knowledge:
    """The first release listed its facts only in words, with no subjects. The whole prompt stands in for one."""
    taught = (re.fullmatch("Taught “(.+)” → “(.+)”", line, re.DOTALL) for line in history)
    answers = {found[1]: spaced(found[1], found[2]) for found in taught if found}
    return Knowledge(tuple(Fact(prompt, answer, prompt) for prompt, answer in answers.items()))
