"""Give a frozen pretrained model an empty fact memory, and fill it from a table."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pkm_explore.analysis.facts.answers import goal_of
from pkm_explore.editing.addressing import address
from pkm_explore.editing.checks import EditCheck, train_until_met
from pkm_explore.editing.practice import FactRecipe, Practice
from pkm_explore.editing.wordings import Wordings
from pkm_explore.editing.writer import Writer, quiet_directions
from pkm_explore.errors import UserError
from pkm_explore.models.edits import ChangedRows, Edits
from pkm_explore.models.facts import Knowledge
from pkm_explore.models.files import pack, unpack, write_atomically
from pkm_explore.models.graft import Graft, GraftConfig
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.manifest import reading
from pkm_explore.models.packing import coarse
from pkm_explore.models.pretrained import Base

ROUNDS = 4  # each checks every row of the table

Progress = Callable[[str, float], Any]
"""Is told the stage, and the share of it that is done."""


def empty_fact_model(base: Base, layer: int | None, recipe: FactRecipe, device: torch.device) -> LanguageModel:
    """By default the memory goes a third of the way up: a name has been put together there, and much lies above."""
    pretrained, tokenizer = base.load()
    layers = pretrained.config.num_hidden_layers
    if layer is None:
        layer = layers // 3
    if not 0 <= layer < layers - 1:  # attention above the memory is what carries a fact from its subject to the answer
        raise UserError(f"The memory must go into one of layers 0 to {layers - 2}, not {layer}", settings=["layer"])
    memory: dict[str, Any] = {name: getattr(recipe, name) for name in ("sub_keys", "heads", "k", "key_dim")}
    config = GraftConfig(base, layer, recipe.context, memory | {"query_norm": "layer"}, beside=True)
    with torch.random.fork_rng(devices=[]):
        return Graft(config, pretrained).to(device).requires_grad_(False).language_model(tokenizer)


def fill(
    model: LanguageModel, table: Knowledge, recipe: FactRecipe, checkpoint: Path | None, progress: Progress
) -> tuple[LanguageModel, Tensor]:
    """The model with its memory filled, and the written rows before they were made `coarse`.

    It can be stopped at any moment. Given the same checkpoint, another call goes on to the same result.
    """
    layer = model.layer(None)
    tensors, state = _read(checkpoint)
    if state:
        readers = {int(slot): tuple(phrases) for slot, phrases in state["readers"].items()}
        directions, rows = tensors.pop("directions").to(model.device), tensors.pop("rows")
        model.memories[layer].load_state_dict(tensors)
    else:
        readers = address(model, layer, table.facts, recipe.sample, recipe.seed, partial(progress, "Dealing out slots"))
        directions = quiet_directions(model, layer, passages=max(int(96 * recipe.sample), 8))
    slots = torch.tensor(sorted(readers))
    writer = Writer(model, layer, slots, torch.ones(len(slots)), directions, recipe.trust_radius)
    forms = Knowledge(sheets=table.sheets)
    new = [Wordings.of(forms, listed) for subject in table.by_subject for listed in table.about(subject)]
    practice = Practice(writer, new, [], recipe, partial(progress, "Writing the facts"))
    if state:
        writer.rows.changes.copy_(rows)
        practice.restore(state)

    def save() -> None:
        if checkpoint is not None:
            tensors = {**model.memories[layer].state_dict(), "rows": writer.rows.changes, "directions": directions}
            write_atomically(checkpoint, pack(tensors, practice.state() | {"readers": readers}))

    def train(number: int, insisted: list[EditCheck]) -> LanguageModel:
        practice.train(number, insisted, after_pass=None if number else save)
        numbers, scale = coarse(writer.rows.changes)  # the check is of the values as they will be stored
        return replace(model, edits=Edits({layer: ChangedRows(writer.rows.slots, numbers * scale)}))

    save()
    checks = [EditCheck(fact, goal_of(model, fact, recipe.margin)) for fact in table.facts]
    written, failed, _ = train_until_met(train, checks, ROUNDS)
    values = model.memories[layer].values
    values.slots, values.rows = written.edits.rows[layer]
    learned = table.followed_by(Knowledge(readers=readers, retired=frozenset(check.fact.prompt for check in failed)))
    return replace(model, stored_knowledge=replace(learned, retired=frozenset())), writer.rows.changes


def _read(checkpoint: Path | None) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if checkpoint is None or not checkpoint.exists():
        return {}, {}
    with reading(checkpoint) as content:
        return unpack(content)
