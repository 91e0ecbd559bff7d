"""The lessons' figures show what their text and their “Predict first” questions say."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from pkm_explore.analysis.evaluation import Usage
from pkm_explore.course.figures import capacity, key_value, language_model, layer, product_search, query_spread
from pkm_explore.course.figures.later_layers import collisions, hashing
from pkm_explore.course.figures.slot_reading import next_token_bars
from pkm_explore.course.predictions import silent_slot
from pkm_explore.course.rivals import Experts, FeedForward, cost_of
from pkm_explore.course.sample import PASSAGE, read_sample
from pkm_explore.errors import UserError
from pkm_explore.memory import ProductKeyMemory


@torch.no_grad()
def test_what_lesson_1_says_of_tinys_block_is_true(tiny):
    sample, block = read_sample(tiny), tiny.network.blocks[2].feed_forward
    assert "".join(sample.tokens) == PASSAGE
    weights = block[1](block[0](sample.x))
    assert all(sample.tokens[token].strip().isdigit() for token in weights[:, 176].topk(5).indices)
    errors = key_value.error_against_k(weights, block[2].weight.T).data[0].y
    assert 25 <= next(k for k, error in enumerate(errors) if error < 0.2) <= 35
    assert (errors[0], errors[-1]) == (1, 0)


@pytest.mark.parametrize("text", ["", "word " * 200])
def test_a_sample_must_fit_the_model(tiny, text):
    with pytest.raises(UserError, match="between 1 and 127 tokens"):
        read_sample(tiny, text)


def test_the_pruned_grid_shows_k_winners_among_the_pairs_that_can_win():
    plot = product_search.pruned_grid(32, query=5)
    kinds = torch.tensor(plot.data[0].z)
    assert ((kinds == 2).sum(), (kinds > 0).sum()) == (32, 119)
    assert "119 of the 1,024" in plot.layout.title.text


@pytest.mark.parametrize("taken", range(20))
def test_the_next_pair_taken_is_the_best_that_was_waiting(taken):
    before, after = product_search.queue_step(taken).data[0], product_search.queue_step(taken + 1).data[0]
    cells = [(r, c) for r in range(8) for c in range(8)]
    waiting = {(r, c): float(before.text[r][c].replace("−", "-")) for r, c in cells if before.z[r][c] == 1}
    (winner,) = [(r, c) for r, c in cells if after.z[r][c] == 2 and before.z[r][c] != 2]
    assert waiting[winner] == max(waiting.values())
    assert len(waiting) <= taken + 1


def test_jumps_shrink_with_k_and_only_adam_lets_a_row_drift():
    counts, sizes = (trace.y for trace in layer.jumps_against_k().data)
    assert counts[-1] > 2 * counts[0]
    assert sizes[-1] < sizes[0] / 2
    adam, row_wise = (trace.y[-1] for trace in layer.drift_of_a_row(0.9).data)
    assert adam > 4
    assert row_wise == pytest.approx(1) == layer.drift_of_a_row(0.0).data[0].y[-1]


def test_batch_norm_cures_an_offset_and_only_sphering_a_correlation():
    def usages(*fault):
        clouds = (query_spread.toy_queries(*fault, norm) for norm in ("none", "batch", "sphering"))
        return [Usage.of(query_spread.toy_reads(cloud)).usage for cloud in clouds]

    assert [usage > 0.95 for usage in usages(4, 0)] == [False, True, True]
    none, batch, sphering = usages(0, 0.98)
    assert none < 0.6
    assert batch == pytest.approx(none, abs=0.05)
    assert sphering > 0.95


def test_the_figure_counts_bits_as_the_exercise_does(answer):
    bits = capacity.filling([10, 100], {"cache": [1.0, 0.3]}, 64).data[1].y
    assert bits == pytest.approx([60, answer("bits_learned")(100, 64, 0.3)], rel=1e-4)


def test_costs_are_those_of_lesson_5s_table():
    block = FeedForward(16, 64)
    with FlopCounterMode(display=False) as counter:
        block(torch.ones(1, 16))
    assert cost_of(block, 16) == (2 * 64 * 16, counter.get_total_flops() // 2)
    assert cost_of(Experts(16, 16, 32, 2), 16).multiplications == 16 * 16 + 2 * 2 * 32 * 16
    for flat, keys in [(True, 32 * 32), (False, 32)]:
        cost = cost_of(ProductKeyMemory(16, 32, heads=2, k=4, key_dim=8, flat_keys=flat).eval(), 16)
        assert cost.multiplications == 2 * (16 * 8 + keys * 8 + 4 * 16)


@pytest.mark.parametrize(
    ("louder", "answer"), [(5.5, "It rises"), (5.01, "It stays about the same"), (4.9, "It falls")]
)
def test_the_answer_about_a_louder_memory_is_that_of_the_learners_model(louder, answer):
    assert language_model.louder_memory({1: torch.tensor([5.0]), 3: torch.tensor([louder])}).answer == answer


def test_the_answer_about_a_silent_slot_is_that_of_the_model():
    answers = [silent_slot(silenced, trained=0.3).answer for silenced in (0.01, 0.1, 0.4)]
    assert answers == ["It falls almost to nothing", "It falls, but a good part remains", "It does not fall"]


def test_tokens_stay_text_and_keep_a_bar_each():
    drawn = next_token_bars("", [("<b>$x$", 0.2), (" A", 0.1), ("A", 0.1)])
    assert not set("<$") & set("".join(drawn.layout.yaxis.ticktext))
    assert len(set(drawn.data[0].y)) == 3
    dots = language_model.token_shifts(["<b>", "$x$"], {0: torch.ones(2), 1: torch.zeros(2)}, 0)
    assert dots.data[0].text == ("&lt;b&gt;", "&#36;x&#36;")


def test_the_picture_of_the_hash_shows_the_exercises_slots(answer):
    ids, sizes = [694, 261, 875], [1019, 1021]
    drawn = hashing(["In", " the", " United"], ids, 4096, sizes).svg
    assert all(f">{slot}<" in drawn for slot in answer("ngram_slots")(torch.tensor(ids), 2, 4096, sizes).flatten())


@pytest.mark.parametrize("heads", [1, 3])
def test_collisions_are_as_frequent_as_chance_predicts(heads):
    shares_every_slot = collisions(heads).data[0].y[0]
    assert shares_every_slot == pytest.approx((1 - 1 / torch.e) ** heads, abs=0.03)
