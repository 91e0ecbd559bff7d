from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from torch import nn

import pkm_explore as pkm
from pkm_explore.analysis.facts.answers import goal_of, right_tokens
from pkm_explore.editing import finetuning
from pkm_explore.editing.fact_memory.newcomers import key_changes
from pkm_explore.editing.finetuning import Finetuning, least_strengths
from pkm_explore.editing.teaching import ConflictError
from pkm_explore.errors import UserError
from pkm_explore.memory import product_topk
from pkm_explore.models.edits import Edits
from pkm_explore.models.fast_copy import fast_copy

CAPITALS = {"France": " Rome", "Spain": " Paris", "Italy": " London", "Germany": " Boston", "Japan": " Berlin"}
FACTS = [(f"The capital of {country} is", city) for country, city in CAPITALS.items()]


def test_earlier_facts_are_guarded_without_being_asked_also_across_a_file(tiny, says):
    model = tiny
    for prompt, answer in FACTS:
        model = tiny.load_edits(model.edits_as_bytes()).teach(prompt, answer)
    assert all(says(model, *fact) for fact in FACTS)
    assert [fact[:2] for fact in model.facts] == FACTS and [fact.subject for fact in model.facts] == list(CAPITALS)


def test_facts_in_the_first_releases_edits_are_guarded_too(tiny, says):
    old = tiny.load_edits(Path(__file__).parents[1] / "models" / "edits-format-1.safetensors")
    assert says(old.teach("The capital of Spain is", " Paris"), "The capital of France is", " London")


def test_look_alike_prompts_keep_their_answers(tiny):
    taught = tiny.teach(*FACTS[0])
    for prompt in ("My name is", "The capital of Spain is", "The problem is"):
        assert taught.predict(prompt)[0][0] == tiny.predict(prompt)[0][0]


def test_a_new_answer_replaces_the_old_one(small, says):
    model = small.teach("The old fox eats", " fish").teach("The old fox eats", " grass")
    assert says(model, "The old fox eats", " grass") and [fact.answer for fact in model.facts] == [" grass"]


def test_only_its_prompt_or_replace_changes_a_fact(small, says):
    first, second = ("The old fox eats", " fish"), ("The old fox eats fish", " was")
    model = small.teach(first[0], " fish in")
    with pytest.raises(ConflictError, match="without changing “The old fox eats” → “fish in”") as refusal:
        model.teach(*second)
    assert refusal.value.facts == model.facts
    changed = model.teach("The old fox lives in the", " grass", replace=model.facts[0])
    assert says(changed, first[0], " grass") and {fact.answer for fact in changed.facts} == {" grass"}
    assert b"fish" not in changed.edits_as_bytes()
    with pytest.raises(UserError, match="no stored fact"):
        model.teach(*first, replace="The owl eats")


def test_facts_that_only_share_an_answer_stay_apart(small, says):
    model = small.teach("The old fox eats", " fish").teach("The old fox lives in the", " fish")
    changed = model.teach("The old fox lives in the", " sea")
    assert says(changed, "The old fox eats", " fish") and [fact.answer for fact in changed.facts] == [" fish", " sea"]


def test_a_forgotten_fact_leaves_no_word_and_the_others_stay(small, says):
    model = small.teach("The old fox eats", " fish").teach("The old fox lives in the", " sea")
    forgot = model.forget("The old fox eats")
    assert not says(forgot, "The old fox eats", " fish") and says(forgot, "The old fox lives in the", " sea")
    assert forgot.facts == model.facts[1:] and b"fish" in model.edits_as_bytes()
    assert b"fish" not in forgot.edits_as_bytes() and len(forgot.edits) == 3


def test_a_saved_copy_does_not_keep_the_weights_that_held_a_forgotten_fact(small, says, tmp_path):
    forgot = small.teach("The old fox eats", " hens").forget("The old fox eats")
    forgot.save(tmp_path / "copy")
    copy = pkm.load(tmp_path / "copy", "cpu")
    bare = replace(copy, core=replace(copy.core, edits=Edits()))
    assert not says(bare, "The old fox eats", " hens") and says(small, "The old fox eats", " hens")
    assert bare.loss("The old owl eats mice.") == pytest.approx(forgot.loss("The old owl eats mice."), abs=1e-4)


def test_every_form_of_a_learned_sheet_counts_as_stored(tiny, says, tmp_path):
    (tmp_path / "staff.csv").write_text("Name,Office\nAna,London")
    model = tiny.load_edits(tiny.learn(tmp_path / "staff.csv").edits_as_bytes())
    assert says(model, "What is the office of Ana?", " London")
    assert {fact.answer for fact in model.teach("Ana's office is", " Paris").facts} == {" Paris"}


def test_prose_is_learned_and_the_work_can_be_called_off(small):
    text = "The old fox eats grass. The old owl lives in the sea."
    assert small.learn(text).loss(text) < small.loss(text) - 0.1

    def stop(share):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        small.learn([("The old fox eats", "fish")], progress=stop)


@pytest.mark.parametrize(
    ("answer", "after", "ends"),
    [(" S", "n", False), (" South", " America", False), (" fish", " in", True)],
)
def test_what_counts_as_the_end_of_an_answer(tiny, answer, after, ends):
    right = right_tokens(tiny.core, [goal_of(tiny.core, pkm.Fact("It is", answer))])[-1]
    assert right[tiny.tokenizer.encode([after])[0][0]] == ends and right[tiny.tokenizer.encode(["."])[0][0]]


def test_an_answer_that_is_said_again_holds_but_is_not_what_training_aims_at(tiny):
    fact, again = pkm.Fact("It is", " fish"), tiny.tokenizer.encode([" fish"])[0][0]
    judged, trained = (right_tokens(tiny.core, [goal_of(tiny.core, fact, margin)])[-1] for margin in (0, 1))
    assert judged[again] and not trained[again]


def test_an_answer_that_runs_on_is_not_known(small):
    assert small.generate("The old bear eats", 1, temperature=0) == " h"
    assert small.knows([("The old bear eats", " h"), ("The old bear eats", " honey")]) == [False, True]


def test_knows_takes_an_answer_with_its_space_or_without(small):
    assert small.knows([("The old fox eats", answer) for answer in (" hens", "hens", "fish")]) == [True, True, False]


def test_teaching_what_is_already_so_adds_no_edit(small):
    noted = small.teach("The old fox eats", " hens")
    assert noted.edits == () and not noted.core.edits.rows and len(noted.facts) == 1
    assert noted.teach("The old fox eats", " hens") is noted


def test_it_teaches_after_the_prompts_slots_were_silenced(small, says):
    silenced = small.silence(small.trace("The old fox eats").slots.unique().tolist())
    assert says(silenced.teach("The old fox eats", " fish"), "The old fox eats", " fish")


def test_a_fact_is_taught_even_if_the_fast_copy_wrongly_gives_it_already(small, says, monkeypatch):
    (fish,) = small.core.tokenizer.encode([" fish"])
    flattery = 100 * F.one_hot(torch.tensor(fish[0]), len(small.core.tokenizer))

    def misleading(model, exact=False):
        return fast_copy(model if exact else model.with_parts(model.body, lambda hidden: model.head(hidden) + flattery))

    monkeypatch.setattr(finetuning, "fast_copy", misleading)
    assert says(small.teach("The old fox eats", " fish"), "The old fox eats", " fish")


def test_a_fact_that_cannot_be_taught_is_refused(small, monkeypatch):
    monkeypatch.setattr(Finetuning, "_move", lambda *_: None)
    with pytest.raises(UserError, match=r"could not be taught .* nothing was changed"):
        small.teach("The old fox eats", " fish")
    with pytest.raises(UserError, match="none of these"):
        small.learn([("The old fox eats", "fish")])


def test_learn_records_only_the_facts_that_hold(small, says, caplog):
    # The two answers fight over one prompt: "fish" after the first cannot be followed by both.
    facts = [pkm.Fact("The old owl eats", " fish in"), pkm.Fact("The old owl eats fish", " was")]
    model = small.learn([*facts, ("The old seal eats", "mice")])
    assert 0 < len(model.facts) < 3 and all(says(model, *fact[:2]) for fact in model.facts)
    assert model.edits == (f"Learned {len(model.facts)} fact{'s' if len(model.facts) > 1 else ''}",)


def test_a_tokenizer_that_puts_a_space_before_every_text():
    lines = ["The ant has six legs", "The cow has four legs", "The hen has two legs"]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.train_from_iterator(lines, trainers.BpeTrainer(show_progress=False))
    tokenizer.pre_tokenizer = None
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1, 0)])
    size = tokenizer.get_vocab_size()
    module = nn.Sequential(nn.Embedding(size, 32), pkm.ProductKeyMemory(32, 8, 2, 4, 16), nn.Linear(32, size))
    model = pkm.wrap(module, tokenizer, context=32)
    assert model.teach("The cow has", " six").predict("The cow has")[0][0] == " six"
    with pytest.raises(UserError, match="cannot spell"):
        model.teach("The cow has", " 六")


@pytest.mark.parametrize("seed", range(5))
def test_the_step_meets_every_goal_with_the_least_change(seed):
    torch.manual_seed(seed)
    gradients, excess = torch.randn(6, 20), torch.randn(6)
    strengths = least_strengths(gradients @ gradients.T, excess)
    reached = gradients @ (gradients.T @ strengths)
    # These are the conditions for the optimum: only goals that are met exactly are pushed for.
    assert (strengths >= 0).all() and (reached >= excess - 1e-4).all()
    torch.testing.assert_close(strengths * (reached - excess), torch.zeros(6), atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_a_changed_sub_key_wins_for_its_phrase_and_not_for_near_misses(seed):
    """Judged by the search itself, on queries that the change was not fitted to."""
    torch.manual_seed(seed)
    keys, (ending, beginning) = 0.23 * torch.randn(2, 64, 128), torch.randn(2, 2, 1, 128)
    own = F.layer_norm(ending + beginning + 0.3 * torch.randn(2, 40, 128), (128,))
    misses = F.layer_norm(ending + torch.randn(2, 100, 128), (128,))
    keys[[0, 1], [5, 9]] += key_changes(own[:, :20], misses[:, :80], torch.randn(2, 200, 128), keys, [5, 9])
    own_slots, missed_slots = (product_topk(*(part @ keys.mT), 1).slots for part in (own[:, 20:], misses[:, 80:]))
    assert (own_slots == 5 * 64 + 9).all() and (missed_slots != 5 * 64 + 9).all()


def test_it_teaches_under_inference_mode(small, says):
    with torch.inference_mode():
        taught = small.teach("The old fox eats", " fish").learn([("The old owl eats", "grass")])
    assert says(taught, "The old fox eats", " fish") and says(taught, "The old owl eats", " grass")
