import pytest
import torch

from pkm_explore.course.checks import lesson_2
from pkm_explore.course.figures import product_search as figures
from pkm_explore.memory import flat_topk, product_topk


def test_other_right_searches_pass():
    def one_query_at_a_time(a, b, k):
        scores, slots = zip(*(product_topk(*halves, k) for halves in zip(a, b, strict=True)), strict=True)
        return torch.stack(scores), torch.stack(slots)

    assert lesson_2.product_search.judge(product_topk)
    assert lesson_2.product_search.judge(one_query_at_a_time)
    assert not lesson_2.product_search.judge(flat_topk)


def test_the_pruned_grid_shows_k_winners_among_the_pairs_that_can_win():
    plot = figures.pruned_grid(32, query=5)
    kinds = torch.tensor(plot.data[0].z)
    assert ((kinds == 2).sum(), (kinds > 0).sum()) == (32, 119)
    assert "119 of the 1,024" in plot.layout.title.text


@pytest.mark.parametrize("taken", range(20))
def test_the_next_pair_taken_is_the_best_that_was_waiting(taken):
    before, after = figures.queue_step(taken).data[0], figures.queue_step(taken + 1).data[0]
    cells = [(r, c) for r in range(8) for c in range(8)]
    waiting = {(r, c): float(before.text[r][c].replace("−", "-")) for r, c in cells if before.z[r][c] == 1}
    (winner,) = [(r, c) for r, c in cells if after.z[r][c] == 2 and before.z[r][c] != 2]
    assert waiting[winner] == max(waiting.values())
    assert len(waiting) <= taken + 1
