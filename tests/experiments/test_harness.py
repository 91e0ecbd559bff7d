import json
import math
import threading
from dataclasses import replace

import pytest
import torch

from experiments.harness import TUNING_SEED, Harness
from pkm_explore import results
from pkm_explore.errors import UserError


@pytest.fixture
def harness(tmp_path):
    return Harness("trial", tmp_path)


def test_a_stopped_experiment_keeps_its_runs_and_goes_on_with_the_same_figures(harness, tmp_path):
    measured = []

    def measure(harness, size, seed):
        if len(measured) == stop_after:
            raise KeyboardInterrupt
        measured.append((size, seed))
        return {"draw": size * torch.rand(()).item()}

    variants, stop_after = [{"size": 1}, {"size": 2}], 3
    with pytest.raises(KeyboardInterrupt):
        harness.repeat(measure, variants)
    assert len(harness.file.read_text().splitlines()) == 3
    stop_after = None
    resumed = harness.repeat(measure, variants)
    assert measured == [(size, seed) for seed in range(3) for size in (1, 2)]
    unbroken = harness.of("other").repeat(measure, variants)
    assert [run["draw"] for run in resumed] == [run["draw"] for run in unbroken]
    assert len({run["draw"] for run in resumed}) == 6


def test_two_copies_share_the_runs_and_both_get_all_figures(harness):
    both_busy, measured, answers = threading.Barrier(2, timeout=30), [], []

    def measure(harness, size, seed):
        measured.append((size, seed))
        both_busy.wait()
        return {"product": size * seed}

    def work():
        answers.append([run["product"] for run in harness.repeat(measure, [{"size": 1}, {"size": 2}])])

    copies = [threading.Thread(target=work) for _ in range(2)]
    for copy in copies:
        copy.start()
    for copy in copies:
        copy.join()
    assert len(measured) == len(set(measured)) == 6
    assert answers == [[0, 0, 1, 2, 2, 4]] * 2


def test_tuning_gives_every_variant_the_same_tries_and_never_picks_one_that_diverged(harness):
    def measure(harness, best, steps, rate, seed):
        return {"error": math.nan if rate == 1 else abs(rate - best)}

    tuned = harness.tune(measure, [{"best": 1, "steps": 9}, {"best": 4, "steps": 9}], (1, 2, 4), by="error", steps=3)
    assert tuned == [{"best": 1, "steps": 9, "rate": 2}, {"best": 4, "steps": 9, "rate": 4}]
    tries = [json.loads(line)["settings"] for line in harness.file.read_text().splitlines()]
    assert [(each["rate"], each["steps"], each["seed"]) for each in tries] == [
        (rate, 3, TUNING_SEED) for rate in (1, 2, 4, 1, 2, 4)
    ]
    assert TUNING_SEED not in harness.seeds


def test_when_tuning_picks_another_rate_the_old_final_runs_are_set_aside(harness):
    def measure(harness, best, rate, seed):
        return {"error": abs(rate - best)}

    def final_runs(variants, rates):
        harness.repeat(measure, harness.tune(measure, variants, rates, by="error"))
        return sorted((run["best"], run["rate"]) for run in results.runs("trial", folder=harness.file.parent))

    assert final_runs([{"best": 4}, {"best": 5}], (1, 2)) == [(4, 2)] * 3 + [(5, 2)] * 3
    before = harness.file.read_bytes()
    assert final_runs([{"best": 4}], (1, 2, 4)) == [(4, 4)] * 3 + [(5, 2)] * 3
    (copy,) = harness.work.glob("replaced/*/*")
    assert copy.read_bytes().startswith(before)
    assert len(results.runs("trial", "tuning", harness.file.parent)) == 5


def test_other_text_is_another_run_but_another_encoding_is_not(tmp_path):
    def digest(text, encoding):
        path = tmp_path / "text.txt"
        path.write_bytes(text.encode(encoding))
        return Harness("trial", tmp_path, text=(path,), valid=(path,)).text_digest

    assert digest("A café.\nA bar.", "utf-8") == digest("A café.\r\nA bar.", "utf-16") != digest("A pub.", "utf-8")
    with pytest.raises(UserError, match="--text and --valid"):
        Harness("trial", tmp_path).text_digest  # noqa: B018


def test_moving_a_file_from_training_to_held_out_text_makes_another_run(tmp_path):
    a, b, c = files = [tmp_path / f"{name}.txt" for name in "abc"]
    for file in files:
        file.write_text(f"This is {file.name}.")
    one, other = (Harness("trial", tmp_path, None, *parts) for parts in [((a, b), (c,)), ((a,), (b, c))])
    assert one.text_digest != other.text_digest


def test_a_folder_of_data_is_known_by_its_contents(tmp_path):
    def digest(folder, files):
        for name, text in files.items():
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_text(text)
        return Harness("trial", tmp_path, other_data=(tmp_path / folder,)).text_digest

    first = digest("a", {"deep/facts": "1"})
    assert first == digest("b", {"deep/facts": "1", ".git/HEAD": "x"}) != digest("c", {"deep/facts": "2"})
    with pytest.raises(FileNotFoundError):
        digest("missing", {})


def constant(harness, **settings):
    return {"value": 1.5}


@pytest.mark.parametrize(("quick", "text", "message"), [(False, "b", "another text"), (True, "a", "full-size runs")])
def test_runs_that_cannot_be_compared_never_share_a_file(quick, text, message, tmp_path):
    harness = Harness("trial", tmp_path, out=tmp_path)
    harness.once(constant, [{"text": "a"}])
    before = harness.file.read_bytes()
    with pytest.raises(UserError, match=message):
        replace(harness, quick=quick).once(constant, [{"text": text}])
    assert harness.file.read_bytes() == before


def test_setting_runs_aside_spares_those_of_another_device_and_keeps_a_copy(harness):
    harness.once(constant, [{"device": "cpu", "shape": (1, 2)}, {"device": "other"}])
    before = harness.file.read_bytes()
    assert harness.once(constant, [{"device": "cpu", "shape": (1, 2)}])[0]["value"] == 1.5
    harness.set_aside(device="cpu")
    assert [run["device"] for run in results.runs("trial", folder=harness.file.parent)] == ["other"]
    assert [copy.read_bytes() for copy in harness.work.glob("replaced/*/*")] == [before]


def test_an_experiment_with_no_report_still_gets_a_table(harness):
    harness.repeat(lambda _, size, seed: {"loss": size + seed, "cost": math.inf}, [{"size": 1}, {"size": 10}])
    lines = results.table("trial", harness.file.parent).splitlines()
    assert [line.split(" | ")[:3] for line in lines[2:]] == [
        ["| size 1", "2 ± 1", "diverged"],
        ["| size 10", "11 ± 1", "diverged"],
    ]
