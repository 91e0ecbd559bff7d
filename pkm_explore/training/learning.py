"""From a table of facts to a finished model folder, in a way that can be killed at any moment and resumed."""

import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from random import Random

from pkm_explore.analysis.evaluation import evaluate
from pkm_explore.analysis.facts.answers import holding
from pkm_explore.editing import prose
from pkm_explore.editing.fact_memory.filling import empty_fact_model, fill
from pkm_explore.editing.fact_tables import FactTable
from pkm_explore.editing.practice import FactRecipe
from pkm_explore.models.facts import Knowledge
from pkm_explore.models.files import digest_of, pack, write_atomically
from pkm_explore.models.folder import CARD, SHIPPED, WEIGHTS, base_of, save_model, stored_tensors
from pkm_explore.models.language_model import LanguageModel, pick_device
from pkm_explore.models.output_folder import claim
from pkm_explore.models.packing import packed_fact_memory
from pkm_explore.models.pretrained import Base
from pkm_explore.progress import StageBars, progress_bar
from pkm_explore.training.card import hardware
from pkm_explore.training.fact_card import FactFigures, fact_card, failures_as_csv
from pkm_explore.training.storing import index_with_progress, store_indexes
from pkm_explore.wording import counted

logger = logging.getLogger(__name__)

FAILURES = "not-learned.csv"
MEASURED_PASSAGES, INDEXED_PASSAGES, LONG_PASSAGE = 24, 120, 1100  # the last in characters
LARGE_TABLE, LEAST_SAMPLE = 500, 0.2


@dataclass(frozen=True)
class LearningRun:
    table: FactTable
    out: Path
    valid: Iterable[str] | None = None
    """Prose for the card's loss. By default a sample of the prose that comes with the package."""
    resume: bool = False
    device: str = "auto"
    index: bool = True
    command: str = "(learned from Python)"
    """For the model card."""


def learn(base_name: str, layer: int | None, recipe: FactRecipe, run: LearningRun) -> FactFigures | None:
    """Add a fact memory to a pretrained model, and fill it. None if a resumed run had already finished."""
    device, valid = pick_device(run.device), None if run.valid is None else list(run.valid)
    base = (base_name in SHIPPED and base_of(SHIPPED[base_name])) or Base.find(base_name)
    with claim(run.out, run.resume) as output:
        table = digest_of(json.dumps(run.table.facts).encode())
        output.begin("learn", {**asdict(recipe), "base": base.identity, "layer": layer, "facts": table})
        if output.finished:
            logger.info(f"The run in {run.out} has already finished")
            return None
        model = empty_fact_model(base, layer, recipe, device)
        given = run.table.for_model(model)
        facts = list(given.facts)
        _announce(given, run.table, model)
        # The fewer names have slots, the less prose it takes to keep other text away from them.
        recipe = replace(recipe, sample=recipe.sample * min(max(len(given.firsts) / LARGE_TABLE, LEAST_SAMPLE), 1))
        sample = Random(0).sample(facts, min(len(facts), 1000))
        known_before = sum(holding(model, sample)) / len(sample)
        with StageBars() as bars:
            model, rows = fill(model, given, recipe, output.checkpoint, bars.show)
        save_model(model, output.draft, files={WEIGHTS: pack(packed_fact_memory(stored_tensors(model), rows))})

        with progress_bar("Measuring the loss on prose", "token") as bar:
            on_prose = evaluate(model, valid or _passages(MEASURED_PASSAGES, recipe), bar.update)
        learned = set(model.knowledge.facts)
        failed = [fact for fact in facts if fact not in learned]
        figures = FactFigures(len(facts), len(given.firsts), failed, known_before, on_prose, valid is None)
        write_atomically(output.draft / CARD, fact_card(output.path.resolve().name, model, run.command, figures))
        if failed:
            write_atomically(output.draft / FAILURES, failures_as_csv(failed))
        if run.index:
            sentences = [fact.prompt + fact.answer for fact in model.knowledge.firsts]
            text = [*sentences, *_passages(INDEXED_PASSAGES, recipe)]
            indexes = index_with_progress(model, text, f"the facts themselves, and {prose.CREDIT}")
            # The folder lists the facts anyway, and the prose is public, so the passages give nothing more away.
            store_indexes(indexes, model, output.draft, quote_text=True, home=output.path)
        output.finish()
    return figures


def _announce(given: Knowledge, table: FactTable, model: LanguageModel) -> None:
    subjects = counted(len(given.by_subject), "subject")
    logger.info(f"{counted(len(given.firsts), 'fact')} about {subjects}, on {hardware(model.device)}")
    guessed = [fact for fact, row in zip(given.facts, table.facts, strict=True) if row.subject is None]
    if guessed:
        examples = "; ".join(f"{fact.subject!r} in {fact.prompt!r}" for fact in guessed[:: len(guessed) // 3 + 1])
        logger.info(f"Subjects were worked out, such as {examples}. A column named subject would overrule them.")


def _passages(count: int, recipe: FactRecipe) -> Iterator[str]:
    chance = Random(count)
    return (prose.passage(chance, LONG_PASSAGE) for _ in range(max(round(count * recipe.sample), 2)))
