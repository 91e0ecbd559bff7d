"""Arguments that several subcommands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

FILES_HELP = ".txt, .md, .jsonl, .json, .csv or .tsv files, gzipped or not, or folders of them."

Files = Annotated[list[Path], Argument(help=FILES_HELP, show_default=False)]
ModelName = Annotated[str, Option("--model", help="scholar, tiny, distilgpt2, atlas or a model folder.")]
Field = Annotated[str | None, Option(help="The JSON field or CSV column that holds the text, if not 'text'.")]
Encoding = Annotated[str | None, Option(help="The files' encoding, such as cp1250. By default it is guessed.")]
Device = Annotated[str, Option(help="auto (CUDA if there is one), cpu, cuda, ...")]
