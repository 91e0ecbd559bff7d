"""`trace` and `eval`."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TextIO

from typer import Argument, Option

from pkm_explore.cli.options import FILES_HELP, Device, Encoding, Field, Files, ModelName
from pkm_explore.errors import UserError
from pkm_explore.text.spreadsheets import SPREADSHEET_ENCODING

if TYPE_CHECKING:
    from pkm_explore.api import Model
    from pkm_explore.text.reading import DocumentPart


def trace(
    file: Annotated[Path | None, Argument(help=FILES_HELP, show_default=False)] = None,
    text: Annotated[str | None, Option(help="The text itself, in place of a file.")] = None,
    model: ModelName = "tiny",
    output: Annotated[Literal["table", "json", "csv"], Option("--format")] = "table",
    out: Annotated[Path | None, Option(help="Write to this new file. A CSV file is saved as Excel needs it.")] = None,
    layer: Annotated[int | None, Option(help="Which memory, if the model has several.")] = None,
    field: Field = None,
    encoding: Encoding = None,
    device: Device = "auto",
) -> None:
    """Show which slots each token of a text reads. Each document of a table or a folder is traced alone."""
    from pkm_explore.text.finding import PLAIN, kind_of

    pieces = _pieces(file, text, field, encoding)
    one_text = file is None or (kind_of(file.name) in PLAIN and file.expanduser().is_file())
    with _destination(out, SPREADSHEET_ENCODING if output == "csv" else "utf-8") as destination:
        from pkm_explore.analysis.trace_stream import trace_pages
        from pkm_explore.cli import trace_output

        opened = _open(model, device)
        layer = opened.core.layer(layer)
        pages = (
            trace_output.TracedPage(page, number, None if one_text else source)
            for number, (source, parts) in enumerate(groupby(pieces, key=lambda piece: piece.source))
            for page in trace_pages(opened.core, (part.text for part in parts), layer)
        )
        if output == "table":
            trace_output.write_table(pages, opened, destination)
        elif output == "csv":
            trace_output.write_csv(pages, destination)
        else:
            trace_output.write_json(pages, destination)


def evaluate(
    files: Files,
    model: ModelName = "tiny",
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
    field: Field = None,
    encoding: Encoding = None,
    device: Device = "auto",
) -> None:
    """Measure a model's loss on a text, with its memory and without, and how evenly it uses its slots."""
    from pkm_explore.text.reading import read_documents

    documents = read_documents(files, field, encoding)
    from pkm_explore.analysis import evaluation
    from pkm_explore.progress import progress_bar

    opened = _open(model, device)
    with progress_bar("Evaluating", "token") as bar:
        figures = evaluation.evaluate(opened.core, documents, bar.update)
    print(json.dumps(figures.as_dict()) if as_json else figure_table(figures.rows()))


def figure_table(rows: list[tuple[str, str]]) -> str:
    width = max(len(name) for name, _ in rows) + 2
    return "\n".join(f"{name:<{width}}{figure}" for name, figure in rows)


def _open(model: str, device: str) -> "Model":
    from pkm_explore.api import load

    opened = load(model, device)
    if opened.notice:
        print(opened.notice, file=sys.stderr)
    return opened


def _pieces(file: Path | None, text: str | None, field: str | None, encoding: str | None) -> Iterator["DocumentPart"]:
    from pkm_explore.text.reading import DocumentPart, read_documents

    if (file is None) == (text is None):
        raise UserError("Give either a file or --text")
    if file is None:
        if not text:
            raise UserError("The text is empty")
        return iter([DocumentPart("", text, starts_document=True)])
    if not file.suffix and not file.expanduser().exists():
        raise UserError(f"There is no file {file}. To trace the words themselves, use --text")
    pieces = read_documents([file], field, encoding).pieces
    return chain([next(pieces)], pieces)  # a bad file is refused before the wait for the model


@contextmanager
def _destination(out: Path | None, encoding: str) -> Iterator[TextIO]:
    """Standard output, or a new file that is kept only if it was written whole."""
    if out is None:
        yield sys.stdout
        return
    out = out.expanduser()
    if out.exists():
        raise UserError(f"{out} exists and will not be overwritten: choose another --out")
    file = out.open("x", encoding=encoding, errors="replace", newline="")
    try:
        with file:
            yield file
    except BaseException:
        out.unlink()
        raise
