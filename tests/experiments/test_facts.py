"""What the experiments on facts share, and the methods that `forgetting` compares."""

import json
from random import Random

import pytest

from experiments import forgetting
from experiments.beds.facts import WRONG_QUESTIONS, kept, pararel_facts, recall, worded
from pkm_explore import Fact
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


@pytest.mark.slow
@pytest.mark.parametrize("method", ["defaults", "memory", "lora", "full"])
def test_with_replay_each_method_learns_what_scholar_did_not_know_and_leaves_scholar_alone(method, monkeypatch):
    monkeypatch.setattr(forgetting, "STEPS_A_FACT", 60)
    scholar, cells = forgetting.scholar(), forgetting.made_up_towns(2, Random(0))
    batches, facts, loss = [cells[:1], cells[1:]], forgetting.given(cells), scholar.loss("A short text.")
    rival = forgetting.by_one_loop(batches, method, replay=True, rate=1, seed=0)
    *_, last = forgetting.by_the_library(batches) if method == "defaults" else rival
    assert recall(last, facts) == 1 and recall(last, worded(cells, WRONG_QUESTIONS)) < 0.5
    assert recall(scholar.core, facts) == 0 and scholar.loss("A short text.") == loss


def test_kept_counts_only_the_facts_that_held_before(small):
    facts = [Fact("The old fox eats", " hens"), Fact("The old bear eats", " honey"), Fact("The old owl eats", " x")]
    assert kept(small.core, small.teach("The old fox eats", " fish", keep=[facts[1].prompt]).core, facts) == 0.5
