"""`make gpu` on the CPU. Starting a process for each stage is slow, so .ci/run rehearses the whole command."""

import json
import sys
from dataclasses import fields, replace

import pytest
import torch

import pkm_explore as pkm
from pkm_explore.analysis.slot_index.index_file import index_files
from pkm_explore.models.files import pack
from pkm_explore.models.packing import with_half_matrices, with_int8_values
from pkm_explore.models.transformer import Transformer
from scripts.gpu import stages
from scripts.gpu.__main__ import SKIPPED, carry_out, main


def test_the_stages_leave_their_results(text_file, tmp_path):
    out, stage = tmp_path, stages.Stage(stages.SIZES["toy"], 1e9, tmp_path, [text_file])
    for work in (stages.layer, stages.model, stages.twin, stages.index):
        work(stage)
    layer, model, twin = (json.loads((out / f"{name}.json").read_text()) for name in ("layer", "model", "twin"))
    assert [set(times) for times in layer["milliseconds"].values()] == [{"ours", "feed-forward", "peer"}] * 2
    assert model["steps"] == twin["steps"] == 6 and model["tokens"] == twin["tokens"]
    trained, without = pkm.load(out / "model", "cpu"), pkm.load(out / "twin", "cpu")
    assert without.layers == [] and trained.slot(int(trained.trace("The fox").slots[0, 0, 0])).strongest
    assert f"{model['loss']:.4f}" in trained.card and str(text_file.parent) not in trained.card


def test_a_slow_device_gets_fewer_steps_and_so_does_the_twin(text_file, tmp_path, monkeypatch):
    stage = stages.Stage(stages.SIZES["toy"], 1e9, tmp_path, [text_file])
    with pytest.raises(SystemExit, match=str(SKIPPED)):
        stages.twin(stage)
    monkeypatch.setattr(stages, "seconds_a_call", lambda *_: 3e8)
    stages.model(stage), stages.twin(stage)
    for name in ("model", "twin"):
        assert "| Tokens trained on | 1,024 " in (tmp_path / name / "README.md").read_text(encoding="utf-8")


def test_a_stage_that_fails_or_hangs_keeps_its_output_and_stops_no_other(tmp_path):
    programs = {"hangs": "import time; time.sleep(600)", "fails": "print('so far'); 1 / 0", "works": "pass"}
    commands = {name: [sys.executable, "-c", program] for name, program in programs.items()}
    carry_out(commands, {"hangs": 0.1, "fails": 100, "works": 100}, tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert [stage["outcome"] for stage in report.values()] == ["out of time", "failed", "done"]
    assert "so far" in (tmp_path / "fails.log").read_text()


def test_the_full_size_model_fits_its_files(tiny):
    config = stages.SIZES["full"].recipe.model
    weights = Transformer(config).state_dict()
    assert len(weights["blocks.2.memory.values.weight"]) >= 256**2
    assert len(pack(with_int8_values(with_half_matrices(weights)))) < stages.LARGEST_FILE

    index = tiny.indexes[2]  # of 128² slots and a longer text
    names = [field.name for field in fields(index)]  # vars would also list what has been cached
    by_slot = {name: part for name in names if isinstance(part := getattr(index, name), torch.Tensor)}
    larger = replace(index, **{name: torch.cat([part] * 4) for name, part in by_slot.items()})
    assert max(map(len, index_files({2: larger}, tiny.core, quote_text=False))) < stages.LARGEST_FILE


def test_a_mistake_is_refused_before_any_stage_starts(text_file, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    new = ["--out", tmp_path / "new"]
    mistakes = {
        "no CUDA device": [text_file, *new],
        "will not be overwritten": [text_file, "--out", tmp_path],
        "missing.txt": [tmp_path / "missing.txt", *new],
        "--minutes": [text_file, *new, "--minutes", "0"],
    }
    for message, arguments in mistakes.items():
        with pytest.raises(SystemExit):
            main(list(map(str, arguments)))
        assert message in capsys.readouterr().err.splitlines()[-1] and not any(tmp_path.iterdir())
