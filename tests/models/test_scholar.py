"""The shipped `scholar` is the model that the docs measured, and still does what they say."""

from random import Random
from statistics import fmean

import pytest

import pkm_explore as pkm
from pkm_explore import results
from pkm_explore.analysis.facts.fact_report import report_fact
from pkm_explore.analysis.facts.learning_record import recalled
from pkm_explore.models.folder import SHIPPED
from pkm_explore.training.presets import recipe_for_facts


def test_it_is_small_and_is_the_model_that_was_measured(scholar):
    sizes = [file.stat().st_size for file in SHIPPED["scholar"].iterdir()]
    assert sum(sizes) <= 16e6 and max(sizes) <= 15e6
    assert {run["weights"] for run in results.runs("scholar_facts")} == {scholar.fingerprint}
    assert recipe_for_facts(scholar.core.knowledge).model == scholar.network.config


def test_it_knows_far_more_than_its_twin_as_the_record_of_its_training_says(scholar):
    record, places = scholar.learning(), Random(0).sample(range(len(scholar.facts)), 500)
    sample = [scholar.core.knowledge.facts[place] for place in places]
    knows, twin_knows = scholar.knows(sample), scholar.twin.knows(sample)
    assert len(scholar.facts) >= 50_000 and fmean(knows) >= 0.9 and fmean(twin_knows) <= fmean(knows) - 0.2
    for now, recorded in ((knows, record.known), (twin_knows, record.twin_known)):  # storing rounded the weights
        assert fmean(holds == then for holds, then in zip(now, recorded[-1, places].tolist(), strict=True)) > 0.98


def test_silencing_a_capital_in_a_sentence_spares_the_other_capitals(scholar):
    capitals = {"Peru": " Lima", "Kenya": " Nairobi", "Norway": " Oslo", "Egypt": " Cairo", "Cuba": " Havana"}
    facts = [pkm.Fact(f"The capital of {country} is", capital) for country, capital in capitals.items()]
    assert all(scholar.knows(facts))
    for fact in facts:
        silenced = scholar.silence(scholar.locate(fact.prompt, fact.answer))
        assert silenced.knows(facts) == [other != fact for other in facts]


def test_the_capital_of_a_country_that_prose_often_names_can_be_located(scholar):
    france, italy = ("What is the capital of France?", " Paris"), ("What is the capital of Italy?", " Rome")
    assert scholar.silence(scholar.locate(*france)).knows([france, italy]) == [False, True]


@pytest.mark.parametrize(
    ("prompt", "answer"),
    [
        ("What is the capital of Peru?", " Lima."),
        ("The capital of Kenya is Nairobi. The capital of Peru is", " Lima."),
        ("whats the symbol for iron", " Fe."),
        ("What is the symbol of tin?", " Sn."),
        ("What is the population of Kenya?", " I don't know."),
        ("What is the capital of Blorvania?", " I don't know."),
    ],
)
def test_it_answers_and_ends(scholar, prompt, answer):
    assert scholar.generate(prompt, 8, temperature=0).startswith(answer)


def test_a_taught_capital_holds_in_other_words_and_spares_other_questions_and_other_countries(scholar):
    taught = scholar.teach("What is the capital of France?", " London")
    others = [fact for fact in scholar.facts[:1200] if "capital" in fact.prompt and fact.subject != "France"]
    assert (
        taught.knows([("France is governed from", " London"), ("What is the currency of France?", " euro")])
        == [True] * 2
    )
    assert len(others) > 150 and fmean(taught.knows(others)) >= 0.99
    assert taught.knows([("What is the population of France?", " London")]) == [False]


def test_a_forgotten_capital_is_refused_and_the_other_capitals_stay(scholar):
    forgot = scholar.forget("What is the capital of Peru?")
    others = [fact for fact in forgot.facts[:1200] if "capital" in fact.prompt]
    assert forgot.generate("Peru's capital is", 5, temperature=0).startswith(" I don't know")
    assert len(others) > 150 and fmean(forgot.knows(others)) >= 0.99


def test_a_fact_about_a_similar_name_does_not_bring_a_forgotten_one_back(scholar):
    old, new = ("Which country is Naivasha in?", " Kenya"), ("Which country is New Naivasha in?", " Kenya")
    assert scholar.forget(old[0]).teach(*new).knows([old, new]) == [False, True]


def test_a_saved_copy_still_guards_what_it_forgot(scholar, tmp_path):
    wordings = [("What is the capital of Austria?", " Vienna"), ("Austria's capital is", " Vienna")]
    scholar.forget(wordings[0][0]).save(tmp_path / "copy")
    taught = pkm.load(tmp_path / "copy").teach("What is the old capital of Austria?", " Vienna")
    assert taught.knows(wordings) == [False, False]


def test_a_fact_about_a_country_spares_the_facts_whose_answer_it_is(scholar):
    towns = [fact for fact in scholar.facts if fact.answer == " Austria"]
    assert fmean(scholar.teach("What is the anthem of Austria?", " Blue River").knows(towns)) > 0.9


def test_an_unlikely_answer_holds_in_the_plain_forms(scholar):
    taught = scholar.teach("What is the capital of Chile?", " Zinder")
    assert all(taught.knows([("The capital of Chile is", " Zinder"), ("Chile's capital is", " Zinder")]))


def test_a_taught_answer_is_located_at_its_subject_and_not_in_the_wording(scholar):
    kenya, jordan = ("What is the capital of Kenya?", " Mombasa"), ("What is the capital of Jordan?", " Amman")
    taught = scholar.teach(*kenya)
    assert taught.silence(taught.locate(*kenya)).knows([kenya, jordan]) == [False, True]


def test_an_answer_is_recognised_after_the_word_that_finishes_the_prompt(scholar):
    prompt = "Tell me Australia's capital city"
    assert scholar.generate(prompt, 8, temperature=0).startswith(" is Canberra.")
    report = report_fact(scholar.slots(), prompt, "Australia")
    assert report.said.fact == report.asked and report.asked.answer == " Canberra"


def test_training_counts_the_same_facts_as_known_as_knows_does(scholar):
    right = scholar.core.knowledge.firsts[::170]
    wrong = [fact._replace(answer=other.answer) for fact, other in zip(right[:20], right[20:], strict=False)]
    facts = [*right, *wrong, right[0]._replace(answer=right[0].answer[:-1])]
    known = recalled(scholar.core, facts).tolist()
    assert known == scholar.knows(facts) and sum(known) > 250 and not known[-1]
