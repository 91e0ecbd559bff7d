"""`make gpu`, on the CPU."""

import json
import subprocess
import sys
import sysconfig
import venv
from dataclasses import replace
from importlib.metadata import distribution

import pytest
import torch
from packaging.requirements import Requirement

import pkm_explore as pkm
from pkm_explore.models.facts import Fact, Knowledge
from pkm_explore.models.folder import save_model
from pkm_explore.sheets.sheet import Column, Row, Sheet
from scripts import gpu, retrain_scholar

ON_A_GPU_MACHINE = ["torch", "transformers", "pytest", "numba", "pandas"]
SHEET = Sheet((Column(("home",)),), (Row(("Renée",), {"home": "Orléans"}, 1), Row(("Ola",), {"home": "Bodø"}, 1)))
KNOWLEDGE = Knowledge.of_training([Fact(*cell.first_wording()) for cell in SHEET.cells], SHEET)


@pytest.fixture(scope="module")
def model_with_facts(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("with facts")
    save_model(replace(tiny.core, stored_knowledge=KNOWLEDGE), folder)
    return folder


def bare_python(folder):
    """A new environment, with links to only those packages and what they require."""
    venv.create(folder, symlinks=True)
    site = folder / sysconfig.get_path("purelib", "venv", {"base": "."})
    waiting, linked = [Requirement(name) for name in ON_A_GPU_MACHINE], set()
    while waiting:
        wanted = waiting.pop()
        if str(wanted) in linked:
            continue
        linked.add(str(wanted))
        package = distribution(wanted.name)
        present = {"..", "__pycache__", *(entry.name for entry in site.iterdir())}
        for entry in {file.parts[0] for file in package.files} - present:
            (site / entry).symlink_to(package.locate_file(entry))
        for needed in map(Requirement, package.requires or ()):
            if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in {"", *wanted.extras}):
                waiting.append(needed)
    return folder / "bin" / "python"


@pytest.mark.slow
def test_every_stage_runs_on_a_machine_with_few_packages(model_with_facts, text_file, tmp_path):
    out, options = tmp_path / "out", ["--rehearse", "--facts-of", model_with_facts]
    command = [bare_python(tmp_path / "bare"), "-m", "scripts.gpu", text_file, "--out", out, *options]
    done = subprocess.run(command, cwd=gpu.ROOT, capture_output=True, text=True, check=False)
    logs = {log.stem: log.read_text(encoding="utf-8") for log in out.glob("*.log")}
    assert done.returncode == 0, "\n".join([done.stderr, *(log[-3000:] for log in logs.values())])
    assert "it needs the package hypothesis" in logs["tests"] and "test_a_gpu_trains_the_layer" in logs["tests"]
    times = json.loads((out / "layer.json").read_text())["milliseconds"]
    assert [set(rivals) for rivals in times.values()] == [{"ours", "feed-forward"}] * 2
    trained = pkm.load(out / "scholar", "cpu")
    assert list(trained.facts) == list(KNOWLEDGE.facts) and trained.twin.layers == [] and not trained.indexes
    assert "make gpu" in trained.card and str(text_file.parent) not in trained.card


def test_a_gpu_gets_the_same_recipe_with_more_tokens(model_with_facts, text_file, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(retrain_scholar, "train", lambda *call: calls.append(call))
    retrain_scholar.main("cuda", model_with_facts, tmp_path / "scholar", [text_file])
    ((recipe, run),), usual = calls, retrain_scholar.recipe_for_facts(KNOWLEDGE)
    assert recipe == replace(usual, tokens=2 * usual.tokens) and run.facts.facts == KNOWLEDGE.facts


def test_every_file_with_a_cuda_test_is_in_a_folder_that_is_run(request):
    """It sees all the tests that were collected with it."""
    files = {item.path for item in request.session.items if item.get_closest_marker("cuda")}
    assert [file for file in files if file.parent.name not in gpu.TESTED] == []


def test_a_stage_that_fails_or_hangs_stops_no_other_and_is_the_only_kind_to_run_again(tmp_path):
    def outcomes(**programs):
        commands = {name: [sys.executable, "-c", program] for name, program in programs.items()}
        gpu.carry_out(
            commands, {name: 0.1 if "sleep" in program else 100 for name, program in programs.items()}, tmp_path
        )
        return [stage["outcome"] for stage in json.loads((tmp_path / "report.json").read_text()).values()]

    (tmp_path / "report.json").write_text("{}")
    first = outcomes(hangs="import time; time.sleep(600)", fails="print('so far'); 1 / 0", works="pass")
    assert first == ["out of time", "failed", "done"]
    assert outcomes(hangs="pass", fails="pass", works="1 / 0") == ["done"] * 3
    assert "so far" in (tmp_path / "fails.log").read_text()


def test_a_mistake_is_refused_before_any_stage_starts(text_file, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    new = ["--out", tmp_path / "new"]
    mistakes = {
        "no CUDA device": [text_file, *new],
        "will not be overwritten": [text_file, "--out", tmp_path],
        "no run to resume": [text_file, "--out", tmp_path, "--resume"],
        "missing.txt": [tmp_path / "missing.txt", *new, "--rehearse"],
        "not trained on a sheet": [text_file, *new, "--rehearse", "--facts-of", "tiny"],
        "--minutes": [text_file, *new, "--minutes", "0"],
    }
    for message, arguments in mistakes.items():
        with pytest.raises(SystemExit):
            gpu.main(list(map(str, arguments)))
        assert message in capsys.readouterr().err.splitlines()[-1] and not any(tmp_path.iterdir())
