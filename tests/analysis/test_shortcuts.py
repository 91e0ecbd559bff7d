"""Work that is shared between passes of a model gives what separate, whole passes give."""

import pytest
import torch

from pkm_explore.analysis.facts.fact_report import brief_answers
from pkm_explore.analysis.generation import continue_each
from pkm_explore.analysis.prediction import next_log_probabilities, without_memory
from pkm_explore.analysis.reading.token_report import report_token

TEXT = "She sailed from the United States to Japan"


@pytest.fixture(params=["tiny", pytest.param("distilgpt2", marks=pytest.mark.hub)])
def model(request):
    return request.getfixturevalue(request.param)


def test_models_that_write_side_by_side_keep_their_own_edits(model):
    ids = model.tokenizer.encode([TEXT])[0]
    versions = [model.core, model.boost([slot for slot, _ in model.trace(TEXT).strongest(-1, 3)], -30).core]
    written = continue_each(versions, ids, 3, temperature=0, seed=0)
    assert written[0].ids != written[1].ids
    for version, own in zip(versions, written, strict=True):
        scores = [next_log_probabilities(version, ids + own.ids[:step]) for step in range(3)]
        assert own.ids == [int(step.argmax()) for step in scores]
        torch.testing.assert_close(own.first_scores, scores[0], atol=1e-3, rtol=0)


def test_the_effect_of_a_slot_that_only_the_last_token_reads_is_that_of_silencing_it(model):
    trace, scores = model.trace(TEXT), model.log_probabilities(TEXT)
    own = [slot for slot, _ in trace.strongest(-1) if not trace.weight_on(slot)[:-1].any()][:2]
    target = int(scores.argmax())
    silenced = [float(scores[target] - model.silence([slot]).log_probabilities(TEXT)[target]) for slot in own]
    assert max(map(abs, silenced)) > 0.005
    assert [row.effect for row in model.slot_effects(TEXT, target, own)] == pytest.approx(silenced, abs=2e-4)


def test_a_tokens_report_has_the_predictions_with_and_without_the_memory(model):
    trace = model.trace(TEXT)
    first = report_token(model.slots(), trace.ids, trace, 3).predictions[0]
    aided = next_log_probabilities(model.core, trace.ids[:4]).exp()
    with without_memory(model.core):
        unaided = next_log_probabilities(model.core, trace.ids[:4]).exp()
    assert first[1:] == pytest.approx((float(aided.max()), float(unaided[aided.argmax()])), rel=1e-3)


@pytest.mark.hub
def test_a_brief_answer_is_the_longest_stored_one_that_holds_or_else_the_next_token(atlas):
    model = atlas.silence(atlas.trace("The capital of Peru").slots[-1, :, 0].tolist())
    questions = [
        ("The capital of Burkina Faso is", "Burkina Faso"),
        ("Which city is the capital of Burkina Faso? It is", "Burkina Faso"),
        ("The capital of France is", "France"),
        ("The capital of Peru is", "Peru"),
        ("My dog is", None),
    ]
    expected = []
    for prompt, subject in questions:
        answers = {fact.answer for fact in model.facts if fact.subject == subject}
        written = model.generate(prompt, 6, temperature=0)
        stored = max((answer for answer in answers if written.startswith(answer)), key=len, default=None)
        expected.append((stored, True) if stored else (model.predict(prompt, 1)[0][0], False))
    assert [is_stored for _, is_stored in expected] == [True, True, True, False, False]
    assert [(said.text, said.is_stored) for said in brief_answers(model.slots(), questions)] == expected


def test_checking_a_guess_gives_the_answer_that_is_written_token_by_token(scholar):
    facts = scholar.core.knowledge.firsts[::5000]
    questions = [(fact.prompt, fact.subject) for fact in facts]
    questions += [("What is the capital of Narnia?", None), ("The river flows", None)]
    questions += [("It rained. " * length + facts[0].prompt, facts[0].subject) for length in range(10, 16)]
    for model in (scholar, scholar.silence(range(0, scholar.config().slots, 2))):  # most guesses are right, or wrong
        for (prompt, _), said in zip(questions, brief_answers(model.slots(), questions), strict=True):
            assert said.text and model.generate(prompt, 16, temperature=0).startswith(said.text)
    assert sum(said.is_stored for said in brief_answers(scholar.slots(), questions[: len(facts)])) > len(facts) / 2
