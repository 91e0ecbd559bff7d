"""What every experiment and benchmark shares: its data, runs that are stored as they end, and equal tuning."""

import hashlib
import json
import math
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch
from filelock import FileLock, Timeout

from experiments.timing import machine
from pkm_explore.errors import UserError
from pkm_explore.models.files import write_atomically
from pkm_explore.results.stored import Record, records_in, texts_of
from pkm_explore.text.reading import read_documents

SEEDS = (0, 1, 2)
TUNING_SEED = 100  # not one of SEEDS, or the luck that won the tuning would be reported

Settings = dict[str, Any]
Figures = dict[str, Any]
Measure = Callable[..., Figures]
"""Takes the harness, and a run's settings as keywords (all but "text"). Its figures depend on nothing else."""

T = TypeVar("T")


@dataclass(frozen=True)
class Harness:
    name: str
    work: Path
    """For tokens, activations and checkpoints, which can be made again."""
    out: Path | None = None
    """The folder for the runs. If None, each text gets one of its own inside `work`."""
    text: tuple[Path, ...] = ()
    valid: tuple[Path, ...] = ()
    other_data: tuple[Path, ...] = ()
    """The files and folders that an experiment takes as options of its own."""
    quick: bool = False
    compiled: bool = False
    timings: bool = True

    @property
    def file(self) -> Path:
        """The experiment's runs, one line of JSON each."""
        folder = self.out or self.work / ("quick" if self.quick else "results")
        if self.out is None and (self.text or self.valid or self.other_data):
            folder /= self.text_digest
        return folder / f"{self.name}.jsonl"

    def of(self, experiment: str) -> "Harness":
        return replace(self, name=experiment)

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    @property
    def seeds(self) -> tuple[int, ...]:
        return self.size(SEEDS, SEEDS[:2])

    def documents(self) -> Iterator[str]:
        if not self.text:
            raise UserError("This experiment reads text: give it --text")
        return read_documents(self.text)

    def valid_documents(self) -> Iterator[str]:
        if not self.valid:
            raise UserError("This experiment is measured on held-out text: give it --valid")
        return read_documents(self.valid)

    @cached_property
    def text_digest(self) -> str:
        """Of all the data that was given. As the setting "text", it keeps runs on different data apart."""
        if not (self.text or self.valid or self.other_data):
            raise UserError("This experiment reads text: give it --text and --valid")
        texts = (map(str.encode, read_documents(files) if files else ()) for files in (self.text, self.valid))
        return name_of(*map(_digest, texts), *(_digest(_contents(path)) for path in self.other_data))[:12]

    def once(self, measure: Measure, variants: Sequence[Settings] = ({},), stage: str = "final") -> list[Figures]:
        """Every variant with one seed, for a measurement that has no need of more."""
        return self.run(stage, measure, [variant | {"seed": 0} for variant in variants])

    def repeat(self, measure: Measure, variants: Sequence[Settings], stage: str = "final") -> list[Figures]:
        """Every variant with every seed. A whole seed ends before the next starts, so a cut-off run is still fair."""
        return self.run(stage, measure, [variant | {"seed": seed} for seed in self.seeds for variant in variants])

    def tune(
        self, measure: Measure, variants: Sequence[Settings], rates: Sequence[float], by: str, **trial: Any
    ) -> list[Settings]:
        """Try every variant at the same rates, and give each the one with the lowest figure `by`.

        `trial` holds settings that differ in these tries, such as a shorter length.
        """
        rates = self.size(rates, rates[:2])
        plan = [variant | trial | {"rate": rate, "seed": TUNING_SEED} for variant in variants for rate in rates]
        scores = iter(math.inf if figures[by] is None else figures[by] for figures in self.run("tuning", measure, plan))
        return [variant | {"rate": min((next(scores), rate) for rate in rates)[1]} for variant in variants]

    def run(self, stage: str, measure: Measure, plan: Sequence[Settings]) -> list[Figures]:
        """The figures of each planned run, measured unless they are stored.

        The same command may be started once for each core: each copy first takes the runs that no other holds.
        """
        if stage == "timing" and not self.timings:
            return []
        self._refuse_to_mix(plan)
        if stage != "tuning":
            self._set_aside_other_rates(stage, plan)
        for patience in (0, -1):
            for settings in plan:
                try:
                    with self.lock(name_of(self.name, stage, settings), patience):
                        if self._stored(stage, settings) is None:
                            self._measure(stage, measure, settings)
                except Timeout:
                    continue
        return [self._stored(stage, settings) or {} for settings in plan]

    def set_aside(self, **chosen: Any) -> None:
        """Moves the stored runs into `work`, except those that have another value for one of these settings."""
        self._move_to_work(lambda run: all(run["settings"].get(name, value) == value for name, value in chosen.items()))

    def lock(self, name: str, patience: float = -1) -> FileLock:
        return FileLock(self.work / "locks" / name, timeout=patience)

    def _set_aside_other_rates(self, stage: str, plan: Sequence[Settings]) -> None:
        """Runs at a rate that tuning no longer picks would be averaged with their variant's new ones."""

        def without(settings: Settings, *names: str) -> str:
            return name_of({name: value for name, value in settings.items() if name not in names})

        variants = {without(settings, "seed", "rate") for settings in plan}
        tuned = {without(settings, "seed") for settings in plan}
        self._move_to_work(
            lambda run: (
                run["stage"] == stage
                and without(run["settings"], "seed", "rate") in variants
                and without(run["settings"], "seed") not in tuned
            )
        )

    def _move_to_work(self, goes: Callable[[Record], bool]) -> None:
        with self.lock(self.file.name):
            stored = records_in(self.file)
            if any(map(goes, stored)):
                copy = self.work / "replaced" / name_of(stored) / self.file.name
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.file, copy)
                print(f"The earlier runs are kept in {copy}", file=sys.stderr)
                self._write(run for run in stored if not goes(run))

    def _refuse_to_mix(self, plan: Sequence[Settings]) -> None:
        stored = records_in(self.file)
        advice = "Name another folder with --out, or replace them with --again."
        if len(texts_of([*plan, *(record["settings"] for record in stored)])) > 1:
            raise UserError(f"{self.file} holds runs on another text. {advice}")
        if any(record.get("quick", False) != self.quick for record in stored):
            raise UserError(f"{self.file} holds {'full-size' if self.quick else 'quick'} runs. {advice}")

    def _measure(self, stage: str, measure: Measure, settings: Settings) -> None:
        torch.manual_seed(settings["seed"])
        began = time.process_time()
        figures = measure(self, **{name: value for name, value in settings.items() if name != "text"})
        figures = _rounded(figures | {"cpu_seconds": time.process_time() - began})
        record = {"stage": stage, "settings": settings, "figures": figures, "machine": machine(settings.get("device"))}
        with self.lock(self.file.name):
            self._refuse_to_mix([settings])  # again, since another command may have written meanwhile
            self._write([*records_in(self.file), record | {"quick": True} if self.quick else record])
        print(stage, settings, {name: x for name, x in figures.items() if not isinstance(x, list)}, file=sys.stderr)

    def _stored(self, stage: str, settings: Settings) -> Figures | None:
        sought = (stage, json.loads(json.dumps(settings)))  # as stored, where a tuple has become a list
        found = (record for record in records_in(self.file) if (record["stage"], record["settings"]) == sought)
        return next((record["figures"] for record in found), None)

    def _write(self, records: Iterable[Record]) -> None:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.file, "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))


def name_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def _contents(path: Path) -> Iterator[bytes]:
    """The bytes of a file, or of each file in a folder that is not hidden."""
    if not path.is_dir():
        yield path.read_bytes()
    for file in sorted(path.rglob("*")):
        if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts):
            yield file.read_bytes()


def _rounded(value: Any) -> Any:
    """Five significant digits. A run that diverged has None, as JSON has no NaN."""
    if isinstance(value, dict):
        return {name: _rounded(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(part) for part in value]
    if isinstance(value, float):
        return float(f"{value:.5g}") if math.isfinite(value) else None
    return value
