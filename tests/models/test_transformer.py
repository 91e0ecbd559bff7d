from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pkm_explore as pkm
from pkm_explore.attention import KINDS
from pkm_explore.training.runs import Run, train


@given(text=st.text(max_size=40))
def test_pieces_join_to_any_text(tiny, text):
    tokens = tiny.core.tokenizer.split(text)
    assert "".join(tokens.pieces) == text == tiny.core.tokenizer.decode(tokens.ids)


def test_the_first_token_of_a_character_carries_it(tiny):
    assert tiny.trace("🐙").tokens == ["🐙", "", "", ""]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("memory_layers", [(), (1,)])
@pytest.mark.slow
def test_every_kind_of_attention_trains_and_generates(small_recipe, documents, tmp_path, kind, memory_layers, device):
    model = replace(small_recipe.model, attention=kind, memory_layers=memory_layers)
    figures = train(
        replace(small_recipe, model=model, tokens=8_000), Run(documents, tmp_path, index=False, device=device)
    )
    assert figures.loss < 3  # chance is 5.8
    trained = pkm.load(tmp_path, "cpu")
    assert len(trained.generate("The old fox", tokens=40, temperature=0)) > 40  # which is past its context
    ids = torch.randint(330, (1, 32))
    torch.testing.assert_close(trained.core.network(ids)[:, :9], trained.core.network(ids[:, :9]), atol=1e-4, rtol=0)
