import runpy
from pathlib import Path

import pytest
from safetensors.torch import save_model

from pkm_explore.attention.lookup import NAMES, WEIGHTS, lookup_pairs, lookup_reader, lookup_text
from pkm_explore.errors import UserError

PAIRS = lookup_pairs(800, seed=7)


@pytest.fixture(scope="module")
def reader():
    return lookup_reader()


def accuracy(reader, text, pairs):
    document = reader.encode(text)
    return sum(reader.generate(document, start=key, max_new_tokens=1) == pairs[key] for key in pairs) / len(pairs)


@pytest.mark.slow
def test_the_shipped_model_answers_among_800_pairs(reader):
    assert len(PAIRS) == 800
    assert WEIGHTS.stat().st_size < 1_000_000
    assert accuracy(reader, lookup_text(PAIRS), PAIRS) >= 0.95


def test_truncation_answers_only_from_its_one_window(reader):
    inputs = reader.tokenizer(lookup_text(PAIRS), truncation=True, return_tensors="pt").input_ids
    correct = []
    for key, value in list(PAIRS.items())[:80]:
        asked = reader.tokenizer(f"<pad> {key}", return_tensors="pt").input_ids
        correct.append(
            reader.tokenizer.decode(reader.model(inputs, decoder_input_ids=asked).logits[0, -1].argmax()) == value
        )
    assert all(correct[:16])
    assert sum(correct[16:]) <= 1


def test_each_link_of_a_chain_is_retrieved_from_its_own_line(reader):
    key = list(PAIRS)[-1]
    trace = reader.trace(lookup_text(PAIRS), start=key, max_new_tokens=5)
    assert len(trace.tokens) == 5
    for token, positions in zip(trace.tokens, trace.positions, strict=True):
        assert positions[0, 0, 0] // 3 == list(PAIRS).index(key)
        assert token.strip() == PAIRS[key]
        key = PAIRS[key]


@pytest.mark.slow
def test_the_training_script_learns_short_lists(tmp_path):
    script = runpy.run_path(str(Path(__file__).parents[2] / "experiments" / "train_lookup.py"))
    save_model(script["train"](steps=120, seed=0).half(), str(tmp_path / "short.safetensors"))
    trained, lists = lookup_reader(weights=tmp_path / "short.safetensors"), [lookup_pairs(4, n) for n in range(10)]
    assert sum(accuracy(trained, lookup_text(pairs), pairs) for pairs in lists) / 10 > 0.6  # guessing a line: 0.25


@pytest.mark.parametrize(
    "call", [{"text": "red-dragon → blue-fox"}, {"start": "red-dragon"}, {"question": "red-dragon"}]
)
def test_an_unknown_word_is_named(reader, call):
    with pytest.raises(UserError, match="does not know 'red-dragon'"):
        reader.generate(**{"text": "red-fox → blue-fox", "max_new_tokens": 1} | call)


@pytest.mark.parametrize("count", [0, len(NAMES) + 1])
def test_a_list_that_cannot_be_made_is_refused(count):
    with pytest.raises(UserError, match="1 to 1,024 pairs"):
        lookup_pairs(count)
