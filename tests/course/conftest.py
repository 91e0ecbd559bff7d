import ast
import re
from functools import cache

import pytest

from pkm_explore.course.materials import NOTEBOOKS


@cache
def lesson_defining(name):
    """The imports and definitions that come before a solution, compiled, and the solution's own source."""
    for path in sorted(NOTEBOOKS.glob("**/source/*.py")):  # a later lesson may repeat an earlier answer
        text = path.read_text(encoding="utf-8")
        if re.search(rf"^(def|class) {name}\(", text, re.MULTILINE):
            nodes = ast.parse(text).body
            solution = next(node for node in nodes if getattr(node, "name", None) == name)
            needed = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
            earlier = nodes[: nodes.index(solution)]
            needed += [node for node in earlier if isinstance(node, ast.FunctionDef | ast.ClassDef)]
            return compile(ast.Module(needed, []), path, "exec"), ast.get_source_segment(text, solution)
    raise LookupError(f"No lesson defines {name}")


@pytest.fixture(scope="session")
def answer():
    """`answer(name)` is the lesson's own solution, and `answer(name, old, new)` is that with one slip put in."""

    def build(name, old="", new=""):
        (needed, source), scope = lesson_defining(name), {"__name__": "lesson"}
        assert old in source, f"{name} no longer contains {old!r}"
        exec(needed, scope)
        exec(source.replace(old, new), scope)
        return scope[name]

    return build
