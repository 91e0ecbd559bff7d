"""Most slots of a fact memory are empty, and must not pass for slots that hold something."""

import torch

PROMPT = "The capital of Kenya"


def test_controls_are_drawn_from_slots_that_have_a_value(atlas):
    read = [slot for slot, _ in atlas.trace(PROMPT).strongest(-1, 4)]
    effects = atlas.slot_effects(PROMPT, int(atlas.log_probabilities(PROMPT).argmax()), read).to_frame()
    assert atlas.values(effects.control_slot).any(1).all() and (effects.control_effect != 0).all()


def test_a_silenced_slot_is_never_a_control(small):
    read = [slot for slot, _ in small.trace(PROMPT).strongest(-1, 4)]
    effects = small.silence(set(range(256)) - set(read)).slot_effects(PROMPT, 3, read)
    assert {row.control_slot for row in effects} == set(read)


def test_silencing_does_not_change_which_slots_count_as_written(atlas):
    written = atlas.slots().filled
    empty = min(set(range(atlas.config().slots)) - set(written.tolist()))
    assert torch.equal(atlas.silence([empty, written[0]]).slots().filled, written)
    assert empty in atlas.add_to_values([empty], torch.ones(1, atlas.config().value_dim)).slots().filled
