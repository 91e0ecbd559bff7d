"""Give a frozen pretrained model an empty fact memory, and fill it from a table."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor

from pkm_explore.analysis.facts.answers import goal_of
from pkm_explore.editing.checks import EditCheck, train_until_met
from pkm_explore.editing.fact_memory.addressing import address
from pkm_explore.editing.practice import MOST_GOALS, FactRecipe, Practice, Target
from pkm_explore.editing.wordings import Wordings
from pkm_explore.errors import UserError
from pkm_explore.models.edits import ChangedRows, Edits
from pkm_explore.models.facts import Knowledge, phrase_of
from pkm_explore.models.files import pack, unpack, write_atomically
from pkm_explore.models.graft import Graft, GraftConfig
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.manifest import reading
from pkm_explore.models.output_folder import CheckpointClock
from pkm_explore.models.packing import coarse
from pkm_explore.models.pretrained import Base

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
    model: LanguageModel, table: Knowledge, recipe: FactRecipe, checkpoint: Path, progress: Progress
) -> tuple[LanguageModel, Tensor]:
    """The model with its memory filled, and the written rows before they were made `coarse`.

    It can be stopped at any moment. Given the same checkpoint, another call goes on to the same result.
    """
    layer = model.layer(None)
    memory, done = model.memories[layer], 0
    if checkpoint.exists():
        with reading(checkpoint) as content:
            tensors, state = unpack(content)
        done, readers = state["done"], {int(slot): tuple(phrases) for slot, phrases in state["readers"].items()}
        rows = ChangedRows(torch.tensor(sorted(readers), device=model.device), tensors.pop("rows").to(model.device))
        memory.load_state_dict(tensors)
    else:
        readers = address(model, layer, table.facts, recipe.sample, recipe.seed, partial(progress, "Dealing out slots"))
        slots = torch.tensor(sorted(readers), device=model.device)
        rows = ChangedRows(slots, torch.zeros(len(slots), memory.config.value_dim, device=model.device))
    target = Target(replace(model, stored_knowledge=Knowledge(readers=readers)), [layer], recipe=recipe)
    forms = Knowledge(sheets=table.sheets)
    facts = {subject: [Wordings.of(forms, each) for each in table.about(subject)] for subject in table.by_subject}

    def practise(subjects: list[str], insisted: list[EditCheck], tries: int) -> None:
        practice = Practice(target, [], readers, Random(f"{recipe.seed} {subjects[0]} {tries}"))
        new = [each for subject in subjects for each in facts[subject]]
        practised = practice.run(replace(target.model, edits=Edits({layer: rows})), new, insisted, tries)
        rows.changes.copy_(practised.edits.rows[layer].changes)

    # Answers that begin alike share the rows that spell them, so their subjects are practised together.
    subjects, clock = sorted(facts, key=lambda subject: facts[subject][0].listed[0].answer), CheckpointClock()
    for start in range(done, len(subjects), MOST_GOALS):
        if start == 0 or clock.is_due:
            with clock.saving():
                tensors = {**memory.state_dict(), "rows": rows.changes}
                write_atomically(checkpoint, pack(tensors, {"done": start, "readers": readers}))
        progress("Writing the facts", start / len(subjects))
        practise(subjects[start : start + MOST_GOALS], [], 0)

    def repair(number: int, insisted: list[EditCheck]) -> LanguageModel:
        if insisted:
            practise(list(dict.fromkeys(phrase_of(check.fact.subject) for check in insisted)), insisted, number)
        numbers, scale = coarse(rows.changes)  # the check is of the values as they will be stored
        return replace(model, edits=Edits({layer: ChangedRows(rows.slots, numbers * scale)}))

    checks = [EditCheck(fact, goal_of(model, fact, recipe.margin / 2)) for fact in table.facts]
    written, failed = train_until_met(repair, checks)
    memory.values.slots, memory.values.rows = written.edits.rows[layer]
    missed = {check.fact for check in failed}
    learned = replace(table, facts=tuple(fact for fact in table.facts if fact not in missed), readers=readers)
    return replace(model, stored_knowledge=learned), rows.changes
