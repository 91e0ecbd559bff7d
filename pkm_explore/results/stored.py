"""Reads the store, which has a file for each experiment and a line of JSON for each run. Sums runs up over seeds."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from pkm_explore.errors import UserError

DATA = Path(__file__).with_name("data")

Record = dict[str, Any]
"""A line of the store: "stage", "settings", "figures", and perhaps "machine" and "quick"."""
Result = dict[str, Any]
"""The settings and figures of one run, in one dict."""
FindRuns = Callable[..., list[Result]]
"""`runs` with its experiment and folder already given."""
Named = dict[str, list[Result]]
"""The runs of each variant, by the name that a table or a plot gives it."""


class Spread(NamedTuple):
    mean: float
    deviation: float
    """The sample standard deviation over seeds, not the smaller error of their mean."""
    seeds: int


def records_in(file: Path) -> list[Record]:
    return [json.loads(line) for line in file.read_bytes().splitlines()] if file.exists() else []


def records(experiment: str, folder: Path | str = DATA) -> list[Record]:
    if found := records_in(Path(folder) / f"{experiment}.jsonl"):
        return found
    if names := sorted(file.stem for file in Path(folder).glob("*.jsonl")):
        raise UserError(f"There are no runs of an experiment {experiment!r}: choose from {', '.join(names)}")
    raise UserError(f"There are no stored runs in {folder}")


def texts_of(settings: Iterable[dict[str, Any]]) -> list[str]:
    """The digests of the texts that some runs were made on."""
    return sorted({each["text"] for each in settings if "text" in each})


def runs(experiment: str, stage: str = "final", folder: Path | str = DATA, **wanted: Any) -> list[Result]:
    """Each run's settings and figures in one dict. `stage` is "tuning", "final" or "timing"; `wanted` filters."""
    found = [each["settings"] | each["figures"] for each in records(experiment, folder) if each["stage"] == stage]
    found = [run for run in found if wanted.items() <= run.items()]
    if len(texts := texts_of(found)) > 1:
        raise UserError(
            f"The runs of {experiment} in {folder} were made on different texts ({', '.join(texts)}), so they cannot "
            f"be summed up together. Keep one text's runs in the file, or ask `runs` for text={texts[0]!r}."
        )
    return found


def grouped(runs: Iterable[Result], *settings: str) -> dict[tuple[Any, ...], list[Result]]:
    """The runs by their values of `settings`, in sorted order."""
    groups = defaultdict(list)
    for run in runs:
        groups[tuple(run[name] for name in settings)].append(run)
    return dict(sorted(groups.items()))


def by_value(runs: Iterable[Result], setting: str, names: dict[Any, str]) -> Named:
    """The runs with each value of a setting, under that value's name and in the order of `names`."""
    found = grouped(runs, setting)
    return {name: found[value,] for value, name in names.items() if (value,) in found}


def spread(runs: Iterable[Result], figure: str) -> Spread:
    values = [run[figure] for run in runs]
    return Spread(fmean(values), stdev(values) if len(values) > 1 else 0.0, len(values))


def mean(runs: Iterable[Result], figure: str) -> float:
    return spread(runs, figure).mean


def unrolled(runs: Iterable[Result], *curves: str) -> list[Result]:
    """One run for each point of figures that are lists, such as the steps and accuracies of a learning curve."""
    return [
        run | dict(zip(curves, point, strict=True))
        for run in runs
        for point in zip(*(run[curve] for curve in curves), strict=True)
    ]
