"""The experiments that take ParaRel's folder, on a made-up one."""

import json

import pytest

from experiments import forgetting
from experiments.beds.facts import pararel_facts, recall
from experiments.harness import Harness
from pkm_explore.errors import UserError


@pytest.fixture
def pararel(tmp_path):
    names = ["Blorvia", "Zemovar", "Quandria", "Hulmouth", "Savford", "Kestika", "Blorvia"]
    patterns = ["The capital of [X] is [Y] .", "[Y] is the capital of [X].", "[X]'s capital, [Y]"]
    files = {
        "facts": [
            {"sub_label": name, "obj_label": city} for name, city in zip(names, ["Rome", "Oslo"] * 4, strict=False)
        ],
        "patterns": [{"pattern": pattern} for pattern in patterns],
    }
    for name, records in files.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "P36.jsonl").write_text("\n".join(map(json.dumps, records)))
    return tmp_path


def test_only_patterns_that_end_with_the_answer_are_used(pararel):
    facts = {fact.given.subject: fact for fact in pararel_facts(pararel, 100, seed=0)}
    assert len(facts) == 6 and facts["Blorvia"].given == ("The capital of Blorvia is", " Rome", "Blorvia")
    assert [other.prompt for other in facts["Blorvia"].others] == ["Blorvia's capital,"]
    with pytest.raises(UserError, match="facts and patterns"):
        pararel_facts(pararel / "facts", 1, seed=0)


@pytest.mark.hub
@pytest.mark.parametrize("method", ["defaults", "lora_replay"])
def test_a_method_learns_and_keeps_two_batches(method, pararel, text_file, hub, tmp_path):
    hub("distilbert/distilgpt2")
    harness = Harness("forgetting", tmp_path, valid=(text_file,), quick=True)
    rate = None if method == "defaults" else 1
    figures = forgetting.measure(pararel, harness, method, guarded=True, rate=rate, seed=0, batches=2)
    assert figures["by_batch"] == [1, 1] and figures["loss_rise"] < (0.02 if rate is None else 0.5)
    assert recall(forgetting.untouched(), [fact.given for fact in pararel_facts(pararel, 6, seed=0)]) == 0
