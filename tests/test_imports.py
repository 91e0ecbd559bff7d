import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "pkm_explore"
LEVELS = [
    {"errors", "products", "progress", "wording"},
    {"memory", "attention", "text"},
    {"sheets"},
    {"models"},
    {"analysis"},
]
LEVELS += [{"editing"}, {"training", "views"}, {"api"}, {"launch"}, {"results"}, {"course"}, {"cli"}]
LEVELS += [{"__init__", "__main__"}]
LEVEL = {part: level for level, parts in enumerate(LEVELS) for part in parts}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way_and_never_to_streamlit():
    files = list(PACKAGE.rglob("*.py"))
    assert len(files) > 50
    for path in files:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for package, part, *_ in (f"{name}.".split(".") for name in imported_by(path)):
            assert package != "streamlit", path
            if package == "pkm_explore" and part != own:
                assert LEVEL[part] < LEVEL[own], f"{path} imports {part}"


def test_experiments_may_use_what_the_scripts_build_but_no_script_imports_an_experiment():
    for path in PACKAGE.with_name("scripts").rglob("*.py"):
        assert not any(name.startswith("experiments") for name in imported_by(path)), path


@pytest.mark.parametrize(
    "code",
    [
        "import pkm_explore",
        "import sys; sys.argv = ['', '--help']; from pkm_explore.cli import main; main()",
        "import pkm_explore as pkm; model = pkm.load('tiny', 'cpu'); model.trace('Hi'); model.slot(3).label",
    ],
)
def test_nothing_heavy_is_loaded_until_it_is_needed(code):
    heavy = {"transformers", "umap", "numba", "plotly", "streamlit", "sklearn"}
    report = f"import atexit, sys; atexit.register(lambda: print('loaded', sorted({heavy} & sys.modules.keys())))"
    done = subprocess.run([sys.executable, "-c", f"{report}; {code}"], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "loaded []"


def test_no_two_classes_share_a_name():
    folders = [PACKAGE, *(PACKAGE.with_name(name) for name in ("app", "experiments", "scripts"))]
    trees = (ast.parse(path.read_bytes()) for folder in folders for path in folder.rglob("*.py"))
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
