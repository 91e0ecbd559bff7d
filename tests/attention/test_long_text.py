from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pkm_explore.attention import Unlimiformer, long_text
from pkm_explore.attention.long_text import plan_windows


@given(st.integers(0, 9), st.integers(1, 400), st.integers(4, 70))
def test_windows_keep_each_token_once_with_a_quarter_window_of_context(first, length, room):
    body = range(first, first + length)
    plan = plan_windows(body, room)
    assert [token for window in plan for token in window.keep] == list(body)
    for read, keep in plan:
        assert len(read) == min(room, length)
        assert read.start == keep.start == body.start or keep.start - read.start >= room // 4
        assert read.stop == keep.stop == body.stop or read.stop - keep.stop >= room // 4
    assert all(right.read.start - left.read.start == room // 2 for left, right in pairwise(plan[:-1]))


@pytest.mark.parametrize("question", ["", "Why?"])
@pytest.mark.parametrize("tokens_per_batch", [1, 2048])
def test_a_hand_worked_case_with_the_question_before_every_window(
    model, byte_tokenizer, monkeypatch, question, tokens_per_batch
):
    monkeypatch.setattr(long_text, "TOKENS_PER_BATCH", tokens_per_batch)

    def encoded(window):
        ids = torch.tensor([byte_tokenizer.encode(question + window)], device=model.device)
        return model.get_encoder()(input_ids=ids).last_hidden_state[0]

    text, frame = " bcdefghijklmnopqr", 1 + len(question)
    expected = [
        encoded(" bcdefgh")[: frame + 6],
        encoded("efghijkl")[frame + 2 : frame + 6],
        encoded("ijklmnop")[frame + 2 : frame + 5],
        encoded("klmnopqr")[frame + 3 :],
    ]
    reader = Unlimiformer(model, byte_tokenizer, window=frame + 8 + 1)
    document = reader.encode(text.strip() if question else text, question)  # a space joins the two
    torch.testing.assert_close(document.index.states, torch.cat(expected), atol=1e-4, rtol=1e-4)
