"""The folder that a command writes a new model into. It can be killed at any moment, and it harms nothing else there.

    with claim(out, resume) as output:
        output.begin(kind, settings)  # only for work that can be resumed
        if output.finished:
            return
        ...  # keep the progress in output.checkpoint, and write the result into output.draft
        output.finish()

Only files that this module names are ever deleted, and nothing is replaced.
"""

import errno
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pkm_explore.errors import UserError
from pkm_explore.models.files import partial_of, write_atomically
from pkm_explore.models.manifest import CONFIG

UNFINISHED, CHECKPOINT, LOCK = "unfinished", "checkpoint.safetensors", ".pkm-explore.lock"
RECORD = "run.json"  # proves that a folder is ours. It moves up out of UNFINISHED when the run ends.
MAKER = "pkm-explore"
CHECKPOINT_SECONDS = 20.0
WORK_PER_SAVE = 20  # a large checkpoint is saved less often, so that saving takes a twentieth of the time at most


class CheckpointClock:
    def __init__(self) -> None:
        self._next = time.monotonic() + CHECKPOINT_SECONDS

    @property
    def is_due(self) -> bool:
        return time.monotonic() > self._next

    @contextmanager
    def saving(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._next = time.monotonic() + max(CHECKPOINT_SECONDS, WORK_PER_SAVE * (time.monotonic() - began))


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.work = path, path / UNFINISHED
        self.checkpoint = self.work / CHECKPOINT
        """Once this file exists, the run is worth resuming, and is kept if it fails or is stopped."""
        self.twin_work = self.work / "twin"
        """For the checkpoints of a second model, which is trained once `checkpoint` exists."""
        self.draft = self.work / "draft"
        """An empty folder for the result, which `finish` moves into place."""
        self._whole = self.work / "whole"  # the draft, from the moment that it is complete

    @property
    def finished(self) -> bool:
        return _record_in(self.path) is not None

    def begin(self, kind: str, settings: dict[str, Any], notes: dict[str, Any] | None = None) -> None:
        """Record what decides the result, or refuse if it differs from what the run began with.

        `kind` names the sort of run, such as "train". `settings` and `notes` are plain JSON and stay in the finished
        folder, so give digests, not texts or paths. Notes are not compared, nor are settings that the run lacks
        because an older version began it.
        """
        settings = json.loads(json.dumps({"kind": kind, **settings}))
        if earlier := earlier_run(self.path):
            began_with = earlier["settings"]
            if changed := [name for name in settings if settings[name] != began_with.get(name, settings[name])]:
                state = "was finished" if self.finished else "began"
                raise UserError(
                    f"The run in {self.path} {state} with other settings ({', '.join(changed)}): "
                    "give the same ones again, or choose another folder",
                    settings=["out"],
                )
        if not self.finished:
            _write_record(self.work, settings, notes)

    def finish(self) -> None:
        self._refuse_to_replace(self.draft)
        self.draft.rename(self._whole)
        self._move_into_place()

    def _move_into_place(self) -> None:
        """Can be repeated after a kill."""
        self._refuse_to_replace(self._whole)
        for file in sorted(self._whole.iterdir(), key=lambda file: file.name == CONFIG):  # it marks a whole model
            file.rename(self.path / file.name)
        self.checkpoint.unlink(missing_ok=True)
        if (record := _record_in(self.work)) and record["settings"]:
            (self.work / RECORD).rename(self.path / RECORD)
        self._whole.rmdir()
        self._remove_work()

    def _refuse_to_replace(self, result: Path) -> None:
        for name in (RECORD, *(file.name for file in result.iterdir())):
            if (self.path / name).exists() or (self.path / name).is_symlink():
                raise UserError(f"{self.path / name} was not made by this run: move it away, then resume the run")

    def _prepare(self, resume: bool) -> None:
        ours = _record_in(self.work) is not None
        if ours and self._whole.exists():
            self._move_into_place()
            ours = False
        if not ours and self.finished and resume:
            return
        if not ours and not _is_empty(self.path):
            raise _taken(self.path)
        if self.checkpoint.exists() and not resume:
            raise UserError(
                f"{self.path} holds an unfinished run: resume it, or choose another folder", settings=["resume", "out"]
            )
        self.work.mkdir(exist_ok=True)
        if not self.checkpoint.exists():
            _write_record(self.work, {})
        shutil.rmtree(self.draft, ignore_errors=True)
        self.draft.mkdir()

    def _tidy(self) -> None:
        if _record_in(self.work) is None:
            _remove_if_empty(self.work)
        elif not self._whole.exists():
            shutil.rmtree(self.draft, ignore_errors=True)
            if not self.checkpoint.exists():
                self._remove_work()

    def _remove_work(self) -> None:
        shutil.rmtree(self.twin_work, ignore_errors=True)
        for file in (partial_of(self.checkpoint), partial_of(self.work / RECORD), self.work / RECORD):
            file.unlink(missing_ok=True)
        _remove_if_empty(self.work)


@contextmanager
def claim(path: Path, resume: bool = False) -> Iterator[OutputFolder]:
    """Take a folder that is new or empty, or with `resume` one that holds a run of ours, and keep others out of it."""
    output = OutputFolder(path)
    if _record_in(output.work) is None:
        if output.finished and resume:
            yield output
            return
        if not _is_empty(path):  # asked before locking too, as even the lock has no place in someone else's folder
            raise _taken(path, resume)
    created = [folder for folder in (path, *path.parents) if not folder.exists()]
    try:
        path.mkdir(parents=True, exist_ok=True)
        with locked(path):
            try:
                output._prepare(resume)
                yield output
            finally:
                output._tidy()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        advice = "resume the run" if output.checkpoint.exists() else "try again"
        raise UserError(f"There is no room left for {path} ({error.strerror}): make some, then {advice}") from None
    finally:
        for folder in created:
            _remove_if_empty(folder)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The operating system holds this lock for the process, so it ends when the process does, however that ends."""
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another run is writing to {folder}: wait for it to end, or choose another folder") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot remove an open file. There the release removes it.
            (folder / LOCK).unlink()
        lock.release()


def earlier_run(path: Path) -> dict[str, Any] | None:
    """The `settings` and `notes` of the run in a folder, if it has finished or has a checkpoint to resume from."""
    if (path / UNFINISHED / CHECKPOINT).exists():
        return _record_in(path / UNFINISHED)
    return _record_in(path)


def _write_record(folder: Path, settings: dict[str, Any], notes: dict[str, Any] | None = None) -> None:
    record = {"made_by": MAKER, "settings": settings, "notes": notes or {}}
    write_atomically(folder / RECORD, json.dumps(record, indent=2))


def _record_in(folder: Path) -> dict[str, Any] | None:
    try:
        record = json.loads((folder / RECORD).read_bytes())
    except (OSError, ValueError):
        return None
    return record if isinstance(record, dict) and record.get("made_by") == MAKER else None


def _is_empty(path: Path) -> bool:
    """Apart from what a run leaves if it is killed before it has written its record."""
    if not path.is_dir():
        return not path.exists()
    work = path / UNFINISHED
    harmless = {path / LOCK, partial_of(work / RECORD)}
    if work.is_dir() and not work.is_symlink() and harmless.issuperset(work.iterdir()):
        harmless.add(work)
    return harmless.issuperset(path.iterdir())


def _taken(path: Path, resume: bool = False) -> UserError:
    reason = "holds no record of a run to resume," if resume else "already exists"
    return UserError(f"{path} {reason} and will not be overwritten: choose another folder", settings=["out"])


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
