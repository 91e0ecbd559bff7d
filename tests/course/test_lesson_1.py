import pytest
import torch

from pkm_explore.course.figures import key_value as figures
from pkm_explore.course.sample import PASSAGE, read_sample
from pkm_explore.errors import UserError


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
