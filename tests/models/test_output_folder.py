import errno
import os
from pathlib import Path

import pytest

from pkm_explore.errors import UserError
from pkm_explore.models.files import write_atomically, write_together
from pkm_explore.models.output_folder import claim


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.is_file() and file.read_bytes() for file in folder.rglob("*")}


def run(out, resume=False, stop=False, seed=0):
    with claim(out, resume) as output:
        output.begin("test", {"seed": seed})
        if output.finished:
            return
        write_atomically(output.checkpoint, "progress")
        if stop:
            raise KeyboardInterrupt
        for name in ("README.md", "config.json", "weights"):
            write_atomically(output.draft / name, "ours")
        output.finish()


@pytest.fixture
def stopped(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, stop=True)
    return tmp_path


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize(
    "name",
    ["README.md", "config.json", "run.json", "unfinished", "unfinished/novel.txt", "unfinished/run.json", ".hidden"],
)
def test_a_folder_with_anything_of_the_users_is_left_as_it_is(tmp_path, name, resume):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": true}')
    before = contents(tmp_path)
    with pytest.raises(UserError, match="will not be overwritten") as refusal:
        run(tmp_path, resume)
    assert contents(tmp_path) == before and "resume" not in refusal.value.settings


def test_what_the_user_adds_to_a_stopped_run_survives_it(stopped):
    for name in ("README.md", "unfinished/notes.txt"):
        (stopped / name).write_text("mine")
    with pytest.raises(UserError, match=r"README\.md was not made by this run"):
        run(stopped, resume=True)
    (stopped / "README.md").rename(stopped / "mine.md")
    run(stopped, resume=True)
    found = contents(stopped)
    assert found["mine.md"] == found["unfinished/notes.txt"] == b"mine" and found["README.md"] == b"ours"
    assert len(found) == 7


def test_other_settings_are_refused_before_and_after_the_end(stopped):
    for state in ("began", "was finished"):
        before = contents(stopped)
        with pytest.raises(UserError, match=rf"{state} with other settings \(seed\)"):
            run(stopped, resume=True, seed=1)
        assert contents(stopped) == before
        run(stopped, resume=True)


@pytest.mark.parametrize("resume", [False, True])
def test_a_second_run_is_kept_out_and_changes_nothing(tmp_path, resume):
    with claim(tmp_path) as output:
        output.begin("test", {"seed": 5})
        (output.draft / "config.json").write_text("first")
        before = contents(tmp_path)
        with pytest.raises(UserError, match="Another run"):
            run(tmp_path, resume)
        assert contents(tmp_path) == before
        output.finish()
    assert contents(tmp_path).keys() == {"config.json", "run.json"}


@pytest.mark.parametrize("moves", range(5))
def test_a_run_that_stops_while_moving_its_result_is_completed(tmp_path, monkeypatch, moves):
    rename, done = Path.rename, []

    def failing(source, target):
        if len(done) == moves:
            raise KeyboardInterrupt
        done.append(rename(source, target))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", failing)
        run(tmp_path)
    assert (tmp_path / "weights").exists() or not (tmp_path / "config.json").exists()
    run(tmp_path, resume=True)
    assert contents(tmp_path).keys() == {"README.md", "config.json", "weights", "run.json"}


def fill_the_disk_after(writes, monkeypatch):
    done = []

    def fsync(descriptor):
        if len(done) == writes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        done.append(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("writes", range(6))
def test_a_full_disk_is_named_and_leaves_only_a_checkpoint(tmp_path, monkeypatch, writes):
    fill_the_disk_after(writes, monkeypatch)
    with pytest.raises(UserError, match="no room left"):
        run(tmp_path / "new" / "model")
    left = {Path(name).name for name in contents(tmp_path)}
    assert left == ({"new", "model", "unfinished", "run.json", "checkpoint.safetensors"} if writes > 2 else set())


def test_files_written_together_all_stay_old_on_a_full_disk(tmp_path, monkeypatch):
    write_together({tmp_path / "a": b"old", tmp_path / "b": b"old"})
    fill_the_disk_after(1, monkeypatch)
    with pytest.raises(OSError) as failure:
        write_together({tmp_path / "a": b"new", tmp_path / "b": b"new"})
    assert failure.value.filename == str(tmp_path / "b") and contents(tmp_path) == {"a": b"old", "b": b"old"}
