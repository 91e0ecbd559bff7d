import runpy
from pathlib import Path

import pytest

from pkm_explore.course import check, own_layer
from pkm_explore.course.own_layer import keep, pick_up

NOTEBOOK = """
import torch.nn.functional as F
from torch import einsum, ones

LAST, UNUSED = -1, object()
TABLE = ones(1)

def weigh(scores):
    return F.softmax(scores, LAST)

def read_values(values, slots, scores):
    return einsum("tk,tkd->td", weigh(scores), values[slots])
"""


@pytest.fixture
def written(tmp_path, monkeypatch):
    """Runs `NOTEBOOK`, with one change, in an empty folder and gives its `read_values`."""
    monkeypatch.chdir(tmp_path)

    def run(old="", new=""):
        path = tmp_path / f"cell_{len(list(tmp_path.iterdir()))}.py"
        path.write_text(NOTEBOOK.replace(old, new))
        return runpy.run_path(str(path))["read_values"]

    return run


def saved():
    return {path.name: path.read_text() for path in Path("my-layer").glob("*")}


@pytest.mark.parametrize("name", ["read_values", "half_scores", "product_search"])
def test_the_librarys_parts_pass_the_same_checks(name):
    assert check(getattr(own_layer, name))


def test_a_kept_part_comes_back_with_its_helpers_and_the_rest_are_the_librarys(written, capsys):
    keep(written())
    read_values, half_scores = pick_up(own_layer.read_values, own_layer.half_scores)
    assert "weigh" in read_values.__code__.co_names
    assert half_scores is own_layer.half_scores
    said = capsys.readouterr().out
    assert "read_values: yours, from my-layer" in said
    assert "half_scores: the library's" in said
    assert "UNUSED" not in saved()["read_values-1.py"]


def test_keeping_again_overwrites_nothing_and_the_latest_is_used(written):
    keep(written())
    keep(written())
    Path("my-layer/read_values-notes.py").write_text("my notes")
    before = saved()
    assert len(before) == 2
    keep(written("weigh", "soften"))
    assert before.items() < saved().items()
    assert "soften" in pick_up(own_layer.read_values)[0].__code__.co_names


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("scores, LAST", "scores, 0", "does not pass yet"),
        ("return einsum", "raise NotImplementedError; einsum", "does not pass yet"),
        ("weigh(scores),", "weigh(scores) * TABLE.sum(),", "name 'TABLE' is not defined"),
    ],
)
def test_a_part_that_fails_or_cannot_stand_alone_is_not_kept(written, capsys, old, new, message):
    keep(written(old, new))
    assert message in capsys.readouterr().out
    assert not saved()


def test_a_folder_that_cannot_be_made_does_not_stop_the_notebook(written, capsys):
    Path("my-layer").write_text("a file of mine")
    keep(written())
    assert "could not be saved" in capsys.readouterr().out
    assert pick_up(own_layer.read_values) == [own_layer.read_values]


@pytest.mark.parametrize("content", [b"def read_values(", b"", b"\xff", b"def read_values(*_): return 0"])
def test_a_spoilt_file_is_named_and_left_alone(written, capsys, content):
    keep(written())
    (path := Path("my-layer/read_values-1.py")).write_bytes(content)
    assert pick_up(own_layer.read_values) == [own_layer.read_values]
    assert "read_values-1.py cannot be used" in capsys.readouterr().out
    assert path.read_bytes() == content
