"""Shows an experiment's stored runs as its module in `reports` says: as tables, as a plot, or as single figures."""

import importlib
import io
import pkgutil
import re
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from pkm_explore.errors import UserError
from pkm_explore.results import reports
from pkm_explore.results.stored import DATA, FindRuns, records, runs
from pkm_explore.results.tables import Markdown, plain_tables
from pkm_explore.views.picture import Picture, escape

REPORTS = {
    module.name: importlib.import_module(f"{reports.__name__}.{module.name}")
    for module in pkgutil.iter_modules(reports.__path__)
}
EXPERIMENTS = tuple(name for name, report in REPORTS.items() if hasattr(report, "plot"))
"""Those that have a plot. `table` and `runs` take the name of any file in `DATA`."""

STYLE: dict[Any, Any] = {
    "font.size": 11,
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "results",  # the same runs give the same file
}


def table(experiment: str, folder: Path | str = DATA) -> Markdown:
    """`a ± b` is the mean and the standard deviation over seeds."""
    find = _finder(experiment, folder)
    if tables := getattr(REPORTS.get(experiment), "tables", None):
        return Markdown("\n".join(filter(None, tables(find))))
    return Markdown("\n".join(plain_tables(records(experiment, folder))))


def plot(experiment: str, folder: Path | str = DATA) -> Picture:
    """Every error bar is one standard deviation over seeds, either way from the mean."""
    find = _finder(experiment, folder)
    if experiment not in EXPERIMENTS:
        raise UserError(f"The experiment {experiment!r} has a table but no plot")
    figure, svg, title = Figure(figsize=(10, 3.6), layout="constrained"), io.StringIO(), experiment.replace("_", " ")
    with matplotlib.rc_context(STYLE):
        REPORTS[experiment].plot(figure, find)
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
    # Inside a page, matplotlib's style sheet would apply to every other picture too.
    body = re.sub(r"<style.*?</style>", "", svg.getvalue().partition("<svg ")[2])
    return Picture(title, f'<svg role="img" aria-label="{escape(title)}" stroke-linejoin="round" {body}')


def quoted(experiment: str) -> dict[str, float]:
    """The figures that the docs, the lessons and the slides quote from an experiment, by name."""
    find, figures = _finder(experiment, DATA), getattr(REPORTS.get(experiment), "quoted", None)
    return figures(find) if figures else {}


def _finder(experiment: str, folder: Path | str) -> FindRuns:
    runs(experiment, folder=folder)  # refuses an unknown name, or a mixture of texts, before anything is drawn
    return partial(runs, experiment, folder=folder)
