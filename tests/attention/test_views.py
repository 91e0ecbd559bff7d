"""The data of the two notebook views."""

import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pkm_explore.attention import Retrieval, Unlimiformer
from pkm_explore.attention.long_text import SourceText, tokenize
from pkm_explore.errors import UserError
from pkm_explore.views.lean import lean_picture, lean_view
from pkm_explore.views.retrieval import retrieval_view
from pkm_explore.views.retrieval_passages import passages, retrieved_shares

TEXT = (
    "Zoë's 🍕 costs $5.\r\n東京 is <b>far</b> away, a good deal further than the ferry goes on most days of the week."
)


def test_shares_are_means_over_the_chosen_layers_and_heads(byte_tokenizer):
    positions = torch.tensor([[[[1, 2], [2, 3]], [[1, 4], [4, 2]]]])
    shares = torch.tensor([[[[0.5, 0.25], [0.75, 0.125]], [[0.5, 0.5], [0.25, 0.25]]]])
    retrieval = Retrieval("a", ["a"], positions, shares, tokenize(byte_tokenizer, "abcd"))
    assert retrieved_shares(retrieval, 0) == {1: 0.25, 2: 0.3125, 3: 0.03125, 4: 0.1875}
    assert retrieved_shares(retrieval, 0, layer=0) == {1: 0.25, 2: 0.5, 3: 0.0625}
    assert retrieved_shares(retrieval, 0, head=1) == {2: 0.5, 3: 0.0625, 4: 0.125}
    assert retrieved_shares(retrieval, 0, layer=1, head=0) == {1: 0.5, 4: 0.5}


@given(st.dictionaries(st.integers(0, len(f"Why? {TEXT}".encode()) + 1), st.floats(0.001, 1), min_size=1))
def test_passages_quote_the_text_and_count_each_share_once(byte_tokenizer, shares):
    found = passages(tokenize(byte_tokenizer, TEXT, "Why?"), shares)
    assert sum(passage.share for passage in found) == pytest.approx(sum(shares.values()))
    assert [passage.share for passage in found] == sorted((passage.share for passage in found), reverse=True)
    for passage in found:
        if not passage.role.endswith("marker"):
            assert "".join(piece.text for piece in passage.pieces) in (
                "Why?" if passage.role == "question" else f" {TEXT}"
            )
            assert sum(piece.share or 0 for piece in passage.pieces) == pytest.approx(passage.share)


def test_a_passage_tells_where_it_was_cut_from_its_line(byte_tokenizer):
    source = tokenize(byte_tokenizer, "x" * 40 + "\nshort")
    found = passages(source, {1: 0.5, 40: 0.3, 44: 0.1})
    assert [passage.cut for passage in found] == [(False, True), (True, False), (False, False)]


def test_a_passage_keeps_an_accent_that_the_offsets_leave_out():
    (passage,) = passages(SourceText("cafe\u0301", torch.zeros(1), [(0, 4)], range(1)), {0: 1.0})
    assert passage.pieces == [("cafe\u0301", 1.0)]


def test_the_retrieval_view_follows_its_controls(make_model, byte_tokenizer):
    reader, options = Unlimiformer(make_model("bart"), byte_tokenizer), {"min_new_tokens": 4, "max_new_tokens": 4}
    view = retrieval_view(reader, TEXT, **options)
    view.k, view.token, view.layer, view.head = 2, 3, 1, 2
    expected = reader.trace(TEXT, k=2, **options)
    assert view.shown["tokens"] == expected.tokens
    assert view.shown["mass"] == pytest.approx(expected.mass[3, 1, 2].item())
    view.k = 999
    assert (view.shown["read"], view.shown["mass"]) == (len(TEXT.encode()) + 2, pytest.approx(1, abs=1e-4))
    with pytest.raises(UserError, match="no layer 2: choose from 0 to 1"):
        view.layer = 2


def test_the_lean_picture_draws_each_kinds_matrices():
    rows = re.findall(r"<tr>.*?</tr>", lean_picture(dim=64, heads=2, length=16))[1:]
    assert [re.findall(r'aria-label="(.*?)"', row) for row in rows] == [
        ["full", "full", "full", "full"],
        ["full", "full", "identity", "full"],
        ["full", "identity", "identity", "full"],
        ["full", "identity", "identity", "full", "full"],
        ["2 blocks", "2 blocks", "2 blocks", "full"],
    ]
    assert f"{2 * (64**2 + 64) + 16**2 + 16:,}" in rows[3]


def test_the_lean_view_explains_heads_that_do_not_divide_the_width():
    sliders, picture = lean_view(dim=96, heads=3).children
    sliders.children[0].value = 128
    assert "multiple of the number of heads" in picture.value
