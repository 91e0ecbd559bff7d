"""Attribution over many prompts, and its check on prompts that were held out."""

from statistics import fmean

import pandas
import pytest

from pkm_explore.errors import UserError

PROMPTS = [f"The {thing} is much {more}" for thing in ("river", "house") for more in ("larger", "older", "smaller")]


@pytest.fixture(scope="module")
def found(tiny):
    return tiny.attribute(pandas.Series(PROMPTS, index=range(10, 16)), "than", versus="and")


def lead(model, prompts):
    than, other = (ids[0] for ids in model.tokenizer.encode([" than", " and"]))
    return fmean(float(scores[than] - scores[other]) for scores in map(model.log_probabilities, prompts))


def test_the_slots_add_up_to_what_the_memory_adds_to_the_mean_lead(tiny, found):
    frame, without = found.to_frame(), lead(tiny.silence(range(tiny.config().slots)), PROMPTS)
    assert list(frame.columns) == ["slot", "nats"] and frame.slot.is_unique and frame.nats.is_monotonic_decreasing
    assert (found.with_memory, found.silenced) == pytest.approx((lead(tiny, PROMPTS), without), abs=1e-3)
    assert frame.nats.sum() == pytest.approx(found.with_memory - without, abs=0.1)


def test_the_check_chooses_without_the_held_out_prompts_and_beats_its_controls(tiny, found):
    check = found.check(count=6)
    others = [prompt for prompt in PROMPTS if prompt not in check.held_out]
    assert len(others) == 3 and check.slots == list(tiny.attribute(others, " than", versus=" and").to_frame().slot[:6])
    expected = lead(tiny, check.held_out), lead(tiny.silence(check.slots), check.held_out)
    assert (check.before, check.after) == pytest.approx(expected, abs=1e-3)
    assert check.after < min(check.controls) and check.before not in check.controls  # each control removes something
    assert len(check.to_frame()) == 22 and found.check(count=6) == check != found.check(count=6, seed=1)


def test_the_check_fails_slots_that_serve_only_the_prompts_they_were_chosen_on(tiny):
    unrelated = tiny.attribute(["She sailed to the United", "It is much larger"], [" States", " than"])
    check = unrelated.check(count=4)
    assert check.after >= min(check.controls)


def test_either_memory_can_be_studied(small):
    prompts = [f"The {mood} fox eats" for mood in ("old", "young", "quiet", "clever")]
    first, second = (small.attribute(prompts, "hens", layer, versus="mice") for layer in small.layers)
    assert first.slots != second.slots and (first.layer, second.layer) == (1, 2)
    check = second.check()
    assert check.after == pytest.approx(
        small.silence(check.slots, 2).attribute(check.held_out, "hens", versus="mice").with_memory, abs=1e-3
    )


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda model: model.attribute([], " a"), "no prompts"),
        (lambda model: model.attribute(["The", None], " a"), "Prompt 2: Text must be a string"),
        (lambda model: model.attribute(["The", "A"], [" a"]), "one for each prompt"),
        (lambda model: model.attribute(["The"], " a", versus=" a"), "are the same"),
        (lambda model: model.attribute(["The", "The"], " a").check(), "two different prompts"),
    ],
)
def test_a_mistake_is_named(small, mistake, cause):
    with pytest.raises(UserError, match=cause):
        mistake(small)
