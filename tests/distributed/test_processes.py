"""Two processes that torchrun starts on this machine. worker.py has what they do."""

import os
import pickle
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import pkm_explore as pkm
from pkm_explore.errors import UserError
from pkm_explore.memory import distribute
from pkm_explore.training.presets import TRAIN_PRESETS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def launch(small_recipe, text_file, tmp_path_factory):
    out, here = tmp_path_factory.mktemp("processes"), Path(__file__).parent
    # Three windows do not divide evenly. With more, rounding would sooner make a token read another slot.
    recipe = replace(small_recipe, batch=3, tokens=6 * 3 * 32)
    (out / "recipe").write_bytes(pickle.dumps(recipe))
    shutil.copy(text_file, out / "text.txt")
    with ExitStack() as sockets:
        ports = [str(sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]) for _ in range(3)]
    (out / "second port").write_text(ports[1])
    (out / "third port").write_text(ports[2])
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    environment = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONPATH": str(here.parents[1])}
    command = [*torchrun, f"--master-port={ports[0]}", here / "worker.py", out]
    with subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            messages = process.communicate(timeout=300)[1]
        finally:
            process.terminate()  # unlike a kill, this lets torchrun end its processes
    assert process.returncode == 0, messages
    first, second = (torch.load(out / f"{rank}.pt") for rank in range(2))
    return SimpleNamespace(out=out, recipe=recipe, first=first, second=second)


def assert_equal(first, second):
    assert first
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_own_loops_stay_equal_and_match_one_process_on_the_whole_batch(launch, subtests):
    cases = [name for name, found in launch.first.items() if "alone" in found]
    assert len(cases) == 13
    for name in cases:
        with subtests.test(name):
            assert_equal(launch.first[name]["shared"], launch.second[name]["shared"])
            torch.testing.assert_close(launch.first[name]["shared"], launch.first[name]["alone"], rtol=0, atol=1e-9)


def test_an_own_loop_resumes_from_what_the_first_process_saved(launch):
    assert_equal(launch.first["resumed own loop"]["unbroken"], launch.second["resumed own loop"]["resumed"])


def test_fsdp_divides_the_table(launch):
    assert (launch.first["sharded"]["rows"], launch.second["sharded"]["rows"]) == (13, 12)


def test_the_bytes_sent_are_those_of_the_reads_and_not_of_the_table(launch):
    ours, dense = launch.first["bytes"]
    reads, table = 4 * 256 * (2 * 2 * 4 + 32), 4 * 128**2 * 32
    assert reads < ours < reads + 20_000 and table < dense < table + 20_000  # the keys, queries and headers


def test_the_example_in_the_manual_keeps_the_processes_equal(launch):
    assert_equal(launch.first["example"], launch.second["example"])


def test_the_command_keeps_the_processes_equal_and_resumes_exactly(launch):
    codes = {"unbroken": 0, "interrupted": 130, "resumed": 0}
    assert {name: launch.first[name]["code"] for name in codes} == codes
    assert "will not be overwritten" in launch.first["refused"]["code"]
    assert not any(launch.second[name]["code"] for name in (*codes, "refused"))
    assert "2 processes, the first on" in pkm.load(launch.out / "unbroken", "cpu").card
    saved = pkm.load(launch.out / "unbroken", "cpu").core.network.state_dict()
    for process in (launch.first, launch.second):
        assert_equal(process["unbroken"]["weights"], saved)
        assert_equal(process["resumed"]["weights"], saved)


@pytest.mark.parametrize("out", ["alone", "finished alone"])
def test_one_process_gets_the_same_model_also_by_resuming_what_two_began(launch, command, monkeypatch, out):
    monkeypatch.setitem(TRAIN_PRESETS, "quick", launch.recipe)
    options = ["--no-index", "--device", "cpu", "--resume"]
    done = command("train", launch.out / "text.txt", "--out", launch.out / out, *options)
    assert done.error is None and ("Resuming at step 3" in done.err) == (out == "finished alone")
    alone, shared = (pkm.load(launch.out / name, "cpu") for name in (out, "unbroken"))
    assert shared.snapshots().loss[-1] < shared.snapshots().loss[0] - 1
    torch.testing.assert_close(alone.snapshots().loss, shared.snapshots().loss, rtol=0, atol=1e-3)
    tables = [model.core.memories[1].values.weight for model in (alone, shared)]
    same_rows = (tables[0] - tables[1]).abs().amax(1) < 0.01  # a step moves a row by 0.15
    assert same_rows.float().mean() > 0.97  # in float32, rounding now and then makes a token read another slot


def test_what_cannot_be_shared_is_refused(command, text_file, monkeypatch, tmp_path):
    with pytest.raises(UserError, match="init_process_group"):
        distribute(pkm.ProductKeyMemory(8, 4, k=2))
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "a run")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "without torchrun" in command("graft", tmp_path, text_file, "--layer", 0, "--out", tmp_path / "out").error
