"""Finds what was handed in, and reads its code. Stored outputs are never looked at."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path

from pkm_explore.errors import UserError
from pkm_explore.text.decoding import at_most, text_blocks

LARGEST = 200_000_000  # characters, with the stored outputs


def find_submissions(folder: Path, own: Iterable[Path] = ()) -> list[Path]:
    """Every file but the teacher's `own`, whatever it is called, and every student's folder that is empty."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder: name the folder that holds the notebooks")
    found = []
    for entry in folder.iterdir():
        if _is_shown(entry, folder):
            inside = [path for path in entry.rglob("*") if _is_shown(path, folder)]
            found += [path for path in inside if path.is_symlink() or not path.is_dir()] or [entry]
    left_out = {path.resolve() for path in own}
    found = [path for path in found if path.parent.resolve() / path.name not in left_out]
    if not any(map(_may_be_notebook, found)):
        raise UserError(f"There is no notebook (.ipynb) in {folder}")
    return sorted(found, key=lambda path: str(path).casefold())


def code_cells(path: Path, on_guess: Callable[[str], object] | None = None) -> dict[int, str]:
    """By their number among all the cells, from 1. Raises a `UserError` that says why a submission has none."""
    if not path.is_file():
        raise UserError("not a notebook: an empty folder, or a link that was not followed")
    try:
        with path.open("rb") as file:
            text = "".join(at_most(text_blocks(file, on_guess=on_guess), LARGEST))
    except OSError as error:
        raise UserError(f"cannot be read: {error.strerror}") from error
    except UserError as error:
        raise UserError("not a notebook: an archive, a document, or a file that is damaged or huge") from error
    if not text.lstrip().startswith("{"):
        raise UserError("not a notebook: it does not hold a notebook's JSON")
    try:
        cells = enumerate(json.loads(text, strict=False)["cells"], 1)
        return {number: "".join(cell["source"]) for number, cell in cells if cell["cell_type"] == "code"}
    except json.JSONDecodeError as error:
        raise UserError(f"not a notebook: the JSON is not valid at line {error.lineno}") from error
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise UserError("not a notebook: the JSON has no list of cells") from error


def _may_be_notebook(path: Path) -> bool:
    if path.suffix.lower() == ".ipynb":
        return True
    try:
        code_cells(path)
    except UserError:
        return False
    return True


def _is_shown(path: Path, folder: Path) -> bool:
    """Not one of Jupyter's checkpoints, nor what macOS and Python leave about."""
    return not any(
        part.startswith(".") or part in ("__MACOSX", "__pycache__") for part in path.relative_to(folder).parts
    )
