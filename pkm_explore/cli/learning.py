"""`learn`: the command that writes a table of facts into a pretrained model."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pkm_explore.cli.building import Out, Resume, Seed, command_as_typed, invite, resumable
from pkm_explore.cli.inspecting import figure_table
from pkm_explore.cli.options import Device, Encoding, Field
from pkm_explore.errors import UserError
from pkm_explore.text.reading import read_documents


def learn(
    base: Annotated[str, Argument(help="A pretrained model, such as distilgpt2: its name on the hub, or its folder.")],
    facts: Annotated[
        list[Path],
        Argument(help="Tables with the columns prompt and answer, or sheets with subjects in the first column."),
    ],
    out: Out,
    layer: Annotated[
        int | None, Option(help="The layer, from 0, that gets the memory. By default a third of the way up.")
    ] = None,
    resume: Resume = False,
    valid: Annotated[Path | None, Option(help="Prose for the card's loss. By default the package's own.")] = None,
    field: Field = None,
    encoding: Encoding = None,
    seed: Seed = 0,
    index: Annotated[bool, Option(help="End by building a slot index, which the app's map needs.")] = True,
    device: Device = "auto",
) -> None:
    """Add a memory to a frozen pretrained model, and write a table of facts into it."""
    from pkm_explore.editing.fact_tables import read_facts
    from pkm_explore.editing.practice import FactRecipe
    from pkm_explore.editing.teaching import as_lines
    from pkm_explore.training import learning

    table, held_out = read_facts(facts, encoding), read_documents([valid], field, encoding) if valid else None
    run = learning.LearningRun(table, out, held_out, resume, device, index, command_as_typed())
    with resumable():
        figures = learning.learn(base, layer, FactRecipe(seed=seed), run)
    if figures:
        print(figure_table(figures.rows()))
    if figures and figures.failed:
        print(f"\nNot learned (all are in {out / learning.FAILURES}):\n{as_lines(figures.failed)}")
    sys.stdout.flush()
    if figures and not figures.recall:
        raise UserError(f"Not one row was learned, so the model in {out} knows none of these facts")
    invite(out)
