"""Runs a learner's answer through its check. Whatever the answer does, the notebook goes on."""

import importlib
import pkgutil
import re
import textwrap
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any, Literal, overload

import torch
from torch import Tensor

from pkm_explore.course import checks
from pkm_explore.course.watching import SteadyLeastSquares
from pkm_explore.views.canvas import GREEN, GREY, RED
from pkm_explore.views.picture import escape

Answer = Callable[..., Any]
"""A function or a class that a learner wrote."""
Status = Literal["passed", "unsolved", "wrong", "crashed"]
HEADLINES = {"passed": "✓ {} is right.", "unsolved": "○ {} is not written yet.", "wrong": "✗ {} is not right yet."}
HEADLINES["crashed"] = "✗ {} raised an error."
ABOUT_LSTSQ = (
    'Outside this check, pass `driver="gelsd"` to `torch.linalg.lstsq`. Its default driver can give wrong results '
    "when a matrix has a column of zeros."
)


class Mistake(AssertionError):
    """What is probably wrong, and a small case that shows it: `Mistake("…", scores=scores, yours=…, expected=…)`."""

    def __init__(self, message: str, /, **case: Any) -> None:
        super().__init__(message)
        self.case = case


@dataclass(frozen=True, repr=False)
class Verdict:
    """True if the answer passed. A notebook shows it as the value of a cell."""

    name: str
    status: Status
    message: str = ""
    case: str = ""

    def __bool__(self) -> bool:
        return self.status == "passed"

    def __repr__(self) -> str:
        return "\n".join(filter(None, [HEADLINES[self.status].format(self.name), self.message, self.case]))

    def _repr_html_(self) -> str:
        colour = {"passed": GREEN, "unsolved": GREY}.get(self.status, RED)
        case = f'<pre style="margin:.5em 0 0;background:none">{escape(self.case)}</pre>' if self.case else ""
        message = re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(self.message))
        return (
            f'<div class="pkm-verdict {self.status} tex2jax_ignore mathjax_ignore" '
            f'style="border-left:4px solid {colour};background:{colour}1a;padding:.5em .8em;max-width:52em">'
            f"<b>{escape(HEADLINES[self.status].format(self.name))}</b> {message}{case}</div>"
        )


@dataclass(frozen=True)
class Exercise:
    name: str
    """Of the function or class that the learner writes."""
    test: Callable[[Any], str | None]
    """Raises `Mistake`. What it returns is added to the praise."""
    points: float

    def judge(self, answer: Any) -> Verdict:
        with torch.random.fork_rng(devices=[]):  # the same cases every time, and no mark on the lesson's randomness
            torch.manual_seed(0)
            try:
                with SteadyLeastSquares() as least_squares:
                    remarks = [self.test(answer)]
                if least_squares.stepped_in:
                    remarks.append(ABOUT_LSTSQ)
                return Verdict(self.name, "passed", " ".join(filter(None, remarks)))
            except NotImplementedError:
                return Verdict(self.name, "unsolved", "Replace `raise NotImplementedError`, and run the cell again.")
            except Mistake as mistake:
                return Verdict(self.name, "wrong", str(mistake), _written(mistake.case))
            except AssertionError as failure:
                return Verdict(self.name, "wrong", str(failure))
            except Exception as error:
                return Verdict(self.name, "crashed", f"{type(error).__name__}: {error}", _whereabouts(error, answer))


@overload
def exercise(points: float = 1) -> Callable[[Callable[[Any], str | None]], Exercise]: ...
@overload
def exercise(points: Callable[[Any], str | None]) -> Exercise: ...
def exercise(points: Any = 1) -> Any:
    """Makes a function the check of the exercise that has its name. It is called with the learner's answer."""
    if callable(points):  # `@exercise` without brackets
        return exercise()(points)
    return lambda test: Exercise(test.__name__, test, points)


def check(answer: Any) -> Verdict:
    """Test the function or class that you wrote. It is recognised by its name."""
    name = getattr(answer, "__name__", None)
    for exercises in all_exercises().values():
        if name in exercises:
            return exercises[name].judge(answer)
    advice = "Keep the name that the lesson gave it, and pass the function itself, as in check(name), not a call of it."
    return Verdict(name or type(answer).__name__, "wrong", f"No exercise has this name. {advice}")


def exercises_in(module: ModuleType) -> dict[str, Exercise]:
    return {part.name: part for part in vars(module).values() if isinstance(part, Exercise)}


@cache
def all_exercises() -> dict[str, dict[str, Exercise]]:
    """By the name of their module, such as "lesson_1", and then by their own."""
    names = [module.name for module in pkgutil.iter_modules(checks.__path__)]
    return {name: exercises_in(importlib.import_module(f"{checks.__name__}.{name}")) for name in names}


def same(yours: Any, expected: Any, tolerance: float = 1e-4) -> bool:
    """Whether two tensors or numbers have one shape and nearly the same values."""
    try:
        yours, expected = (torch.as_tensor(part).detach().double() for part in (yours, expected))
    except (TypeError, ValueError, RuntimeError):
        return False
    return yours.shape == expected.shape and torch.allclose(yours, expected, rtol=tolerance, atol=tolerance)


def several(yours: Any, count: int, otherwise: str) -> tuple[Any, ...]:
    """The parts of a result that should have `count` of them: a tuple, a list, or one array that unpacks as they do."""
    unpacks = isinstance(yours, tuple | list) or getattr(yours, "ndim", 0) > 0
    if not unpacks or len(yours) != count:
        raise Mistake(otherwise, yours=yours)
    return tuple(yours)


def expect(yours: Any, expected: Any, case: dict[str, Any], *slips: tuple[Any, str], otherwise: str) -> None:
    """Raise a `Mistake` unless `yours` is as expected. Each of `slips` is what a typical slip gives, and its name."""
    if same(yours, expected):
        return
    if yours is None:
        otherwise = "It returned None. Is a `return` missing?"
    elif isinstance(expected, Tensor) and not isinstance(yours, Tensor):
        otherwise = f"It should return a tensor, not a {type(yours).__name__}."
    elif isinstance(expected, Tensor) and yours.shape != expected.shape:
        otherwise = f"The result has the shape {tuple(yours.shape)}, and should have {tuple(expected.shape)}."
    message = next((name for result, name in slips if same(yours, result)), otherwise)
    case = case | {"yours": yours, "expected": expected}
    if same(yours, expected, 0.01):  # so near that the two may be printed alike
        case["largest difference"] = f"{(torch.as_tensor(yours) - torch.as_tensor(expected)).abs().max():.0e}"
    raise Mistake(message, **case)


def must_be_a_tensor(yours: Any, what: str = "numbers") -> None:
    """`expect` accepts a list of the right numbers. Call this after it where a lesson's later cells cannot use one."""
    if not isinstance(yours, Tensor):
        raise Mistake(f"The {what} are right, but later cells need them as one tensor. Use `torch.tensor`.")


def must_be_slots(yours: Any) -> None:
    """`gather` and `one_hot` take no other kind of whole number, and a later answer may use them."""
    must_be_a_tensor(yours, "slots")
    if yours.dtype != torch.long:
        raise Mistake("Slots index a table, so they must be whole numbers of the type `torch.long`.", dtype=yours.dtype)


@contextmanager
def later_use(how: str) -> Iterator[None]:
    """Inside it, a check uses an answer as later cells will, so that one which passes cannot crash them."""
    try:
        yield
    except Mistake:
        raise
    except Exception as error:
        raise Mistake(f"It is right on simple cases, but fails when {how}.", error=repr(error)) from None


def _written(case: dict[str, Any]) -> str:
    width = max(map(len, case), default=0)
    lines = []
    for name, value in case.items():
        if isinstance(value, Tensor):
            value = value.detach().cpu()
            value = str((value.double().round(decimals=3) if value.is_floating_point() else value).numpy())
        text = textwrap.indent(str(value)[:1000], " " * (width + 3)).lstrip()
        lines.append(f"{name:<{width}} = {text}")
    return "\n".join(lines)


def _whereabouts(error: Exception, answer: Any) -> str:
    """The learner's own line that failed, with the shapes that it was working on."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__") == getattr(answer, "__module__", None):
            source = traceback.FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name).line
            shapes = [f"{name} {tuple(x.shape)}" for name, x in frame.f_locals.items() if isinstance(x, Tensor)]
            return f"line {line}: {source}" + (f"\nshapes: {', '.join(shapes)}" if shapes else "")
    return "It came from using your result: check what you return against the docstring."
