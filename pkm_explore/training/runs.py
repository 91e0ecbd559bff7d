"""From documents to a finished model folder, in a way that can be killed at any moment and resumed."""

import json
import logging
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, TypeVar

import torch

from pkm_explore.analysis.evaluation import Evaluation, evaluate
from pkm_explore.analysis.prediction import with_mean_outputs
from pkm_explore.analysis.snapshots import SNAPSHOTS, snapshots_to_bytes, stacked
from pkm_explore.errors import UserError
from pkm_explore.models.facts import Knowledge
from pkm_explore.models.files import digest_of, pack, write_atomically
from pkm_explore.models.folder import CARD, TWIN, WEIGHTS, load_model, load_twin, save_model, stored_tensors
from pkm_explore.models.graft import Graft, GraftConfig
from pkm_explore.models.language_model import LanguageModel, pick_device
from pkm_explore.models.output_folder import OutputFolder, claim, earlier_run, locked
from pkm_explore.models.packing import compact, with_int8_values
from pkm_explore.models.pretrained import Base
from pkm_explore.models.tokenizer import END_OF_TEXT, Tokenizer
from pkm_explore.models.transformer import TransformerConfig
from pkm_explore.progress import progress_bar
from pkm_explore.training import processes
from pkm_explore.training.card import comparison, hardware, model_card
from pkm_explore.training.corpus import MOST_HELD_OUT, Corpus, TokenFile, first_characters
from pkm_explore.training.fact_text import FactText
from pkm_explore.training.fact_training import FactTraining
from pkm_explore.training.grafting import Grafting
from pkm_explore.training.loop import Job, run_steps
from pkm_explore.training.presets import GraftRecipe, TrainRecipe
from pkm_explore.training.pretraining import Pretraining
from pkm_explore.training.storing import index_with_progress, require_room_for_passages, store_indexes
from pkm_explore.training.twin import Twin, train_twin

logger = logging.getLogger(__name__)

CHECKPOINTS = "checkpoints"
TOKENIZER_CHARACTERS, STRAY_WORD_CHARACTERS = 20_000_000, 2_000_000
FEWEST_USES = 2  # or a short text would leave words that it has once, such as a name, whole in the tokenizer

Recipe = TypeVar("Recipe", TrainRecipe, GraftRecipe)
Prepare = Callable[[Corpus, IO[bytes], torch.device], Job]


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
    command: str | Callable[[], str] = "(trained from Python)"
    """For the model card. A function is called once the text has been read."""
    quote_text: bool = False
    """Put the index's passages, which quote the text, inside the model folder and not in a file beside it."""
    preset: str | None = None
    """The name of the preset that the recipe comes from, for `stored_recipe`."""
    compact: bool = False
    """Store the values in about 5 bits, and the matrices outside the memories in 16."""
    facts: Knowledge | None = None
    """For `train`: facts to mix into the text."""
    twin: bool = False
    """For `train`: also train the same model without memories, and store it in the folder."""
    keep_checkpoints: bool = False
    """Keep the model as it was at each snapshot, in folders of its own under `checkpoints`."""
    compiled: bool = False
    """For `train`: take the steps through `torch.compile`, which needs a C++ compiler."""


def train(recipe: TrainRecipe, run: Run) -> Evaluation | None:
    """Train a transformer and its tokenizer from scratch. None if a resumed run had already finished.

    Under torchrun, call this in every process. They share each batch, and all but the first return None.
    """
    if run.twin and not recipe.model.memory_layers:
        raise UserError("A twin is the same model without memories, and this model has none", settings=["twin"])
    if processes.count() > 1 and (run.facts or run.twin):
        raise UserError("A run with facts or a twin takes one process: start it without torchrun")
    if not processes.is_first():
        processes.follow(run.device)
        return None

    def on_prose(make_job: Callable[..., Job], corpus: Corpus, token_file: IO[bytes], device: torch.device) -> Job:
        tokenizer = Tokenizer.train(corpus.training_text(TOKENIZER_CHARACTERS), recipe.model.vocabulary, FEWEST_USES)
        return make_job(recipe, tokenizer, _tokens(corpus, tokenizer, token_file), device, run.compiled)

    def on_facts(facts: Knowledge, corpus: Corpus, token_file: IO[bytes], device: torch.device) -> Job:
        text = FactText(facts, corpus.training_text(STRAY_WORD_CHARACTERS))
        sample = text.mixed_with(corpus.training_text)
        tokenizer = Tokenizer.train(sample, recipe.model.vocabulary, FEWEST_USES, space_first=True)
        return FactTraining(text, recipe, tokenizer, _tokens(corpus, tokenizer, token_file), device, run.compiled)

    facts_digest = digest_of(json.dumps(run.facts.as_json()).encode()) if run.facts else None
    settings = {**asdict(recipe), "fewest_uses": FEWEST_USES, "facts": facts_digest, "twin": run.twin}
    if processes.count() == 1:
        prepare = partial(on_facts, run.facts) if run.facts else partial(on_prose, Pretraining)
        return _carry_out(run, "train", settings, recipe.tokens, prepare)
    with processes.leading(run.device, recipe) as (device, job):
        return _carry_out(replace(run, device=str(device)), "train", settings, recipe.tokens, partial(on_prose, job))


def graft(base: str, layer: int, recipe: GraftRecipe, run: Run) -> Evaluation | None:
    """Train a memory to stand in for one block of a pretrained model. None if a resumed run had already finished."""
    if processes.count() > 1:
        raise UserError("A graft is trained by one process: start it without torchrun")
    config = GraftConfig(Base.find(base), layer, recipe.context, recipe.memory)

    def prepare(corpus: Corpus, token_file: IO[bytes], device: torch.device) -> Job:
        pretrained, tokenizer = config.base.load()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(recipe.seed)
            model = Graft(config, pretrained).to(device).language_model(tokenizer)
        tokens = TokenFile.write(corpus.training_text(), tokenizer, model.start_token, token_file)
        return Grafting(recipe, model, tokens)

    settings = {**asdict(recipe), "base": config.base.identity, "layer": layer}
    return _carry_out(run, "graft", settings, recipe.tokens + recipe.distil_tokens, prepare)


def stored_recipe(out: Path, preset: str, recipe: Recipe) -> Recipe:
    """The recipe of the run in `out` if it began from this preset, which may have been tuned since. Else `recipe`."""
    earlier = earlier_run(out)
    kind = "train" if isinstance(recipe, TrainRecipe) else "graft"
    if earlier is None or earlier["notes"].get("preset") != preset or earlier["settings"]["kind"] != kind:
        return recipe
    names = {field.name for field in fields(recipe)}
    stored = {name: value for name, value in earlier["settings"].items() if name in names}
    if "model" in stored:
        stored["model"] = TransformerConfig.from_json(stored["model"])
    return replace(recipe, **stored)


def index_into(
    folder: Path,
    model: LanguageModel,
    documents: Iterable[str],
    source: str,
    quote_text: bool = False,
    brief: bool = False,
) -> None:
    """Build a slot index, and put it in the model's own folder in place of any that is there."""
    if not quote_text:
        require_room_for_passages(folder)
    with locked(folder):
        store_indexes(index_with_progress(model, documents, source, folder, brief), model, folder, quote_text)


def _tokens(corpus: Corpus, tokenizer: Tokenizer, file: IO[bytes]) -> TokenFile:
    return TokenFile.write(corpus.training_text(), tokenizer, tokenizer.id_of(END_OF_TEXT), file)


def _carry_out(run: Run, kind: str, settings: dict[str, Any], budget: int, prepare: Prepare) -> Evaluation | None:
    device, out = pick_device(run.device), run.out
    if run.index and not run.quote_text:
        require_room_for_passages(out)
    with claim(out, run.resume) as output:
        # The text and its tokens lie in files with no name, so that not even a kill leaves them in the folder.
        scratch = None if output.finished else output.work
        with TemporaryFile(dir=scratch) as text_file, TemporaryFile(dir=scratch) as token_file:
            logger.info("Reading the text")
            corpus = Corpus(run.documents, run.valid, budget, text_file)
            texts = {"text": corpus.digest, "valid": corpus.valid_digest}
            output.begin(kind, settings | texts, notes={"preset": run.preset})
            if output.finished:
                logger.info(f"The run in {out} has already finished")
                return None
            job = prepare(corpus, token_file, device)
            twin = _train_draft(run, output, corpus, budget, job)
            figures = _describe_draft(run, output, corpus, budget, job, twin)
        output.finish()
    return figures


def _train_draft(run: Run, output: OutputFolder, corpus: Corpus, budget: int, job: Job) -> Twin | None:
    """Train the model and any twin, and save them."""
    model, share = job.model, _measuring_share(budget)
    logger.info(f"{job.tokens_after(job.steps):,} tokens in {job.steps:,} steps, on {hardware(model.device)}")
    held_out = model.tokenizer.encode(["\n\n".join(first_characters(corpus.held_out, min(share // 10, 100_000)))])[0]
    sample = model.tokenizer.encode(list(corpus.training_text(min(share, 500_000))))

    def keep(tokens: int) -> None:  # not packed, so that it is exactly the model that the snapshot describes
        save_model(with_mean_outputs(model, sample), output.path / CHECKPOINTS / f"{tokens:0{len(str(budget))}}-tokens")

    history = stacked(run_steps(job, held_out, output.checkpoint, keep if run.keep_checkpoints else None))
    twin, files = None, {}
    if isinstance(job, FactTraining):
        history["sightings"] = job.sightings
    if run.twin and isinstance(job, Pretraining):
        twin = train_twin(job, held_out, output.twin_work)
        history |= stacked(twin.snapshots, "twin.")
        files[TWIN] = _packed_weights(run, twin.model)
    measured = with_mean_outputs(model, sample)
    files[SNAPSHOTS] = snapshots_to_bytes(history, model, len(held_out), run.compact)
    save_model(measured, output.draft, files=files | {WEIGHTS: _packed_weights(run, measured)})
    return twin


def _packed_weights(run: Run, model: LanguageModel) -> bytes:
    tensors = stored_tensors(model)
    if run.compact:
        return pack(compact(tensors))
    return pack(with_int8_values(tensors) if run.int8 else tensors)


def _describe_draft(
    run: Run, output: OutputFolder, corpus: Corpus, budget: int, job: Job, twin: Twin | None
) -> Evaluation:
    """Add the card and the index. They are made from the model as it is stored, which may be in 8 bits."""
    model = load_model(output.draft, pick_device(run.device))
    held_out = list(first_characters(corpus.held_out, _measuring_share(budget) if run.valid is None else MOST_HELD_OUT))
    with progress_bar("Evaluating", "token") as bar:
        figures = evaluate(model, held_out, bar.update)
        compared = comparison(model, load_twin(output.draft, model), twin, held_out, bar.update)
    command = run.command() if callable(run.command) else run.command
    card = model_card(
        output.path.resolve().name, model, command, job.tokens_after(job.steps), job.passes, figures, compared
    )
    write_atomically(output.draft / CARD, card)
    for name, figure in compared:
        logger.info(f"{name}: {figure}")
    if run.index and model.memories:
        text = corpus.training_text(min(max(budget, 20_000), 3_000_000))
        indexes = index_with_progress(model, text, "the training text")
        store_indexes(indexes, model, output.draft, run.quote_text, home=output.path)
    return figures


def _measuring_share(budget: int) -> int:
    """Characters to measure on. That should cost little beside the run, which may be short and its model large."""
    return max(budget // 8, 2_000)
