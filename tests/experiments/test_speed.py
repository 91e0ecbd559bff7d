import json

import pytest

from experiments import report
from experiments.__main__ import main
from pkm_explore import results


def table_of(name, folder, *runs):
    lines = [json.dumps({"stage": "timing", "settings": settings, "figures": figures}) for settings, figures in runs]
    (folder / f"{name}.jsonl").write_text("\n".join(lines))
    return results.table(name, folder).splitlines()


def test_a_job_is_shown_beside_its_floor(tmp_path):
    job = {"job": "teach", "way": "Python", "model": "atlas", "amount": 1, "unit": "fact"}
    lines = table_of("job_speed", tmp_path, (job, {"seconds": 1.5, "floor": 0.12}))
    assert lines[-1] == "| teach, `atlas` | 1 fact | 1.5 | 0.12 | 12.5 |"


def test_a_job_that_does_not_exist_is_named(tmp_path):
    with pytest.raises(SystemExit, match="no job 'evil'"):
        main(["job_speed", "--only", "trace,evil", "--work", str(tmp_path)])


def test_a_page_says_when_a_benchmark_has_no_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "DATA", tmp_path)
    assert "no runs of this yet" in report.block("job_speed", None, tmp_path)
