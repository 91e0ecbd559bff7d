"""The three formats of `trace`, each written a page at a time."""

import json
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from typing import NamedTuple, TextIO

from pkm_explore.analysis.labels.label import shown
from pkm_explore.analysis.reading.trace import Trace
from pkm_explore.api import Model


class TracedPage(NamedTuple):
    trace: Trace
    document: int
    """Counted from 0."""
    source: str | None
    """The document's file and row, or None if the input is a single text."""


def write_table(pages: Iterable[TracedPage], model: Model, out: TextIO) -> None:
    out.write(f"{'':>5}  {'token':<14}{'strongest slots (weight)':<45}the first fires on → promotes\n")
    for trace, document, source in pages:
        if source is not None and trace.start == 0:
            out.write(f"\nDocument {document}: {source}\n")
        strongest = [trace.strongest(token, 3) for token in range(len(trace.tokens))]
        labels = model.slots(trace.layer).labels([slots[0][0] for slots in strongest])
        for place, (token, slots, label) in enumerate(zip(trace.tokens, strongest, labels, strict=True), trace.start):
            reads = "".join(f"{f'{slot} ({weight:.2f})':<15}" for slot, weight in slots)
            out.write(f"{place:>5}  {shown(token):<14}{reads:<45}{label}\n")


def write_csv(pages: Iterable[TracedPage], out: TextIO) -> None:
    for number, (trace, document, source) in enumerate(pages):
        more = None if source is None else {"document": document, "source": source}
        out.write(trace.to_csv(header=number == 0, more_columns=more))


def write_json(pages: Iterable[TracedPage], out: TextIO) -> None:
    """One object of lists, as `Trace.to_json` gives. All the lists grow together, so each waits in a file."""
    with ExitStack() as stack:
        files: dict[str, TextIO] = {}
        for trace, document, source in pages:
            lists = trace.to_lists()
            if source is not None:
                lists["document"] = [document] * len(trace.tokens)
                lists["sources"] = [source] if trace.start == 0 else []
            for name, items in lists.items():
                if name not in files:
                    files[name] = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8"))
                elif items:
                    files[name].write(", ")
                files[name].write(json.dumps(items)[1:-1])
        out.write("{")
        for number, (name, file) in enumerate(files.items()):
            out.write(f', "{name}": [' if number else f'"{name}": [')
            file.seek(0)
            shutil.copyfileobj(file, out)
            out.write("]")
        out.write("}\n")
