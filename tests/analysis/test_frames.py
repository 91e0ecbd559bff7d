"""Results as pandas tables, pandas tables as arguments, and results that print briefly."""

import numpy
import pandas
import pytest
import torch

from pkm_explore.analysis.facts.learning_record import LearningRecord
from pkm_explore.errors import UserError

TEXT, TEXTS = "The old fox eats", ["The old fox eats hens.", "The owl lives in the barn."]


def test_the_table_of_slots_agrees_with_each_slots_report(small):
    for layer in small.layers:
        frame = small.silence([7], layer).slots(layer).to_frame()
        report, row = small.slot(9, layer), frame.iloc[9]
        assert list(frame.slot) == list(range(256)) and frame.length[7] == 0
        assert (row.fires_on, row.promotes, row.reads) == (*report.label, report.reads)
        assert (row.share, row.length) == pytest.approx((report.share, float(small.values([9], layer).norm())))


@pytest.mark.parametrize(
    ("result", "columns"),
    [
        (lambda model: model.predict(TEXT), "token probability"),
        (lambda model: model.contrast(model.silence([1]), TEXT), "token probability baseline"),
        (lambda model: model.slot_effects(TEXT, 3, [1, 2]), "slot effect control_slot control_effect"),
        (lambda model: model.trace(TEXT).strongest(-1), "slot weight"),
        (lambda model: model.slots().read_by("fox"), "slot label score"),
        (lambda model: model.slots().firing_on(model.slots().word_tokens("fox")), "slot label score"),
        (lambda model: model.slot(model.trace(TEXT).slots[-1, 0, 0]), "before token after weight"),
        (lambda model: model.evaluate(TEXTS), "tokens loss loss_without_memory usage kl effective_slots"),
        (lambda model: model.snapshots(), "tokens_trained loss usage kl dead"),
        (lambda model: model.attribute(TEXT, " hens"), "slot nats"),
    ],
)
def test_a_result_is_a_table(small, result, columns):
    frame = result(small).to_frame()
    assert list(frame.columns) == columns.split() and len(frame) > 0


def test_the_record_of_learning_has_a_row_for_each_fact_at_each_snapshot():
    known = torch.tensor([[False, False], [False, True], [True, True]])
    record = LearningRecord(["a", "b"], torch.tensor([0, 10, 40]), known, ~known, torch.tensor([3, 7]))
    frame = record.to_frame()
    assert len(frame) == 6 and len(repr(record)) < 100
    assert dict(frame.iloc[3]) == {
        "tokens_trained": 10,
        "prompt": "b",
        "sightings": 7,
        "known": True,
        "twin_known": False,
    }


def test_large_results_print_briefly(tiny):
    text = "The river is much larger than the sea. " * 50
    results = [tiny.slots(), tiny.slots().index, tiny.trace(text), tiny.snapshots(), tiny.core]
    assert all(len(repr(result)) < 200 for result in results)
    assert repr(tiny.predict(text, 500)).endswith("] and 480 more") and len(repr(tiny.attribute(["A"], " a"))) < 1000


@pytest.mark.parametrize("kind", [tuple, iter, numpy.array, lambda texts: pandas.Series(texts, index=[5, 3])])
def test_texts_may_be_any_sequence(small, kind):
    assert small.loss(kind(TEXTS)) == small.loss(TEXTS) and small.predict(kind(TEXTS)) == small.predict(TEXTS)
    assert [trace.ids for trace in small.trace(kind(TEXTS))] == small.tokenizer.encode(TEXTS)
    assert small.evaluate(kind(TEXTS)) == small.evaluate(TEXTS)


@pytest.mark.parametrize("method", ["trace", "predict", "loss", "evaluate", "index"])
def test_a_whole_table_is_not_taken_for_the_names_of_its_columns(small, method):
    with pytest.raises(UserError, match="one column"):
        getattr(small, method)(pandas.DataFrame({"text": TEXTS}))


def test_knows_takes_a_table(small):
    facts = [(TEXT, "hens"), (TEXT, "mice")]
    frame = pandas.DataFrame(facts, columns=["prompt", "answer"]).assign(subject=["fox", None], note=1)
    assert small.knows(frame.iloc[:, ::-1]) == small.knows(facts) == [True, False]
    for mistake in (frame.drop(columns="answer"), frame.assign(answer=[1, 2]), facts[0], TEXT, None):
        with pytest.raises(UserError, match=r"columns prompt and answer|must be a Fact|list of facts"):
            small.knows(mistake)


@pytest.mark.parametrize("kind", [list, torch.tensor, numpy.array, pandas.Series])
def test_a_mask_is_not_taken_for_slots_0_and_1(small, kind):
    mask = [slot in (5, 9) for slot in range(256)]
    for method in (small.silence, small.values, lambda slots: small.slot_effects(TEXT, 3, slots)):
        with pytest.raises(UserError, match="In place of a mask"):
            method(kind(mask))
    assert small.silence(kind([5, 9])).edits == small.silence(torch.tensor(mask).nonzero()).edits
    assert small.silence(kind([5, 9])).edits == ("Silenced slots 5, 9 in layer 1",)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda model: model.slot(True),
        lambda model: model.trace(TEXT, layer=True),
        lambda model: model.slots().nearest(-1),
        lambda model: model.slots().labels([-1]),
        lambda model: model.slots().promoting(-1),
        lambda model: model.slot_effects(TEXT, -1, [3]),
    ],
)
def test_a_number_that_python_would_bend_into_another_is_refused(small, mistake):
    with pytest.raises(UserError, match=r"whole number|There is no|has no memory"):
        mistake(small)


def test_models_with_different_tokenizers_are_not_contrasted(small, tiny):
    with pytest.raises(UserError, match="same tokenizer"):
        small.contrast(tiny, TEXT)
