"""The last stage of `make gpu`: python -m scripts.retrain_scholar DEVICE MODEL OUT TEXT...

It trains a new model and its twin on the facts that the folder MODEL stores, so it needs none of their sources.
"""

import logging
import sys
from dataclasses import replace
from pathlib import Path

import torch

from pkm_explore.errors import UserError
from pkm_explore.models.facts import Fact, Knowledge
from pkm_explore.models.folder import load_model
from pkm_explore.sheets.sheet import Sheet
from pkm_explore.text.reading import read_documents
from pkm_explore.training.presets import recipe_for_facts
from pkm_explore.training.runs import Run, train

TIMES_AS_LONG = 2  # as the recipe's own run
REHEARSED_ROWS, REHEARSED_TOKENS = 8, 1024


def stored_sheet(folder: Path) -> Sheet:
    knowledge = load_model(folder, torch.device("cpu")).stored_knowledge
    if not (knowledge.trained_on and knowledge.sheets):
        raise UserError(f"{folder.name} was not trained on a sheet of facts")
    return knowledge.sheets[0]


def main(device: str, model: Path, out: Path, text: list[Path]) -> None:
    """A CPU only rehearses, with a few facts and a few steps."""
    sheet, rehearsing = stored_sheet(model), device == "cpu"
    if rehearsing:
        sheet = Sheet(sheet.columns, sheet.rows[:REHEARSED_ROWS])
    knowledge = Knowledge.of_training([Fact(*cell.first_wording()) for cell in sheet.cells], sheet)
    recipe = recipe_for_facts(knowledge)
    recipe = replace(recipe, tokens=TIMES_AS_LONG * recipe.tokens)
    if rehearsing:
        recipe = replace(recipe, tokens=REHEARSED_TOKENS, batch=4)
    command = f'make gpu TEXT="{" ".join(path.name for path in text)}"'
    run = Run(read_documents(text, exclude=[out.parent]), out, resume=out.exists(), device=device, command=command)
    train(recipe, replace(run, facts=knowledge, twin=True, compact=True, index=False))
    print(f"Its figures are in {out / 'README.md'}. Index it on any machine: pkm-explore index {out} TEXT --brief")


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pkm_explore").setLevel(logging.INFO)
    device, model, out, *text = sys.argv[1:]
    try:
        main(device, Path(model), Path(out), [Path(path) for path in text])
    except UserError as error:
        sys.exit(f"Error: {error}")
