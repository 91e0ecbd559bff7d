"""Attribution against really removing slots."""

import pytest
import torch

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
