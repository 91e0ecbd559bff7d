import pytest
import torch

from pkm_explore import Fact
from pkm_explore.course import check
from pkm_explore.course.fact_work import count_reads, log_probabilities


def test_training_every_row_and_keeping_the_chosen_ones_is_not_sparse_finetuning():
    def sparse_finetune(loss_of, values, scores, t, steps, lr):
        trained, chosen = values, scores.topk(t).indices
        for _ in range(steps):
            trained = trained - lr * torch.func.grad(loss_of)(trained)
        return values.index_copy(0, chosen, trained[chosen])

    assert "Hold them still" in check(sparse_finetune).message


def test_an_answers_log_probability_is_that_of_its_tokens_one_by_one(tiny):
    facts = [Fact("She sailed from the", " United States"), Fact("A lion is larger", " than")]
    for fact, found in zip(facts, log_probabilities(tiny, facts), strict=True):
        losses = tiny.token_losses(fact.prompt + fact.answer)[len(tiny.trace(fact.prompt).ids) :]
        assert found.item() == pytest.approx(-losses.sum().item(), abs=1e-4)


def test_the_lessons_attribution_agrees_with_the_librarys(answer, tiny):
    fact = Fact("A lion is larger", " than")
    slots = count_reads(tiny, [fact.prompt]).nonzero().flatten()

    def f(volumes):
        return log_probabilities(tiny.add_to_values(slots, (volumes[:, None] - 1) * tiny.values(slots)), [fact])[0]

    credits = answer("integrated_gradients")(f, len(slots), 30)
    whole_rise = f(torch.ones(len(slots))) - f(torch.zeros(len(slots)))
    assert credits.sum().item() == pytest.approx(whole_rise.item(), rel=0.02)
    assert slots[credits.argmax()] == tiny.attribute(fact.prompt, fact.answer).slots[0][0]
