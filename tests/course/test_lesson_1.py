import pytest
import torch

from pkm_explore.course import check
from pkm_explore.course.checking import exercises_in
from pkm_explore.course.checks import lesson_1
from pkm_explore.course.figures import key_value as figures
from pkm_explore.course.sample import PASSAGE, read_sample
from pkm_explore.errors import UserError

GATHERED = "(weights[:, :, None] * values[slots]).sum(1)"
DENSE = "torch.zeros(len(slots), len(values)).scatter(1, slots, weights) @ values"


@pytest.mark.parametrize("name", exercises_in(lesson_1))
def test_the_solution_passes(answer, name):
    assert check(answer(name)).status == "passed"


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("keys_and_values", "block[2].weight.T", "block[2].weight", "a column of the second weight"),
        ("keys_and_values", "block[2].weight.T", "block[2].weight.view_as(block[0].weight)", "reshaping jumbles"),
        ("keys_and_values", "block[0].weight,", "block[0].weight.T,", "already its rows"),
        ("keys_and_values", "block[0].weight,", "block[2].weight.T,", "These are the values"),
        ("flat_search", "topk(k)", "topk(k, largest=False)", "lowest scores"),
        ("flat_search", "topk(k)", "topk(k, dim=0)", "for each slot, not for each query"),
        ("flat_search", "topk(k)", "softmax(-1).topk(k)", "softmax comes after"),
        ("flat_search", "return scores, slots", "return slots, scores", "other way round"),
        ("flat_search", "return scores, slots", "return scores, slots.sort().values", "which keys gave them"),
        ("read_values", "scores.softmax(-1)", "scores", "through a softmax"),
        ("read_values", "scores.softmax(-1)", "scores.softmax(0)", "over the last axis"),
        ("read_values", "scores.softmax(-1)", "scores.exp() / scores.exp().sum(1, keepdim=True)", "overflows"),
        ("read_values", "scores.softmax(-1)", "scores.detach().softmax(-1)", "no gradient reaches scores"),
        ("read_values", ".sum(1)", ".mean(1)", "do not average"),
        ("read_values", "values[slots]", "values[: slots.shape[1]]", "first k rows"),
        ("read_values", GATHERED, DENSE, "a place for every slot"),
        ("lookup_cost", "N * d_q + k * d", "k * d_q + k * d", "all N must be scored"),
        ("lookup_cost", "N * d_q + k * d", "N * d_q + N * d", "Only k values"),
        ("lookup_cost", "N * d_q + k * d", "40", "Count one multiply-add"),
    ],
)
def test_a_slip_is_named(answer, name, old, new, message):
    verdict = check(answer(name, old, new))
    assert verdict.status == "wrong"
    assert message in verdict.message


@torch.no_grad()
def test_what_the_lesson_says_of_tinys_block_is_true(tiny):
    sample, block = read_sample(tiny), tiny.network.blocks[2].feed_forward
    assert "".join(sample.tokens) == PASSAGE
    weights = block[1](block[0](sample.x))
    assert all(sample.tokens[token].strip().isdigit() for token in weights[:, 176].topk(5).indices)
    errors = figures.error_against_k(weights, block[2].weight.T).data[0].y
    assert 25 <= next(k for k, error in enumerate(errors) if error < 0.2) <= 35
    assert (errors[0], errors[-1]) == (1, 0)


@pytest.mark.parametrize("text", ["", "word " * 200])
def test_a_sample_must_fit_the_model(tiny, text):
    with pytest.raises(UserError, match="between 1 and 127 tokens"):
        read_sample(tiny, text)
