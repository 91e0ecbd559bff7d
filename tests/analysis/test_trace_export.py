import csv
import io
import json
from dataclasses import replace

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from pkm_explore.analysis.reading import trace_stream
from pkm_explore.analysis.reading.trace import Trace, trace_tokens
from pkm_explore.models import tokenizer

LATE_PART = Trace(
    tokens=[" =é", "NA"],
    ids=[0, 1],
    slots=torch.tensor([[[1, 2], [3, 4]], [[5, 6], [7, 8]]]),
    weights=torch.tensor([[[0.75, 0.25], [0.5, 0.5]], [[1.0, 0.0], [0.625, 0.375]]]),
    layer=0,
    start=40,
)


def test_a_frame_has_a_row_for_each_read_with_the_token_as_typed(tiny):
    frame = LATE_PART.to_frame()
    assert list(frame) == ["position", "token", "head", "rank", "slot", "weight"]
    assert frame.iloc[[0, 3, 6]].to_numpy().tolist() == [
        [40, " =é", 0, 0, 1, 0.75],
        [40, " =é", 1, 1, 4, 0.5],
        [41, "NA", 1, 0, 7, 0.625],
    ]
    assert len(frame) == 8 and tiny.trace("").to_frame().shape == (0, 6)


def test_the_csv_file_is_marked_as_utf_8_and_holds_no_formula():
    data = LATE_PART.to_csv_bytes()
    assert data.startswith(b"\xef\xbb\xbfposition,")
    rows = list(csv.reader(io.StringIO(data.decode("utf-8-sig"))))
    assert len(rows) == 9 and rows[4] == ["40", "' =é", "1", "1", "4", "0.5"]


def test_the_json_of_a_late_part_says_where_it_starts():
    assert json.loads(LATE_PART.to_json())["start"] == 40


def with_a_tokenizer_that_adds_a_space(model, documents):
    pieces = Tokenizer(models.BPE())
    pieces.pre_tokenizer = pre_tokenizers.Metaspace()
    pieces.train_from_iterator([*documents, "\n"], trainers.BpeTrainer(vocab_size=200, show_progress=False))
    return replace(model, tokenizer=tokenizer.Tokenizer(pieces.to_str()), start_token=None)


@pytest.mark.parametrize("page", [20, 150])
@pytest.mark.parametrize("adds_a_space", [False, True])
def test_pages_join_to_the_trace_of_the_whole(small, documents, monkeypatch, page, adds_a_space):
    monkeypatch.setattr(trace_stream, "PAGE", page)
    model = with_a_tokenizer_that_adds_a_space(small.core, documents) if adds_a_space else small.core
    text = documents[0].replace(" fox ", " fox\n\n")
    whole = trace_tokens(model, model.tokenizer.split(text), 1)
    parts = (text[start : start + 97] for start in range(0, len(text), 97))
    pages = list(trace_stream.trace_pages(model, parts, 1))
    assert len(pages) > 3 and len(whole.ids) > 4 * model.context
    assert [token for page in pages for token in enumerate(page.tokens, page.start)] == list(enumerate(whole.tokens))
    assert torch.equal(torch.cat([page.slots for page in pages]), whole.slots)
    torch.testing.assert_close(torch.cat([page.weights for page in pages]), whole.weights, atol=1e-4, rtol=0)


@pytest.mark.parametrize("text", ["a" * 70, "北京是中国的首都。" * 8, " " * 70])
def test_text_without_word_ends_loses_nothing(tiny, monkeypatch, text):
    monkeypatch.setattr(trace_stream, "PAGE", 20)
    pages = trace_stream.trace_pages(tiny.core, [text], tiny.layers[0])
    assert "".join(token for page in pages for token in page.tokens) == text
