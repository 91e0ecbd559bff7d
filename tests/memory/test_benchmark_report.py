import json
from pathlib import Path

import pytest


@pytest.fixture
def report(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import layer_report

    return layer_report


def test_the_page_shows_the_stored_figures(report):
    files = sorted(report.stored("cpu").parent.glob("layer_*.json"))
    assert report.stored("cpu") in files
    for file in files:
        assert report.tables(json.loads(file.read_text("utf-8"))) in report.PAGE.read_text("utf-8")


def test_a_missed_goal_is_marked(report):
    times = {name: [median] * 3 for name, median in {"ours": 10, "peer": 25, "floor": 5}.items()}
    jobs = dict.fromkeys(("forward", "training step", "one token"), times)
    figures = {"milliseconds": {str(n): jobs for n in report.SIZES}, "peak gigabytes": {"ours": 1, "peer": 4}}
    last_cells = [line.split(" | ")[-1].removesuffix(" |") for line in report.targets(figures).splitlines()[2:]]
    assert last_cells == ["2.50 ×", "2.50 × (missed)", "2.50 ×", "2.00 × (missed)", "0.25 × (1 GB, 4 GB)"]
