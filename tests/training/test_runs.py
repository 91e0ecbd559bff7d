import io
import os
import pickle
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch

import pkm_explore as pkm
from pkm_explore.errors import UserError
from pkm_explore.training.corpus import Corpus
from pkm_explore.training.muon import orthogonalised
from pkm_explore.training.presets import TRAIN_PRESETS
from pkm_explore.training.runs import Run, train

RESUMING = """
import pickle, sys
from pkm_explore.models import output_folder
from pkm_explore.training import runs
output_folder.CHECKPOINT_SECONDS = output_folder.WORK_PER_SAVE = 0
try:
    runs.train(*pickle.loads(bytes.fromhex(sys.stdin.read())))
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.slow
def test_a_run_that_is_interrupted_and_then_killed_ends_with_the_same_weights(
    small_recipe, small_folder, documents, tmp_path
):
    run = Run(documents, tmp_path, resume=True, index=False, device="cpu")
    checkpoint = tmp_path / "unfinished" / "checkpoint.safetensors"

    def saved_at():
        return checkpoint.stat().st_mtime_ns if checkpoint.exists() else None

    for stop in (signal.SIGINT, signal.SIGKILL):
        before, threads = saved_at(), {"OMP_NUM_THREADS": str(torch.get_num_threads())}
        with subprocess.Popen(
            [sys.executable, "-c", RESUMING], stdin=subprocess.PIPE, text=True, env=os.environ | threads
        ) as process:
            process.stdin.write(pickle.dumps((small_recipe, run)).hex())
            process.stdin.close()
            while saved_at() == before and process.poll() is None:
                time.sleep(0.01)
            process.send_signal(stop)
        assert process.returncode == (130 if stop == signal.SIGINT else -stop)
        with pytest.raises(UserError, match="has not finished"):
            pkm.load(tmp_path)
        left = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
        assert not any(b" eats " in content for content in left) and not list(tmp_path.rglob("tokens*"))

    with pytest.raises(UserError, match="unfinished run"):
        train(small_recipe, replace(run, resume=False))
    with pytest.raises(UserError, match=r"other settings \(seed, text\)"):
        train(replace(small_recipe, seed=1), replace(run, documents=documents[1:]))
    train(small_recipe, run)
    assert (tmp_path / "model.safetensors").read_bytes() == (small_folder / "model.safetensors").read_bytes()
    assert torch.equal(pkm.load(tmp_path).snapshots().loss, pkm.load(small_folder).snapshots().loss)
    assert train(small_recipe, run) is None
    with pytest.raises(UserError, match=r"finished with other settings \(text\)"):
        train(small_recipe, replace(run, documents=documents[1:]))
    with pytest.raises(UserError, match=r"finished with other settings \(valid\)"):
        train(small_recipe, replace(run, valid=documents[:1]))
    with pytest.raises(UserError, match="will not be overwritten"):
        train(small_recipe, replace(run, resume=False))


def test_a_damaged_checkpoint_is_refused(small_recipe, documents, tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    recipe, run = replace(small_recipe, tokens=500), Run(documents, tmp_path, resume=True, index=False, device="cpu")
    monkeypatch.setattr("pkm_explore.training.runs.snapshots_to_bytes", stop)
    with pytest.raises(KeyboardInterrupt):
        train(recipe, run)
    checkpoint = tmp_path / "unfinished" / "checkpoint.safetensors"
    whole = checkpoint.read_bytes()
    for damaged in (whole[:-4] + bytes([whole[-4] ^ 1]) + whole[-3:], whole[:-4], whole[:50], b""):
        checkpoint.write_bytes(damaged)
        with pytest.raises(UserError, match=r"checkpoint.safetensors cannot be read"):
            train(recipe, run)


def test_a_run_resumes_at_its_own_rates_after_the_preset_has_changed(
    small_recipe, text_file, command, monkeypatch, tmp_path
):
    def stop(*_):
        raise KeyboardInterrupt

    def train_with(rate, out, *more):
        monkeypatch.setitem(TRAIN_PRESETS, "quick", replace(small_recipe, tokens=2_000, matrix_lr=rate, adam_lr=rate))
        return command("train", text_file, "--out", tmp_path / out, "--no-index", "--device", "cpu", *more)

    train_with(0.015, "unbroken")
    with monkeypatch.context() as patch:
        patch.setattr("pkm_explore.training.runs.snapshots_to_bytes", stop)
        assert train_with(0.015, "broken").error
    assert "other settings (seed)" in train_with(0.03, "broken", "--resume", "--seed", 1).error
    assert "other settings (model" in train_with(0.03, "broken", "--resume", "--preset", "tiny").error
    assert train_with(0.03, "broken", "--resume").error is None
    assert len({(tmp_path / out / "model.safetensors").read_bytes() for out in ("broken", "unbroken")}) == 1


def test_snapshots_follow_the_run(small):
    snapshots = small.snapshots(layer=2)
    assert len(snapshots.loss) == 11 and snapshots.loss[-1] < snapshots.loss[0] / 3
    assert snapshots.slot_weights.sum(1).tolist() == pytest.approx([2 * snapshots.tokens_measured] * 11, rel=0.01)
    first = small.trace("".join(snapshots.sentences[0]), layer=2)
    assert torch.equal(snapshots.slots[-1, : len(first.tokens)], first.slots)


def test_an_endless_text_is_read_only_as_far_as_the_run_needs():
    corpus = Corpus((f"Document {number}. " for number in range(10**15)), None, 100_000, io.BytesIO())
    trained, held_out = list(corpus.training_text()), corpus.held_out
    assert "".join(trained + held_out) == "".join(f"Document {number}. " for number in range(50_000))[:600_000]
    assert len("".join(held_out)) == 12_000


def test_muons_step_is_nearly_orthogonal():
    singular_values = torch.linalg.svdvals(orthogonalised(torch.randn(3, 40, 10)))
    assert singular_values.min() > 0.6 and singular_values.max() < 1.3


@pytest.mark.slow
def test_the_gpu_preset_trains_with_several_memories_and_opens_on_a_cpu(documents, tmp_path, device):
    preset = TRAIN_PRESETS["gpu"]
    model = replace(preset.model, width=32, layers=2, context=64, memory_layers=(0, 1))
    train(replace(preset, model=model, batch=2, tokens=384), Run(documents, tmp_path, index=False, device=device))
    trained = pkm.load(tmp_path, "cpu")
    assert trained.config(1).slots == 512**2 and trained.trace("The", layer=1).slots.shape == (1, 4, 32)
    assert trained.snapshots().loss[-1] < trained.snapshots().loss[0]
