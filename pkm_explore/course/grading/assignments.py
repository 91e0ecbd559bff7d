"""Which exercises are marked. The grader and each notebook's kernel both load them from here."""

import inspect
import logging
import sys
import traceback
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from types import ModuleType

import torch

from pkm_explore.course.checking import Exercise, all_exercises, exercises_in
from pkm_explore.errors import UserError
from pkm_explore.text.decoding import text_blocks

logger = logging.getLogger(__name__)


@cache
def load_exercises(assignments: tuple[str, ...], checks: str | None) -> dict[str, Exercise]:
    """`checks` is the path of a teacher's own file. Where a name is in both, the teacher's check wins."""
    exercises: dict[str, Exercise] = {}
    for name in assignments:
        if name not in all_exercises():
            raise UserError(f"Unknown assignment {name!r}: choose from {', '.join(all_exercises())}")
        exercises |= all_exercises()[name]
    return exercises | _own_exercises(Path(checks)) if checks else exercises


def files_of_checks(checks: Path) -> list[Path]:
    """A teacher's file of checks, and the modules and packages beside it that it imports."""
    _own_exercises(checks)
    return [checks, *_imported_from(checks.parent)]


def judge_in_notebook(exercise: Exercise) -> tuple[str, str]:
    """The status and the message for the answer that the running notebook has defined."""
    defined = vars(sys.modules["__main__"])
    if exercise.name not in defined:
        return "missing", ""
    if _is_the_librarys(defined[exercise.name]):  # lesson 3, for one, imports stand-ins for earlier exercises
        return "borrowed", ""
    torch.set_grad_enabled(True)  # whatever some other cell has left switched
    torch.set_default_dtype(torch.float32)
    verdict = exercise.judge(defined[exercise.name])
    return verdict.status, verdict.message


def _imported_from(folder: Path) -> Iterator[Path]:
    """The source files of the modules that were imported from a folder, directly or as parts of its packages."""
    for name, module in list(sys.modules.items()):
        place = folder.joinpath(*name.split("."))
        for path in (place.with_name(f"{place.name}.py"), place / "__init__.py"):
            if inspect.ismodule(module) and vars(module).get("__file__") == str(path):
                yield path


def _is_the_librarys(answer: object) -> bool:
    is_code = inspect.isroutine(answer) or inspect.isclass(answer)
    return is_code and str(getattr(answer, "__module__", "")).partition(".")[0] == "pkm_explore"


@cache
def _own_exercises(path: Path) -> dict[str, Exercise]:
    module = sys.modules["own_checks"] = ModuleType("own_checks")
    module.__file__ = str(path)
    sys.path.append(str(path.parent))  # it may import a file beside it
    with path.open("rb") as file:
        blocks = text_blocks(file, on_guess=partial(logger.warning, "%s is not Unicode, and was read as %s", path.name))
        try:
            exec(compile("".join(blocks), path, "exec"), vars(module))
        except UserError as error:
            raise UserError(f"{path.name}: {error}") from error
        except (Exception, SystemExit) as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
            where = f", line {lines[-1]}" if lines else ""
            raise UserError(f"{path.name}{where}: {type(error).__name__}: {' '.join(str(error).split())}") from error
    if not (exercises := exercises_in(module)):
        raise UserError(f"{path.name} has no checks: put @exercise() above a function that has the answer's name")
    return exercises
