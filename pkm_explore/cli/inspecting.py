"""`trace` and `eval`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from pkm_explore.cli.options import FILES_HELP, Device, Field, Files, ModelName
from pkm_explore.errors import UserError

if TYPE_CHECKING:
    from pkm_explore.analysis.evaluation import Evaluation
    from pkm_explore.analysis.trace import Trace
    from pkm_explore.api import Model

PAGE = 4096  # tokens that are traced and printed at a time


def trace(
    file: Annotated[Path | None, Argument(help=FILES_HELP, show_default=False)] = None,
    text: Annotated[str | None, Option(help="The text itself, in place of a file.")] = None,
    model: ModelName = "tiny",
    output: Annotated[Literal["table", "json", "csv"], Option("--format")] = "table",
    layer: Annotated[int | None, Option(help="Which memory, if the model has several.")] = None,
    field: Field = None,
    device: Device = "auto",
) -> None:
    """Show which slots each token of a text reads."""
    from pkm_explore.text.reading import read_text

    if (file is None) == (text is None):
        raise UserError("Give either a file or --text")
    if file and not file.suffix and not file.expanduser().exists():
        raise UserError(f"There is no file {file}. To trace the words themselves, use --text")
    text = read_text([file], field) if file else text
    if not text:
        raise UserError("The text is empty")
    from pkm_explore.analysis.trace import trace_tokens

    opened = _open(model, device)
    tokens, layer = opened.core.tokenizer.split(text), opened.core.layer(layer)
    if output == "json":
        trace_tokens(opened.core, tokens, layer).write_json(sys.stdout)
        return
    for start in range(0, len(tokens.ids), PAGE):
        page = trace_tokens(opened.core, tokens, layer, start, start + PAGE)
        sys.stdout.write(page.to_csv(header=start == 0) if output == "csv" else _table(opened, page))


def evaluate(
    files: Files,
    model: ModelName = "tiny",
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
    field: Field = None,
    device: Device = "auto",
) -> None:
    """Measure a model's loss on a text, with its memory and without, and how evenly it uses its slots."""
    from pkm_explore.text.reading import read_documents

    documents = read_documents(files, field)
    from pkm_explore.analysis import evaluation
    from pkm_explore.progress import progress_bar

    opened = _open(model, device)
    with progress_bar("Evaluating", "token") as bar:
        figures = evaluation.evaluate(opened.core, documents, bar.update)
    print(json.dumps(figures.as_dict()) if as_json else figure_table(figures))


def figure_table(figures: "Evaluation") -> str:
    return "\n".join(f"{name:<30}{figure}" for name, figure in figures.rows())


def _open(model: str, device: str) -> "Model":
    from pkm_explore.api import load

    opened = load(model, device)
    if opened.notice:
        print(opened.notice, file=sys.stderr)
    return opened


def _table(model: "Model", page: "Trace") -> str:
    from pkm_explore.analysis.labels import shown

    strongest = [page.strongest(token, 3) for token in range(len(page.tokens))]
    labels = model.slots(page.layer).labels([slots[0][0] for slots in strongest])
    lines = (
        [] if page.start else [f"{'':>5}  {'token':<14}{'strongest slots (weight)':<45}the first fires on → promotes"]
    )
    for place, (token, slots, label) in enumerate(zip(page.tokens, strongest, labels, strict=True), page.start):
        reads = "".join(f"{f'{slot} ({weight:.2f})':<15}" for slot, weight in slots)
        lines.append(f"{place:>5}  {shown(token):<14}{reads:<45}{label}")
    return "\n".join(lines) + "\n"
