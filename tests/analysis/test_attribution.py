"""Attribution against really removing slots."""

from dataclasses import replace

import pytest
import torch

import pkm_explore as pkm
from pkm_explore.analysis.facts.attribution import STEPS, _shares, locate
from pkm_explore.errors import UserError

PROMPT, ANSWER = "She sailed to the United", " States of America"


def log_probability(model, prompt, answer):
    return -float(model.token_losses(prompt + answer)[len(model.trace(prompt).ids) :].sum())


def test_the_parts_add_up_to_what_silencing_everything_costs(tiny):
    found = tiny.attribute(PROMPT, ANSWER)
    everything = tiny.silence(range(tiny.config().slots))
    assert found.with_memory == pytest.approx(log_probability(tiny, PROMPT, ANSWER), abs=1e-3)
    assert found.silenced == pytest.approx(log_probability(everything, PROMPT, ANSWER), abs=1e-3)
    total = sum(nats for _, nats in found.slots)
    assert total == pytest.approx(found.with_memory - found.silenced, rel=0.05)
    assert sum(found.by_token) + found.by_start_token == pytest.approx(total, abs=1e-3)
    assert "".join(found.tokens) == PROMPT + ANSWER and len(found.by_token) == len(found.tokens)


def test_removing_the_best_slots_costs_more_than_removing_others_that_were_read(tiny):
    slots = [slot for slot, _ in tiny.attribute(PROMPT, ANSWER).slots]
    whole = log_probability(tiny, PROMPT, ANSWER)

    def cost(chosen):
        return whole - log_probability(tiny.silence(chosen), PROMPT, ANSWER)

    controls = [cost([slots[n] for n in torch.randperm(len(slots))[:4]]) for _ in range(20)]
    assert cost(slots[:4]) > max(controls) and cost(slots[-4:]) < 0


def test_it_sees_edits_and_either_memory(small):
    for layer in small.layers:
        best = small.attribute("The old fox eats", " hens", layer).slots[0][0]
        assert best not in dict(small.silence([best], layer).attribute("The old fox eats", " hens", layer).slots)


@pytest.mark.parametrize(("prompt", "answer"), [("", " a"), ("The", ""), ("The fox " * 40, " a")])
def test_a_mistake_is_named(small, prompt, answer):
    with pytest.raises(UserError, match=r"some text|context"):
        small.attribute(prompt, answer)


def test_the_space_before_an_answer_may_be_left_out_unless_it_ends_a_word(tiny):
    prompt = "The river is much larger"
    assert tiny.attribute(prompt, "than", versus="and") == tiny.attribute(prompt, " than", versus=" and")
    assert "".join(tiny.attribute("She sailed to the Mediterr", "anean").tokens).endswith("Mediterranean")


@pytest.mark.parametrize("rival", [" Kingdom", " Nations of the whole world"])
def test_with_a_rival_the_lead_is_shared_out(tiny, rival):
    found, own, other = (
        tiny.attribute(PROMPT, a, versus=b) for a, b in [(ANSWER, rival), (ANSWER, None), (rival, None)]
    )
    lead = log_probability(tiny, PROMPT, ANSWER) - log_probability(tiny, PROMPT, rival)
    assert found.with_memory == pytest.approx(lead, abs=1e-3)
    slot, nats = found.slots[0]
    assert nats == pytest.approx(dict(own.slots).get(slot, 0) - dict(other.slots).get(slot, 0))
    assert sum(found.by_token) + found.by_start_token == pytest.approx(found.to_frame().nats.sum(), abs=1e-3)
    assert len(found.by_token) == len(found.tokens)


def test_it_works_where_gradients_are_turned_off(small_folder, small):
    expected = small.silence([3], 2).attribute("The old fox eats", " hens").slots
    with torch.inference_mode():
        model = pkm.load(small_folder, "cpu").silence([3], 2)
        assert model.attribute("The old fox eats", " hens").slots == expected
        assert model.load_edits(model.edits_as_bytes()).attribute("The old fox eats", " hens").slots == expected
    with torch.no_grad():
        assert model.attribute("The old fox eats", " hens").slots == expected


def test_a_fact_is_located_by_its_first_token_among_the_seldom_read_slots_of_both_memories(small, monkeypatch):
    prompt, seldom = "The old bear eats", 0.04
    monkeypatch.setattr("pkm_explore.analysis.facts.attribution.SELDOM", seldom)
    monkeypatch.setattr("pkm_explore.analysis.facts.attribution.LEAST_NATS", 0)  # or it would look among more slots
    first = small.tokenizer.split(" honey").pieces[0]
    found = locate(small.core, small.indexes, prompt, "honey", 1000)
    assert first != " honey" and found == locate(small.core, small.indexes, prompt, first, 1000)
    assert {each.layer for each in found} == {1, 2} and found.to_frame().nats.is_monotonic_decreasing
    assert all(small.slot(slot, layer).reads <= seldom * small.indexes[layer].tokens for layer, slot, _ in found)

    silenced = small.silence(found)
    assert not any(silenced.values([slot], layer).any() for layer, slot, _ in found) and len(silenced.edits) == 2
    with pytest.raises(UserError, match="slot index"):
        replace(small, indexes={}).locate(prompt, first)


def test_the_credit_of_some_slots_is_what_silencing_just_those_costs(tiny):
    found, chosen = tiny.attribute(PROMPT, ANSWER), torch.zeros(tiny.config().slots, dtype=torch.bool)
    chosen[[slot for slot, _ in found.slots[:40:2]]] = True
    shares = _shares(tiny.core, tiny.layers[0], found.questions[0], STEPS, chosen)
    cost = log_probability(tiny, PROMPT, ANSWER) - log_probability(tiny.silence(chosen.nonzero()), PROMPT, ANSWER)
    assert all(chosen[slot] for slot, _ in shares.by_slot) and cost > 0.1
    assert sum(nats for _, nats in shares.by_slot) == pytest.approx(cost, rel=0.05)
