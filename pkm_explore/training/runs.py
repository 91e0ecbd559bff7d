"""From documents to a finished model folder, in a way that can be killed at any moment and resumed."""

import json
import logging
import shutil
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from pkm_explore.analysis.evaluation import Evaluation, evaluate
from pkm_explore.analysis.index import save_indexes
from pkm_explore.analysis.indexing import build_indexes
from pkm_explore.analysis.prediction import with_mean_outputs
from pkm_explore.analysis.snapshots import save_snapshots
from pkm_explore.errors import UserError
from pkm_explore.models.files import write_atomically
from pkm_explore.models.folder import CARD, CONFIG, UNFINISHED, load_model, save_model
from pkm_explore.models.graft import Graft, GraftConfig
from pkm_explore.models.language_model import LanguageModel, pick_device
from pkm_explore.models.pretrained import Base
from pkm_explore.models.tokenizer import END_OF_TEXT, Tokenizer
from pkm_explore.progress import progress_bar
from pkm_explore.training.card import hardware, model_card
from pkm_explore.training.corpus import MOST_HELD_OUT, Corpus, TokenFile, first_characters
from pkm_explore.training.grafting import Grafting
from pkm_explore.training.loop import Job, run_steps
from pkm_explore.training.presets import GraftRecipe, TrainRecipe
from pkm_explore.training.pretraining import Pretraining

logger = logging.getLogger(__name__)

TOKENIZER_CHARACTERS = 20_000_000
CHECKPOINT, SETTINGS = "checkpoint.safetensors", "settings.json"


@dataclass(frozen=True)
class Run:
    documents: Iterable[str]
    out: Path
    valid: Iterable[str] | None = None
    """Text for the snapshots and the model card. By default a part of `documents` is held out."""
    resume: bool = False
    device: str = "auto"
    index: bool = True
    """End by indexing the start of the training text."""
    int8: bool = False
    """Store the values in 8 bits."""
    command: str = "(trained from Python)"
    """For the model card."""


def train(recipe: TrainRecipe, run: Run) -> Evaluation | None:
    """Train a transformer and its tokenizer from scratch. None if a resumed run had already finished."""

    def prepare(corpus: Corpus, token_path: Path, device: torch.device) -> tuple[Job, TokenFile]:
        tokenizer = Tokenizer.train(corpus.training_text(TOKENIZER_CHARACTERS), recipe.model.vocabulary)
        tokens = TokenFile.write(corpus.training_text(), tokenizer, tokenizer.id_of(END_OF_TEXT), token_path)
        return Pretraining(recipe, tokenizer, tokens, device), tokens

    return _carry_out(run, asdict(recipe), recipe.tokens, prepare)


def with_first_rates(recipe: TrainRecipe, out: Path) -> TrainRecipe:
    """An unfinished run goes on at the rates that it began with, even if its preset has been tuned since."""
    if not (out / UNFINISHED / CHECKPOINT).exists():
        return recipe
    first = json.loads((out / UNFINISHED / SETTINGS).read_bytes())
    return replace(recipe, **{name: first[name] for name in vars(recipe).keys() & first if name.endswith("_lr")})


def graft(base: str, layer: int, recipe: GraftRecipe, run: Run) -> Evaluation | None:
    """Train a memory to stand in for one block of a pretrained model. None if a resumed run had already finished."""
    config = GraftConfig(Base.find(base), layer, recipe.context, recipe.memory)

    def prepare(corpus: Corpus, token_path: Path, device: torch.device) -> tuple[Job, TokenFile]:
        pretrained, tokenizer = config.base.load()
        torch.manual_seed(recipe.seed)
        model = Graft(config, pretrained).to(device).language_model(tokenizer)
        tokens = TokenFile.write(corpus.training_text(), tokenizer, model.start_token, token_path)
        return Grafting(recipe, model, tokens), tokens

    return _carry_out(run, asdict(recipe) | asdict(config), recipe.tokens + recipe.distil_tokens, prepare)


def _carry_out(
    run: Run,
    settings: dict[str, Any],
    budget: int,
    prepare: Callable[[Corpus, Path, torch.device], tuple[Job, TokenFile]],
) -> Evaluation | None:
    device, work, existed = pick_device(run.device), run.out / UNFINISHED, run.out.exists()
    if run.resume and (run.out / CONFIG).exists() and not work.exists():
        logger.info(f"The run in {run.out} has already finished")
        return None
    _claim(run, work)
    try:
        logger.info("Reading the text")
        corpus = Corpus(run.documents, run.valid, budget, work)
        _check_same_run({**settings, "text": corpus.digest}, work)
        job, tokens = prepare(corpus, work / "tokens.bin", device)
        logger.info(f"{tokens.count:,} tokens of text, {job.steps:,} steps, on {hardware(device)}")
        # Measuring should cost little beside the run itself, which may be short and its model large.
        share = max(budget // 8, 2_000)
        sample = "\n\n".join(first_characters(corpus.held_out, min(share // 10, 100_000)))
        held_out = job.model.tokenizer.encode([sample])[0]
        snapshots = run_steps(job, held_out, work / CHECKPOINT)
    except UserError:
        if not (work / CHECKPOINT).exists():  # nothing worth resuming, so let the corrected command start afresh
            shutil.rmtree(work if existed else run.out)
        raise

    save_snapshots(snapshots, job.model, len(held_out), run.out)
    sample_ids = job.model.tokenizer.encode(list(corpus.training_text(min(share, 500_000))))
    save_model(with_mean_outputs(job.model, sample_ids), run.out, run.int8)
    trained = job.tokens_after(job.steps)
    del job
    model = load_model(run.out, device)  # the figures and the index are those of the model as stored
    with progress_bar("Evaluating", "token") as bar:
        figures = evaluate(
            model, first_characters(corpus.held_out, share if run.valid is None else MOST_HELD_OUT), bar.update
        )
    write_atomically(
        run.out / CARD, model_card(run.out.name, model, run.command, trained, trained / tokens.count, figures)
    )
    if run.index and model.memories:
        index_into(run.out, model, corpus.training_text(min(max(budget, 20_000), 3_000_000)), "the training text")
    shutil.rmtree(work.rename(run.out / ".finished"))  # renamed first, so that a kill cannot leave half of it
    return figures


def index_into(folder: Path, model: LanguageModel, documents: Iterable[str], source: str) -> None:
    with progress_bar("Indexing, then drawing the map", "token") as bar:
        indexes = build_indexes(model, documents, source, bar.update)
    save_indexes(indexes, model, folder)


def _claim(run: Run, work: Path) -> None:
    if work.exists() and not run.resume:
        raise UserError(f"{run.out} holds an unfinished run: add --resume to go on with it, or choose another --out")
    if not work.exists():
        require_empty(run.out)
        work.mkdir(parents=True)


def require_empty(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} already exists and will not be overwritten: choose another --out, or delete it first")


def _check_same_run(settings: dict[str, Any], work: Path) -> None:
    settings = json.loads(json.dumps(settings))
    if not (work / CHECKPOINT).exists():
        write_atomically(work / SETTINGS, json.dumps(settings))
    before = json.loads((work / SETTINGS).read_bytes())
    if changed := [name for name in settings if settings[name] != before.get(name)]:
        raise UserError(
            f"The run in {work.parent} began with other settings ({', '.join(changed)}): repeat its command"
        )
