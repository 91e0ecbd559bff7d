"""The cell's decisions. pip and Colab are stood in for."""

import importlib.metadata
import importlib.util
import runpy
import shlex
import sys
from types import SimpleNamespace

import pytest
from IPython.core.inputtransformer2 import TransformerManager

from pkm_explore.course import explorations
from scripts.lessons import SET_UP

TORCH = f"torch=={importlib.metadata.version('torch')}"
WHEEL = "pkm_explore-0.1.0-py3-none-any.whl"


@pytest.fixture
def set_up(monkeypatch, tmp_path):
    """Runs the cell, and returns what it asked pip to install."""
    monkeypatch.chdir(tmp_path)

    def run(source="", missing=("pkm_explore",)):
        asked = []

        def magic(name, line):
            command = [name, *shlex.split(line.format(**scope))]
            assert command[:3] == ["pip", "install", "--quiet"]
            asked.extend(command[3:])

        scope = {"get_ipython": lambda: SimpleNamespace(run_line_magic=magic)}
        with monkeypatch.context() as patch:
            patch.setattr(importlib.util, "find_spec", lambda name: None if name in missing else name)
            exec(TransformerManager().transform_cell(SET_UP.replace('SOURCE = ""', f"SOURCE = {source!r}")), scope)
        return asked

    return run


def test_it_is_silent_where_the_package_is_installed(set_up, tmp_path, capsys):
    (tmp_path / WHEEL).touch()
    assert set_up(missing=()) == []
    assert capsys.readouterr() == ("", "")


def test_it_finds_an_uploaded_wheel_and_keeps_the_torch_that_is_there(set_up, tmp_path):
    (tmp_path / WHEEL).touch()
    assert set_up() == [f"./{WHEEL}", TORCH]
    assert set_up(missing=("pkm_explore", "torch")) == [f"./{WHEEL}"]


@pytest.mark.parametrize("source", ["./my clone", "git+https://example.org/pkm-explore@v1"])
def test_a_path_or_an_address_goes_to_pip(set_up, source):
    assert set_up(source) == [source, TORCH]


@pytest.mark.parametrize("source", ["", "pkm-explore", "pkm_explore==0.1.0"])
def test_it_never_installs_by_name_and_says_what_to_do(set_up, source):
    with pytest.raises(AssertionError, match=r"Upload its wheel.*set SOURCE"):
        set_up(source)


def test_on_colab_the_explorations_turn_the_widgets_on(monkeypatch):
    enabled = []
    output = SimpleNamespace(enable_custom_widget_manager=lambda: enabled.append(True))
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace(output=output))
    monkeypatch.setitem(sys.modules, "google.colab.output", output)
    runpy.run_path(explorations.__file__)
    assert enabled
