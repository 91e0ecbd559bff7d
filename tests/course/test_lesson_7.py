import pytest
import torch

from pkm_explore.course import check
from pkm_explore.course.figures.slot_reading import next_token_bars


@pytest.mark.parametrize("first", [0, 1])
def test_neighbours_may_be_counted_with_sets_but_a_slot_is_not_its_own(first):
    def neighbours_kept(values, places, c):
        kept = 0
        for value, place in zip(values, places, strict=True):
            similar = torch.cosine_similarity(values, value[None]).argsort(descending=True)[first : first + c]
            near = (places - place).norm(dim=1).argsort()[first : first + c]
            kept += len(set(similar.tolist()) & set(near.tolist()))
        return kept / (c * len(values))

    verdict = check(neighbours_kept)
    assert bool(verdict) == (first == 1)
    assert ("its own neighbour" in verdict.message) == (first == 0)


def test_total_weights_agree_with_a_real_trace(answer, tiny):
    trace = tiny.trace("The capital of the United")
    totals = answer("total_weights")(trace.slots, trace.weights, tiny.config().slots)
    slot = trace.strongest(-1)[0][0]
    torch.testing.assert_close(totals[:, slot], trace.weight_on(slot))


def test_tokens_stay_text_and_keep_a_bar_each():
    drawn = next_token_bars("", [("<b>$x$", 0.2), (" A", 0.1), ("A", 0.1)])
    assert not set("<$") & set("".join(drawn.layout.yaxis.ticktext))
    assert len(set(drawn.data[0].y)) == 3
