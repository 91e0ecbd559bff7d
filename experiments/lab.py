"""What every experiment shares: its options, runs that are stored as they end, and equal tuning."""

import hashlib
import json
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch
from filelock import FileLock, Timeout

from pkm_explore.errors import UserError
from pkm_explore.models.files import write_atomically
from pkm_explore.text.reading import read_documents

SEEDS = (0, 1, 2)
TUNING_SEED = 100  # not one of SEEDS, or the luck that won the tuning would be reported

Settings = dict[str, Any]
Figures = dict[str, Any]
Measure = Callable[..., Figures]
"""Takes the lab and a run's settings as keywords. Its figures depend on nothing else."""

T = TypeVar("T")


@dataclass(frozen=True)
class Lab:
    data: Path
    """The experiment's runs, one line of JSON each."""
    work: Path
    """For tokens, activations and checkpoints, which can be made again."""
    text: tuple[Path, ...] = ()
    valid: tuple[Path, ...] = ()
    quick: bool = False
    compiled: bool = False
    timings: bool = True

    def of(self, experiment: str) -> "Lab":
        return replace(self, data=self.data.with_stem(experiment))

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    @property
    def seeds(self) -> tuple[int, ...]:
        return self.size(SEEDS, SEEDS[:2])

    def documents(self) -> Iterator[str]:
        return read_documents(self.text)

    def valid_documents(self) -> Iterator[str]:
        return read_documents(self.valid)

    @cached_property
    def text_digest(self) -> str:
        """Part of a run's settings, so that runs on different text are never taken for each other."""
        if not self.text or not self.valid:
            raise UserError("This experiment reads text: give it --text and --valid")
        parts = (
            hashlib.sha256(document.encode()).digest() for document in (*self.documents(), *self.valid_documents())
        )
        return hashlib.sha256(b"".join(parts)).hexdigest()[:12]

    def run(self, stage: str, measure: Measure, plan: Sequence[Settings]) -> list[Figures]:
        """The figures of each planned run, measured unless they are stored.

        The same command may be started once for each core: each copy first takes the runs that no other holds.
        """
        if stage == "timing" and not self.timings:
            return []
        for patience in (0, -1):
            for settings in plan:
                try:
                    with self.lock(name_of(self.data.stem, stage, settings), patience):
                        if self._stored(stage, settings) is None:
                            self._measure(stage, measure, settings)
                except Timeout:
                    continue
        return [self._stored(stage, settings) or {} for settings in plan]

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

    def repeat(self, measure: Measure, variants: Sequence[Settings], stage: str = "final") -> list[Figures]:
        """Every variant with every seed. A whole seed ends before the next starts, so a cut-off run is still fair."""
        return self.run(stage, measure, [variant | {"seed": seed} for seed in self.seeds for variant in variants])

    def lock(self, name: str, patience: float = -1) -> FileLock:
        return FileLock(self.work / "locks" / name, timeout=patience)

    def _measure(self, stage: str, measure: Measure, settings: Settings) -> None:
        torch.manual_seed(settings["seed"])
        began = time.process_time()
        figures = measure(self, **{name: value for name, value in settings.items() if name != "text"})
        figures = _rounded(figures | {"cpu_seconds": time.process_time() - began})
        line = json.dumps({"stage": stage, "settings": settings, "figures": figures}, ensure_ascii=False)
        with self.lock(self.data.name):
            write_atomically(self.data, "".join(f"{each}\n" for each in [*self._lines(), line]))
        print(stage, settings, {name: x for name, x in figures.items() if not isinstance(x, list)}, file=sys.stderr)

    def _stored(self, stage: str, settings: Settings) -> Figures | None:
        records = map(json.loads, self._lines())
        return next((run["figures"] for run in records if (run["stage"], run["settings"]) == (stage, settings)), None)

    def _lines(self) -> list[str]:
        return self.data.read_text(encoding="utf-8").splitlines() if self.data.exists() else []


def name_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def seconds_for(work: Callable[[], object], repeats: int = 7) -> float:
    """The median time of a call, after two that warm the caches up."""
    times = []
    for _ in range(2 + repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return sorted(times[2:])[repeats // 2]


def _rounded(value: Any) -> Any:
    """Five significant digits. A run that diverged has None, as JSON has no NaN."""
    if isinstance(value, dict):
        return {name: _rounded(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_rounded(part) for part in value]
    if isinstance(value, float):
        return float(f"{value:.5g}") if math.isfinite(value) else None
    return value
