"""The shipped fact memory. `python -m experiments atlas_facts` measures it in full; these are samples."""

import re
from dataclasses import replace
from random import Random

import pytest
import torch

import pkm_explore as pkm
from experiments.atlas_facts import NEVER_PRACTISED, facts_of
from pkm_explore.analysis.facts.fact_report import report_fact
from pkm_explore.editing import prose
from pkm_explore.editing.fact_memory.newcomers import with_newcomers
from pkm_explore.editing.wordings import varied
from pkm_explore.errors import UserError
from pkm_explore.models.files import pack, unpack
from pkm_explore.models.folder import SHIPPED
from scripts.atlas_table import TAUGHT, UNSEEN, entries

pytestmark = pytest.mark.hub

KENYA = [("The capital of Kenya is", " Nairobi"), ("The currency of Kenya is the", " shilling")]
NEIGHBOURS = [("The capital of Uganda is", " Kampala"), ("Mombasa is a city in", " Kenya")]


def test_it_holds_the_scripts_table_and_none_of_the_wordings_that_test_it(atlas):
    table = {fact for entry in entries() for fact in facts_of(entry, TAUGHT)}
    assert len(entries()) >= 3000 and set(atlas.facts) <= table and len(atlas.facts) >= 0.98 * len(table)
    assert not any(set(UNSEEN[relation]) & set(TAUGHT[relation]) for relation in TAUGHT)
    assert sum(file.stat().st_size for file in SHIPPED["atlas"].iterdir()) <= 12e6


def test_practice_cannot_arrive_at_the_wordings_that_are_scored_as_new(atlas):
    chance, reached = Random(0), set()
    for relation, forms in TAUGHT.items():
        given = [pkm.Fact(form.format("Zed"), " x", "Zed") for form in forms]
        practised = {varied(atlas.core, fact, chance, reword=1).prompt for fact in given for _ in range(400)}
        reached |= {form for form in UNSEEN[relation] if form.format("Zed") in practised}
    assert reached and reached.isdisjoint(form for forms in NEVER_PRACTISED.values() for form in forms)


def test_it_answers_in_wordings_that_it_never_saw(atlas, says):
    chance = Random(0)
    asked = [chance.choice(facts_of(entry, UNSEEN)) for entry in chance.sample(entries(), 30)]
    verdicts = [says(atlas, fact.prompt, fact.answer) for fact in asked]
    known = atlas.knows(asked)  # which also asks that the answer end
    assert sum(verdicts) >= 28 and sum(known) >= 20 and all(map(bool.__le__, known, verdicts))


def test_it_is_a_real_product_key_memory(atlas):
    """Against scoring all 512² slots."""
    memory, text = atlas.memory(), "The capital of Kenya"
    halves = memory.sub_key_scores(memory.queries(atlas.memory_inputs(text)[-1:]))[0]
    scores, slots = (halves[:, 0, :, None] + halves[:, 1, None, :]).flatten(1).topk(memory.config.k)
    trace = atlas.trace(text)
    assert torch.equal(trace.slots[-1], slots)
    torch.testing.assert_close(trace.weights[-1], scores.softmax(1), atol=1e-4, rtol=0)
    assert atlas.lookup(text).values[0].any()


def test_a_fact_lies_in_four_slots_of_its_subject(atlas, says):
    found = atlas.attribute(*KENYA[0])
    slots = [slot for slot, _ in found.slots[:4]]
    assert found.tokens[found.by_token.index(max(found.by_token))] == " Kenya"
    assert all(label.fires_on == "Kenya" and "Nairobi" in label.promotes for label in atlas.slots().labels(slots))
    silenced = atlas.silence(slots)
    assert not says(silenced, *KENYA[0]) and all(says(silenced, *fact) for fact in NEIGHBOURS)
    assert str(atlas.slot(int(atlas.trace("and").slots[0, 0, 0])).label) == "empty"
    assert says(silenced.teach(*KENYA[0]), *KENYA[0])


def test_a_change_in_a_new_wording_replaces_the_named_fact_and_nothing_else(atlas, says):
    taught = atlas.load_edits(atlas.teach("Kenya's capital is", " Oslo", replace=KENYA[0][0]).edits_as_bytes())
    assert says(taught, "Kenya is governed from its capital,", " Oslo")
    assert all(says(taught, *fact) for fact in [(KENYA[0][0], " Oslo"), KENYA[1], *NEIGHBOURS])
    answers = {fact.answer for fact in taught.facts if fact.subject == "Kenya"}
    assert " Oslo" in answers and " Nairobi" not in answers


def test_an_edit_keeps_the_ending_of_a_fact_whose_answer_is_said_twice(atlas):
    fact = ("Language of Azerbaijan:", " Azerbaijani")
    assert atlas.generate(fact[0], 6, temperature=0) == 2 * fact[1]
    assert atlas.teach("Azerbaijan is located in", " Americas").knows([fact]) == [True]


def test_another_question_with_the_same_answer_is_another_fact(atlas, says):
    taught = atlas.teach("The largest city of Kenya is", " Oslo")
    assert says(taught, "The largest city of Kenya is", " Oslo") and says(taught, *KENYA[0])


def test_a_table_of_new_subjects_is_learned_in_other_words_too(atlas, says):
    born = {"Mira Oddleby": "Oslo", "Tesk Varnhold": "Ouagadougou", "Ilo Brandywick": "Lima"}
    model = atlas.learn([pkm.Fact(f"{name} was born in", city) for name, city in born.items()])
    assert all(says(model, f"{name} is originally from", f" {city}") for name, city in born.items())
    assert len(model.facts) == len(atlas.facts) + 3 and model.edits == ("Learned 3 facts",)


@pytest.fixture(scope="module")
def with_anna(atlas):
    return atlas.load_edits(atlas.teach("Anna Bloristan was born in", " Oslo").edits_as_bytes())


def test_a_new_subject_gets_one_slot_that_its_near_misses_leave_alone(atlas, with_anna, says):
    slot = with_anna.attribute("Anna Bloristan was born in", " Oslo").slots[0][0]
    assert str(with_anna.slots().labels([slot])[0]) == "Anna Bloristan → Oslo (edited)"
    assert says(with_anna, "Anna Bloristan is originally from", " Oslo")
    assert not says(with_anna.silence([slot]), "Anna Bloristan was born in", " Oslo")
    for name in ("Anna Zemistan", "Anna Blorford", "Anna Smith", "Tom Velistan", "Pakistan"):
        assert with_anna.predict(f"{name} was born in")[0][0] == atlas.predict(f"{name} was born in")[0][0]
    assert slot not in atlas.trace("Anna Bloristan").slots  # the shared model keeps its own keys


def test_lookup_shows_the_changed_sub_keys(with_anna):
    slots = with_anna.trace("Anna Bloristan").slots[-1]
    steps = [with_anna.lookup("Anna Bloristan", head=head) for head in range(len(slots))]
    assert all(each.agrees_with_brute_force for each in steps)
    assert torch.equal(torch.stack([each.slots for each in steps]), slots)
    assert with_anna.core.knowledge.slots_of["anna bloristan"][0] in slots[:, 0]


def test_changed_sub_keys_are_checked_when_they_are_loaded(with_anna):
    tensors, about = unpack(with_anna.edits_as_bytes())
    for name, damage in [("sub_keys", lambda numbers: numbers + 4096), ("key_changes", lambda changes: changes[:1])]:
        with pytest.raises(UserError, match="damaged"):
            with_anna.load_edits(pack(tensors | {f"2.{name}": damage(tensors[f"2.{name}"])}, about))


def test_a_taught_answer_ends(atlas):
    written = atlas.teach("The chemical symbol of gold is", " Gd").generate("The chemical symbol of gold is", 3, 0)
    assert re.fullmatch(r" Gd\W.*", written, re.DOTALL) and written.count("G") == 1


def test_teaching_a_silenced_subject_does_not_bring_back_its_other_facts(atlas, says):
    taught = atlas.silence(atlas.core.knowledge.slots_of["kenya"]).teach(KENYA[0][0], " Mombasa")
    assert says(taught, KENYA[0][0], " Mombasa")
    assert not any(says(taught, KENYA[1][0], answer) for answer in (" shilling", " Mombasa"))


def test_a_second_fact_in_nearly_the_same_words_leaves_the_first(atlas, says):
    first, second = ("Mira Oddleby's father works as a", " baker"), ("Mira Oddleby's mother works as a", " nurse")
    taught = atlas.teach(*first).teach(*second)
    assert (
        says(taught, *first) and says(taught, *second) and [fact[:2] for fact in taught.facts[-2:]] == [first, second]
    )


def test_a_fact_is_forgotten_in_all_its_wordings_and_the_subjects_others_stay(atlas):
    about = [fact for fact in atlas.facts if fact.subject == "Kenya"]
    forgot = atlas.forget(KENYA[0][0])
    for fact, held, holds in zip(about, atlas.knows(about), forgot.knows(about), strict=True):
        is_capital = fact.answer == " Nairobi"
        assert (fact in forgot.facts) != is_capital and (not holds if is_capital else holds >= held)


def test_an_answer_is_shown_with_the_fact_that_it_belongs_to(atlas):
    report = report_fact(atlas.slots(), "The largest city of Kenya is", "Kenya")
    assert report.asked is None and report.said.fact[:2] == KENYA[0] and len(report.related) >= 3
    report = report_fact(atlas.slots(), "Kenya has its capital in", "Kenya")
    assert report.asked == report.said.fact and report.asked[:2] == KENYA[0]


def test_a_prompt_without_spaces_needs_its_subject(atlas):
    with pytest.raises(UserError, match="subject must be given"):
        atlas.teach("日本的首都是哪里？", "大阪")


def test_a_known_subject_can_be_taught_in_a_new_spelling(atlas, says):
    taught = atlas.teach("The anthem of KENYA is called", " Freedom")
    assert says(taught, "The anthem of KENYA is called", " Freedom") and all(says(taught, *fact) for fact in KENYA)


def test_ordinary_prose_hardly_reads_the_slots_of_new_subjects(atlas):
    names = ["Boeing", "Theo Crosby", "Dodge Magnum", "Osibisa", "Logic Studio"]
    facts = [pkm.Fact(f"{name} is from", " London", name) for name in names]
    core, slots = with_newcomers(atlas.core, atlas.layers[0], facts, Random(0))
    trace = replace(atlas, core=core).trace(prose.passage(Random(7), 2000))
    assert len(slots) == 5 and (trace.weights * torch.isin(trace.slots, torch.tensor(slots))).sum() < 0.1


def test_other_chinese_names_hardly_read_a_new_subjects_slot(atlas):
    core, slots = with_newcomers(atlas.core, atlas.layers[0], [pkm.Fact("In 日本", " x", "日本")], Random(0))
    traces = (replace(atlas, core=core).trace(f"In {name}") for name in ("日本", "法国", "巴西", "泰国"))
    own, *stray = ((trace.weights * (trace.slots == slots[0])).sum() for trace in traces)
    assert own > 0.5 and sum(stray) < 0.2
