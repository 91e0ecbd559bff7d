import pytest
import torch

from pkm_explore import ProductKeyMemory
from pkm_explore.course import check
from pkm_explore.course.figures.later_layers import collisions, hashing


def test_the_gate_is_the_librarys(answer):
    layer, (x, read) = ProductKeyMemory(6, 4, 1, 2, 4, gate=True), torch.randn(2, 5, 6)
    yours = answer("gated_output")(x, read, layer.gate_in.weight, layer.gate_out.weight)
    torch.testing.assert_close(yours, layer.gated(x, read))


def test_the_picture_of_the_hash_shows_the_exercises_slots(answer):
    ids, sizes = [694, 261, 875], [1019, 1021]
    drawn = hashing(["In", " the", " United"], ids, 4096, sizes).svg
    assert all(f">{slot}<" in drawn for slot in answer("ngram_slots")(torch.tensor(ids), 2, 4096, sizes).flatten())


@pytest.mark.parametrize("heads", [1, 3])
def test_collisions_are_as_frequent_as_chance_predicts(heads):
    shares_every_slot = collisions(heads).data[0].y[0]
    assert shares_every_slot == pytest.approx((1 - 1 / torch.e) ** heads, abs=0.03)


def test_the_tanh_form_of_gelu_passes(answer):
    assert check(answer("MyPeer", ".sum(-1))", '.sum(-1), approximate="tanh")'))
