"""`trace`, `export` and `eval`."""

import json
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from pkm_explore.cli.options import FILES_HELP, Device, Encoding, Field, Files, ModelName
from pkm_explore.errors import UserError
from pkm_explore.text.new_files import new_file
from pkm_explore.text.page_limits import LIMIT, check_page_name, check_page_text
from pkm_explore.text.spreadsheets import SPREADSHEET_ENCODING

if TYPE_CHECKING:
    from pkm_explore.api import Model
    from pkm_explore.text.reading import DocumentPart

OneFile = Annotated[Path | None, Argument(help=FILES_HELP, show_default=False)]
TypedText = Annotated[str | None, Option(help="The text itself, in place of a file.")]
Layer = Annotated[int | None, Option(help="Which memory, if the model has several.")]
PRIVATE_HELP = "Also quote the passages of your own slot index, your own facts, and what your edits were."


def trace(
    file: OneFile = None,
    text: TypedText = None,
    model: ModelName = "tiny",
    output: Annotated[Literal["table", "json", "csv"], Option("--format")] = "table",
    out: Annotated[Path | None, Option(help="Write to this new file. A CSV file is saved as Excel needs it.")] = None,
    layer: Layer = None,
    field: Field = None,
    encoding: Encoding = None,
    device: Device = "auto",
) -> None:
    """Show which slots each token of a text reads. Each document of a table or a folder is traced alone."""
    from pkm_explore.text.finding import PLAIN, kind_of

    pieces = _pieces(file, text, field, encoding)
    one_text = file is None or (kind_of(file.name) in PLAIN and file.expanduser().is_file())
    saved_as = SPREADSHEET_ENCODING if output == "csv" else "utf-8"
    with nullcontext(sys.stdout) if out is None else new_file(out.expanduser(), saved_as) as destination:
        from pkm_explore.analysis.reading.trace_stream import trace_pages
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


def export(
    out: Annotated[Path, Option(help=f"The new .html file. It holds a text of at most {LIMIT}.")],
    file: OneFile = None,
    text: TypedText = None,
    model: ModelName = "tiny",
    include_private: Annotated[bool, Option("--include-private", help=PRIVATE_HELP)] = False,
    layer: Layer = None,
    field: Field = None,
    encoding: Encoding = None,
    device: Device = "auto",
) -> None:
    """Write one web page in which a text's tokens and their top slots can be clicked. It needs no server."""
    check_page_name(out.expanduser())
    whole = ""
    for piece in _pieces(file, text, field, encoding):
        whole += f"\n\n{piece.text}" if whole and piece.starts_document else piece.text
        check_page_text(whole)
    from pkm_explore.api import exporting

    opened = _open(model, device)
    exporting.export(opened, whole, out, layer, include_private)
    if not include_private and (left_out := exporting.private_parts(opened, layer)):
        print(f"Left out as private, unless you add --include-private: {'; '.join(left_out)}.", file=sys.stderr)
    print(f"Wrote {out}. Open it in a browser.", file=sys.stderr)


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
        raise UserError(f"There is no file {file}. To give the words themselves, use --text")
    pieces = read_documents([file], field, encoding).pieces
    return chain([next(pieces)], pieces)  # a bad file is refused before the wait for the model
