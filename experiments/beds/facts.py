"""Facts to learn, from ParaRel (Elazar et al. 2021), and ways to score an edit."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

import torch

from pkm_explore.analysis.facts.answers import goal_of, holding, met
from pkm_explore.analysis.prediction import token_losses
from pkm_explore.errors import UserError
from pkm_explore.models.facts import Fact
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.sheets.sheet import Cell

# No fact answers these. A model that only associates a subject with an answer gives that answer all the same.
WRONG_QUESTIONS = ["What is the favourite song of {subject}?", "How far away is {subject}?"]
WRONG_OPENINGS = ["{} is far away from", "{} has nothing to do with", "The main rival of {} is"]


class WordedFact(NamedTuple):
    given: Fact
    """In its relation's first pattern."""
    others: list[Fact]
    """In every other pattern that ends with the answer."""


def pararel_facts(folder: Path, count: int, seed: int) -> list[WordedFact]:
    """A random sample. A prompt that the data gives several answers keeps the first."""
    by_prompt: dict[str, WordedFact] = {}
    for file in sorted((folder / "facts").glob("*.jsonl")):
        patterns = (record["pattern"] for record in _records(folder / "patterns" / file.name))
        templates = [found[1] for pattern in patterns if (found := re.fullmatch(r"(.*) \[Y\] *\.?", pattern))]
        for record in _records(file) if templates else []:
            subject, answer = record["sub_label"], f" {record['obj_label']}"
            given, *others = (Fact(template.replace("[X]", subject), answer, subject) for template in templates)
            by_prompt.setdefault(given.prompt, WordedFact(given, others))
    if not by_prompt:
        raise UserError(f"{folder} must hold ParaRel's folders facts and patterns")
    return Random(seed).sample(list(by_prompt.values()), min(count, len(by_prompt)))


def recall(model: LanguageModel, facts: Iterable[Fact]) -> float:
    return fmean(holding(model, list(facts)))


def begun(model: LanguageModel, facts: Iterable[Fact]) -> list[bool]:
    """Whether the model gives each answer, whether or not it then stops."""
    return met(model, [goal_of(model, fact)._replace(ends=False) for fact in facts])


def drawn_by_wrong_openings(model: LanguageModel, facts: Iterable[Fact], chance: Random) -> float:
    wrong = [fact._replace(prompt=chance.choice(WRONG_OPENINGS).format(fact.subject)) for fact in facts]
    return fmean(begun(model, wrong))


def kept(before: LanguageModel, after: LanguageModel, facts: Sequence[Fact]) -> float:
    """The share that still hold, of those that held before."""
    return recall(after, (fact for fact, holds in zip(facts, holding(before, facts), strict=True) if holds))


def worded(cells: Sequence[Cell], forms: Sequence[str]) -> list[Fact]:
    return [Fact(*cell.worded(form, cell.row.names[0], cell.column.names[0])) for cell in cells for form in forms]


def prose_loss(model: LanguageModel, documents: Iterable[str], most_tokens: int | None = None) -> float:
    """Nats a token, on each document or on its start."""
    texts = model.tokenizer.encode(list(documents))
    return torch.cat([token_losses(model, ids[:most_tokens]) for ids in texts]).nanmean().item()


def _records(file: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in file.read_bytes().splitlines()]
