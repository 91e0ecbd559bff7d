"""Finds what was handed in, and reads its code. Stored outputs are never looked at."""

import json
from pathlib import Path

from pkm_explore.errors import UserError
from pkm_explore.text.decoding import text_blocks

WRONG_FORMS = (".html", ".pdf", ".py", ".zip")


def find_submissions(folder: Path, checks: Path | None) -> list[Path]:
    """Every notebook, and whatever in the folder itself looks like a submission that lacks one."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder: name the folder that holds the notebooks")
    notebooks, others = [], []
    for entry in folder.iterdir():
        found = [path for path in [entry, *entry.rglob("*")] if _is_notebook(path) and _is_shown(path, folder)]
        notebooks += found
        if not found and _is_shown(entry, folder) and (entry.is_dir() or entry.suffix.lower() in WRONG_FORMS):
            others += [] if checks and checks.is_relative_to(entry.resolve()) else [entry]
    if not notebooks:
        raise UserError(f"There is no notebook (.ipynb) in {folder}")
    return sorted(notebooks + others, key=lambda path: str(path).casefold())


def code_cells(path: Path) -> dict[int, str]:
    """By their number among all the cells, from 1. Raises a `UserError` that says why a submission has none."""
    if not _is_notebook(path):
        raise UserError("no notebook in this folder" if path.is_dir() else "not a notebook (.ipynb)")
    try:
        with path.open("rb") as file:
            cells = enumerate(json.loads("".join(text_blocks(file)), strict=False)["cells"], 1)
        return {number: "".join(cell["source"]) for number, cell in cells if cell["cell_type"] == "code"}
    except OSError as error:
        raise UserError(f"cannot be read: {error.strerror}") from error
    except json.JSONDecodeError as error:
        raise UserError(f"not a notebook: the JSON is not valid at line {error.lineno}") from error
    except (KeyError, TypeError, RecursionError) as error:
        raise UserError("not a notebook: the JSON has no list of cells") from error


def _is_notebook(path: Path) -> bool:
    """Browsers sometimes add an ending to a download."""
    return path.name.lower().endswith((".ipynb", ".ipynb.json", ".ipynb.txt")) and not path.is_dir()


def _is_shown(path: Path, folder: Path) -> bool:
    """Not one of Jupyter's checkpoints, nor what macOS and Python leave about."""
    return not any(
        part.startswith(".") or part in ("__MACOSX", "__pycache__") for part in path.relative_to(folder).parts
    )
