"""`train`, `graft` and `index`: the commands that write a model folder."""

import os
import shlex
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from pkm_explore.cli.inspecting import figure_table
from pkm_explore.cli.options import FILES_HELP, Device, Encoding, Field, Files
from pkm_explore.errors import UserError
from pkm_explore.text.reading import read_dataset, read_documents

if TYPE_CHECKING:
    from pkm_explore.analysis.evaluation import Evaluation
    from pkm_explore.models.facts import Knowledge

Sources = Annotated[list[Path] | None, Argument(help=FILES_HELP, show_default=False)]
Out = Annotated[Path, Option(help="The model folder to make. One that exists is never overwritten.")]
Dataset = Annotated[str | None, Option(help="A Hugging Face data set, as NAME or NAME:CONFIG, in place of files.")]
Valid = Annotated[Path | None, Option(help="Text for the model card's figures. By default 2% is held out.")]
Resume = Annotated[bool, Option("--resume", help="Go on from the last checkpoint in --out.")]
TokenBudget = Annotated[int | None, Option(min=1, help="Train on this many tokens, not the preset's number.")]
Seed = Annotated[int, Option(min=0)]
Index = Annotated[bool, Option(help="End by building a slot index from the training text.")]
Int8 = Annotated[bool, Option("--int8", help="Store the values in a quarter of the space.")]
QuoteText = Annotated[
    bool, Option("--quote-text", help="Put the index's passages inside the model folder, not in a file beside it.")
]


def train(
    out: Out,
    files: Sources = None,
    facts: Annotated[Path | None, Option(help="A table of facts to mix into the text. See docs/training.md.")] = None,
    forms: Annotated[Path | None, Option(help="A TOML file of further names and forms for its columns.")] = None,
    twin: Annotated[bool, Option("--twin", help="Also train the same model without memories, to compare.")] = False,
    keep_checkpoints: Annotated[bool, Option("--keep-checkpoints", help="Keep nine earlier states too.")] = False,
    preset: Annotated[
        Literal["quick", "tiny", "gpu", "facts"] | None, Option(help="By default quick, or with --facts, facts.")
    ] = None,
    resume: Resume = False,
    dataset: Dataset = None,
    field: Field = None,
    encoding: Encoding = None,
    valid: Valid = None,
    tokens: TokenBudget = None,
    memory_layers: Annotated[str | None, Option(help="Layers with a memory, from 0, such as 3,6; or none.")] = None,
    attention: Annotated[str, Option(help="standard, optimised, efficient, super or block_diagonal.")] = "standard",
    seed: Seed = 0,
    index: Index = True,
    quote_text: QuoteText = False,
    int8: Int8 = False,
    compact: Annotated[bool, Option("--compact", help="Store the model in a fifth of the space.")] = False,
    compiled: Annotated[bool, Option("--compile", help="Speed up a long run. It needs a C++ compiler.")] = False,
    device: Device = "auto",
) -> None:
    """Train a small transformer with a memory, from scratch, on your text and your facts."""
    if "TORCHELASTIC_RUN_ID" in os.environ and _follow_first_process(device):
        return
    documents, command = _training_text(files, dataset, field, encoding, out)
    held_out = read_documents([valid], field, encoding, exclude=[out]) if valid else None
    from pkm_explore.training import runs
    from pkm_explore.training.presets import TRAIN_PRESETS, recipe_for_facts

    if not facts and (forms or preset == "facts"):
        raise UserError("--forms and the preset facts need a table: give it with --facts")
    if compiled and not any(map(shutil.which, (os.environ.get("CXX", "g++"), "clang++", "cl"))):
        raise UserError("--compile needs a C++ compiler, and none was found: install one, or leave the option out")
    knowledge = _knowledge(facts, forms, encoding) if facts else None
    name = preset or ("facts" if facts else "quick")
    recipe = recipe_for_facts(knowledge) if knowledge and name == "facts" else TRAIN_PRESETS[name]
    recipe = runs.stored_recipe(out, name, recipe)
    layers = recipe.model.memory_layers if memory_layers is None else _layer_numbers(memory_layers)
    model = replace(recipe.model, memory_layers=layers, attention=attention)
    recipe = replace(recipe, model=model, tokens=tokens or recipe.tokens, seed=seed)
    run = runs.Run(documents, out, held_out, resume, device, index, int8, command, quote_text, name)
    run = replace(
        run, compact=compact, facts=knowledge, twin=twin, keep_checkpoints=keep_checkpoints, compiled=compiled
    )
    _report(out, lambda: runs.train(recipe, run))


def graft(
    base: Annotated[str, Argument(help="A GPT-2, NeoX, Llama, Qwen, Mistral or Gemma model's hub name or folder.")],
    out: Out,
    layer: Annotated[int, Option(help="The layer, from 0, whose feed-forward block the memory replaces.")],
    files: Sources = None,
    preset: Annotated[Literal["quick", "standard", "best", "gpu"], Option(help="See docs/training.md.")] = "standard",
    resume: Resume = False,
    dataset: Dataset = None,
    field: Field = None,
    encoding: Encoding = None,
    valid: Valid = None,
    tokens: TokenBudget = None,
    seed: Seed = 0,
    index: Index = True,
    quote_text: QuoteText = False,
    int8: Int8 = False,
    device: Device = "auto",
) -> None:
    """Train a memory to stand in for one feed-forward block of a pretrained model."""
    documents, command = _training_text(files, dataset, field, encoding, out)
    held_out = read_documents([valid], field, encoding, exclude=[out]) if valid else None
    from pkm_explore.training import runs
    from pkm_explore.training.presets import GRAFT_PRESETS

    recipe = replace(runs.stored_recipe(out, preset, GRAFT_PRESETS[preset]), seed=seed)
    if tokens:
        imitated = max(1, tokens * recipe.tokens // (recipe.tokens + recipe.distil_tokens))
        recipe = replace(recipe, tokens=imitated, distil_tokens=tokens - imitated)
    run = runs.Run(documents, out, held_out, resume, device, index, int8, command, quote_text, preset)
    _report(out, lambda: runs.graft(base, layer, recipe, run))


def index(
    model: Annotated[str, Argument(help="scholar, tiny, distilgpt2, atlas or a model folder.")],
    files: Files,
    out: Annotated[Path | None, Option(help="Make a new model folder. Without it, MODEL's index is replaced.")] = None,
    credit: Annotated[str | None, Option(help="The text's source and licence, shown beside its contexts.")] = None,
    field: Field = None,
    encoding: Encoding = None,
    quote_text: QuoteText = False,
    brief: Annotated[bool, Option("--brief", help="Keep 4 contexts for each slot, not 16, to save space.")] = False,
    device: Device = "auto",
) -> None:
    """Record what each slot fires on in a text, and draw the map of the slots."""
    from pkm_explore.analysis.prediction import with_mean_outputs
    from pkm_explore.api.opening import is_hugging_face
    from pkm_explore.models import folder
    from pkm_explore.models.extended import load_extended
    from pkm_explore.models.language_model import pick_device
    from pkm_explore.models.output_folder import claim
    from pkm_explore.training import storing
    from pkm_explore.training.runs import index_into

    theirs = is_hugging_face(model)
    source = Path(model).expanduser() if theirs else folder.find_folder(model)
    documents = read_documents(files, field, encoding, exclude=[source, out] if out else [source])
    credit = credit or ", ".join(file.resolve().name for file in files)
    if out is None and (theirs or model in folder.SHIPPED):
        kind = "Hugging Face" if theirs else "shipped"
        raise UserError(f"{model} is a {kind} model and stays as it is: give --out for the indexed copy")
    if out is None:
        index_into(source, folder.load_model(source, pick_device(device)), documents, credit, quote_text, brief)
    else:
        if not quote_text:
            storing.require_room_for_passages(out)
        with claim(out) as output:
            chosen = pick_device(device)
            core = load_extended(model, chosen) if theirs else folder.load_model(source, chosen)
            indexes = storing.index_with_progress(core, documents, credit, None if theirs else source, brief)
            core = with_mean_outputs(core, core.tokenizer.encode([next(iter(indexes.values())).text[:100_000]]))
            storing.write_copy(output, core, indexes, None if theirs else source, quote_text)
    invite(out or source)


def _knowledge(table: Path, forms: Path | None, encoding: str | None) -> "Knowledge":
    from pkm_explore.editing.fact_tables import read_facts
    from pkm_explore.editing.subjects import with_subjects
    from pkm_explore.models.facts import Knowledge

    read = read_facts([table], encoding, forms)
    return Knowledge.of_training(read.facts if read.sheet else with_subjects(read.facts, ()), read.sheet)


def _follow_first_process(device: str) -> bool:
    """Under torchrun, only the first process reads the text and writes the folder. False if this is that one."""
    from pkm_explore.training import processes

    if not processes.is_first():
        processes.follow(device)
    return not processes.is_first()


def _training_text(
    files: list[Path] | None, dataset: str | None, field: str | None, encoding: str | None, out: Path
) -> tuple[Iterable[str], Callable[[], str]]:
    """The documents, and a function that gives the command for the model card once they have been read."""
    if files and not dataset:
        documents = read_documents(files, field, encoding, exclude=[out])
        return documents, lambda: command_as_typed(left_out=_unread(files, documents.opened))
    if dataset and not files:
        name, _, config = (dataset, "", "") if Path(dataset).exists() else dataset.partition(":")
        return read_dataset(name, field, config or None), lambda: command_as_typed()
    raise UserError("Give either text files or --dataset")


def _unread(given: list[Path], opened: list[Path]) -> set[Path]:
    """A run reads only as much as it can use, so it may never reach the last of the files and folders given."""
    reached = {place for file in opened for place in (file, *file.parents)}
    return {path for path in given if path.expanduser() not in reached}


def _layer_numbers(text: str) -> tuple[int, ...]:
    try:
        return () if text == "none" else tuple(sorted({int(number) for number in text.split(",")}))
    except ValueError:
        raise UserError(f"--memory-layers takes numbers such as 3,6 or the word none, not {text!r}") from None


def command_as_typed(left_out: Collection[Path] = ()) -> str:
    """The command as typed, without files that were not read. Its paths lose their folders, as a card gets shared."""
    words = ["pkm-explore"]
    for previous, word in pairwise(sys.argv):
        if Path(word) in left_out and previous != "--valid":
            continue
        option, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
        if Path(value).anchor or ".." in Path(value).parts or value.startswith("~"):
            value = Path(value).resolve().name if Path(value).name == ".." else Path(value).name
        words.append(option + equals + value)
    return shlex.join(words)


@contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("\nStopped. To go on, give the same command with --resume.", file=sys.stderr)
        raise Exit(130) from None


def _report(out: Path, run: Callable[[], "Evaluation | None"]) -> None:
    with resumable():
        figures = run()
    if figures:
        print(figure_table(figures.rows()))
    if figures is None or figures.usage is not None:
        invite(out)


def invite(folder: Path) -> None:
    print(f"To look inside it: pkm-explore --model {shlex.quote(str(folder))}", file=sys.stderr)
