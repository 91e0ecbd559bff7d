"""The app on scholar: its tour is true, and its pages work with two memories and a twin."""

import re

import pytest
from playwright.sync_api import expect

from app.examples import EXAMPLES
from app.pages.fact_answers import answered
from pkm_explore.analysis.reading.token_report import report_token
from pkm_explore.views.charts import percent
from scripts.scholar_tour import tour

TOUR = EXAMPLES["scholar"]
FIRST, FETCHING, LOOKUP, _, SILENCING, TWIN, *_ = TOUR
QUESTION = SILENCING.link["ask"]


def press(page, name):
    page.get_by_role("button", name=name).first.click()


def ask(page, question):
    page.get_by_label("Question", exact=True).fill(question)
    page.keyboard.press("Enter")
    expect(page.locator(".checks")).to_contain_text(question)


def test_the_stored_tour_is_that_of_the_shipped_model(scholar):
    assert tour(scholar) == TOUR, "run python -m scripts.scholar_tour"


def test_what_the_tour_says_is_true(scholar):
    fact = scholar.core.knowledge.find(QUESTION)
    assert scholar.generate(QUESTION, 12, temperature=0).startswith(f"{fact.answer}.")
    begun = scholar.tokenizer.split(FIRST.link["text"]).first(FIRST.link["token"] + 1)
    token, probability = scholar.predict(begun)[0]
    twin = dict(scholar.twin.predict(begun, 10_000))[token]
    assert FIRST.link["text"].endswith(f"{token}.") and probability > 0.8 and twin < 0.1
    assert re.findall(r"<?[\d.]+%", FIRST.finding) == [percent(probability), percent(twin)]

    text, layer, token, slot = (FETCHING.link[name] for name in ("text", "layer", "token", "slot"))
    assert slot in scholar.lookup(text, token, LOOKUP.link["head"], layer).slots
    assert scholar.silence([slot], layer).loss(text) > scholar.loss(text)
    assert scholar.indexes[layer].reads[slot] <= scholar.indexes[layer].tokens / 1000

    silenced = scholar.silence(scholar.locate(QUESTION, fact.answer))
    assert not silenced.generate(QUESTION, 12, temperature=0).startswith(f"{fact.answer}.")
    tried, kept = map(int, re.findall(r"\d+", SILENCING.finding)[-2:])
    assert kept >= 0.8 * tried  # or it would not be one fact that was taken out

    prompt, answer, _ = scholar.core.knowledge.find(TWIN.link["ask"])
    said = [model.generate(prompt, 14, temperature=0).startswith(f"{answer}.") for model in (scholar, scholar.twin)]
    assert said == [True, False]


@pytest.mark.parametrize("country", ["France", "Japan", "Germany"])
def test_the_capital_of_a_country_that_text_often_names_can_be_silenced_alone(scholar, country):
    facts = [scholar.core.knowledge.find(f"What is the capital of {name}?") for name in (country, "Norway", "Egypt")]
    sources = answered(scholar, scholar, scholar.layers[0], facts[0].prompt).source.slots
    assert scholar.silence(sources).knows(facts) == [False, True, True]


def test_the_slots_that_a_token_reads_promote_something_only_in_the_upper_memory(scholar):
    for layer, promotes in zip(scholar.layers, (False, True), strict=True):
        slots, trace = scholar.slots(layer), scholar.trace(QUESTION, layer)
        found = report_token(slots, trace.ids, trace, 0).found
        whole = slots.labels([row.slot for row in found])
        assert any(label.promotes for label in whole)
        assert [row.label for row in found] == [(fires_on, rest * promotes) for fires_on, rest in whole]


def test_a_located_fact_is_drawn_from_its_slots_without_attributing_the_whole_memory(scholar, monkeypatch):
    fact, layer = scholar.core.knowledge.find(QUESTION), scholar.layers[0]
    whole = scholar.attribute(QUESTION, fact.answer, layer=layer)
    monkeypatch.delattr("pkm_explore.analysis.facts.fact_source.attribute")
    source = answered(scholar, scholar, layer, QUESTION).source
    assert source.tokens == whole.tokens
    assert (source.with_memory, source.silenced) == pytest.approx((whole.with_memory, whole.silenced), abs=1e-3)
    reads = ((scholar.trace(QUESTION, own).weight_on(slot), nats) for own, slot, nats in source.slots)
    shares = sum(nats * weights / weights.sum() for weights, nats in reads).tolist()
    assert source.by_token == pytest.approx(shares + [0] * (len(whole.tokens) - len(shares)), abs=1e-4)


def test_it_opens_on_scholar_without_a_network_and_the_tour_leads_through_it(visit, launch, dead_port, tmp_path):
    offline = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1", "HF_ENDPOINT": f"http://127.0.0.1:{dead_port}"}
    with launch("-m", "pkm_explore", "--no-browser", **offline) as address:
        page = visit(at=address)
        expect(page.get_by_text(FIRST.finding)).to_be_visible()
        expect(page.get_by_text("How were these found?")).to_be_in_viewport(ratio=1)
        expect(page.get_by_text("its twin", exact=True)).to_be_in_viewport()
        for example in TOUR[1:]:
            page.get_by_text(f"Next: {example.question}").click()
            expect(page.get_by_text(example.finding)).to_be_visible()
            page.wait_for_selector("[data-test-script-state=notRunning]")
            expect(page.locator("[role=alert], [data-testid=stException]")).to_have_count(0)
            if example is SILENCING:
                press(page, "Silence the")
                expect(page.locator(".verdict")).to_contain_text("differs from its table")
                unedited, now = (page.locator(".checks td").nth(place) for place in (1, 2))
                expect(now).to_contain_text("✗")
                expect(unedited).not_to_contain_text("✗")
                expect(page.get_by_text(example.finding)).to_be_visible()
            elif example is TWIN:
                expect(page.get_by_text("without your 1 edit.")).to_be_visible()  # though it was in both memories
                expect(page.locator(".answer").first).to_have_class("answer stored")
                expect(page.locator(".answer").last).to_have_class("answer wrong")
        page.goto("about:blank")


def test_a_fact_has_a_history_and_can_be_taught_and_forgotten(visit, scholar):
    page, record = visit("facts", model="scholar"), scholar.learning()
    fact = scholar.core.knowledge.find(QUESTION)
    answer, position = page.locator(".answer b").first, record.position(fact.prompt)
    expect(answer).to_have_text(fact.answer.strip())
    expect(page.locator(".st-key-when text", has_text="✓")).to_have_count(
        int(record.known[:, position].sum() + record.twin_known[:, position].sum())
    )
    page.get_by_label("Time in training").press("Home")
    expect(page.get_by_text("The model did not know it")).to_be_visible()
    page.get_by_text("Slots that facts share").click()
    expect(page.locator(".st-key-shared tr")).to_have_count(4)
    rewording, _, control = map(int, page.locator(".st-key-shared td:nth-child(3)").all_inner_texts())
    assert rewording > control

    page.get_by_label("A new answer").fill("Springfield")
    press(page, "Teach")
    expect(answer).to_have_text("Springfield")
    page.reload()
    press(page, "Forget")
    expect(answer).not_to_have_text("Springfield")
    expect(page.get_by_role("alert")).to_contain_text(f"Forgot “{fact.prompt}”")
    expect(page.locator(".st-key-edits p")).to_have_text("1. Taught a fact that has since gone; Forgot a fact")
    page.reload()
    press(page, "Remove")
    expect(answer).to_have_text(fact.answer.strip())
    press(page, "Forget")  # a fact that came with the model is no secret, so the list names its prompt
    expect(page.locator(".st-key-edits p")).to_have_text(f"1. Forgot “{fact.prompt}”")
    expect(page.locator(".verdict")).to_contain_text("made to forget this fact")


def test_a_refused_fact_can_replace_the_one_in_its_way(visit):
    page = visit("facts", model="scholar", ask="What is the capital of India? New")  # no model can say both
    page.get_by_label("A new answer").fill("York")
    press(page, "Teach")
    expect(page.get_by_role("alert")).to_contain_text("“New Delhi”, so nothing was changed")
    press(page, "in place of “What is the capital of India?”")
    expect(page.locator(".answer.stored b").first).to_have_text("York")
    expect(page.get_by_role("button", name="in place of")).to_have_count(0)


def test_a_sheet_can_be_cancelled_and_is_learned_through_a_reload(visit):
    def upload():
        sheet = b"name,office\nAda Moreno,B12\nTom Okafor,C3\n"
        sheet += b"".join(b"%s Lind,D%d\n" % (name, room) for room, name in enumerate(others))  # enough to take a while
        page.get_by_label("A table").set_input_files({"name": "staff.csv", "mimeType": "text/csv", "buffer": sheet})
        press(page, "Learn these facts")
        expect(page.get_by_text("Learning 8 facts")).to_be_in_viewport()

    page, others = visit("facts", model="scholar", tab="own"), b"Ivo Mia Ravi Noor Sven Tess".split()
    upload()
    press(page, "Cancel")
    expect(page.get_by_role("alert")).to_have_text("Cancelled. Nothing was changed.")
    upload()
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("learned 8 of 8 facts")
    expect(page.locator(".st-key-edits p")).to_have_text("1. Learned 8 facts")
    expect(page.get_by_text("learned 8 of 8 facts")).to_have_count(1)
    ask(page, "What is the office of Tom Okafor?")
    expect(page.locator(".answer.stored b").first).to_have_text("C3")


def test_on_a_phone_a_tapped_fact_shows_its_answer(visit):
    page = visit("facts", model="scholar", width=390)
    expect(page.locator(".answers")).to_be_attached()
    page.locator("nav.listed a").first.click()
    expect(page.locator(".answers")).to_be_in_viewport()
    assert page.locator(".st-key-when svg").first.bounding_box()["width"] < 390
    assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth")


@pytest.mark.slow
def test_a_slot_lists_the_facts_that_rest_on_it(visit):
    page = visit("slots", model="scholar", layer=FETCHING.link["layer"], slot=FETCHING.link["slot"])
    press(page, "Find them")
    expect(page.get_by_text(re.compile(r"It is read by [1-9]"))).to_be_visible()
