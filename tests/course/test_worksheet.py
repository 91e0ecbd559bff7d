"""Holds the worksheet's answers to the real models."""

import re

import pytest

from app.pages.fact_answers import answered
from pkm_explore.analysis.facts.fact_checks import answers_to, checks_for
from pkm_explore.analysis.reading.token_report import report_token
from pkm_explore.course.materials import NOTEBOOKS
from pkm_explore.course.worksheet import worksheet_page
from pkm_explore.views.charts import percent
from pkm_explore.views.lookup import lookup_pictures
from scripts.lessons import WORKSHEET, worksheet_stamp
from scripts.site_pages import QUESTIONS

SHEET, KEY = ((NOTEBOOKS / "kit" / name).read_text("utf-8") for name in ("worksheet.md", "worksheet-answers.md"))
WAR, LION, KENYA = re.findall(r"^> (.*)", SHEET, re.MULTILINE)


def says(words):
    return words in " ".join(KEY.split())


def test_every_question_has_an_answer_and_the_parts_take_25_minutes():
    asked, answered = (re.findall(r"^(\d+)\. ", text, re.MULTILINE) for text in (SHEET, KEY))
    assert asked == answered == [str(number) for number in range(1, 13)]
    assert sum(map(int, re.findall(r"\((\d+) minutes\)", SHEET))) == 25


def test_what_a_token_reads(tiny):
    trace = tiny.trace(WAR)
    capital, small = trace.tokens.index(" World"), trace.tokens.index(" world")
    report = report_token(tiny.slots(), trace.ids, trace, capital)
    slot, (token, with_memory, without) = report.found[0], report.predictions[0]
    assert says(f"Slot {slot.slot}, with the weight {slot.score:.2f}.")
    assert says(f"“{token.strip()}”. Its probability is {percent(with_memory)} with the memory, and {percent(without)}")
    assert not dict(trace.strongest(capital)).keys() & dict(trace.strongest(small)).keys()
    first, second, third = tiny.slot(slot.slot).strongest[:3]
    assert says(f"at the word pieces “{first.token}” and “{second.token}”")
    assert says(f"only the third is at “{third.token.strip()}”")


def test_how_the_slots_are_found(tiny):
    steps = tiny.lookup(LION, tiny.trace(LION).tokens.index(" smaller"), head=0)
    rows, columns = steps.best_sub_keys[:, :2].tolist()
    assert says("Rows {} and {}. Columns {} and {}.".format(*rows, *columns))
    for row, column in [(rows[0], columns[0]), (rows[0], columns[1]), (rows[1], columns[0])]:
        assert says(f"{row} × 128 + {column} = {row * 128 + column}.")
    assert says(f"= {steps.slots[0]}. 7.") and says(f"Slot {steps.slots[1]} came second")
    assert says(f"It adds up {steps.scored.sum()} of them") and not steps.scored[2, 2]
    names = [step.name for step in lookup_pictures(steps, tiny.slots().labels(steps.slots.tolist()))]
    assert names[3:6] == ["Best 8 of each", "Pairs", "Winners"]
    assert all(f"“{number}. {names[number - 1]}”" in SHEET for number in (4, 5, 6))


def test_where_a_fact_is_kept(scholar):
    report, source, _ = answered(scholar, scholar, scholar.layers[0], KENYA)
    asked = len(scholar.trace(KENYA).tokens)
    _, token = max(zip(source.by_token[:asked], source.tokens, strict=False))
    assert says(f"{report.said.text.strip()}. The reads of “{token.strip()}” add most")
    assert f"“{QUESTIONS[KENYA].strip()}”" in SHEET, "the site must offer the same question and the same false answer"

    checks = checks_for(scholar.slots(), scholar.slots(), report)
    models = scholar, scholar.silence(source.slots), scholar.teach(KENYA, QUESTIONS[KENYA])
    answers = (answers_to(model.slots(), checks) for model in models)
    assert [check.group for check in checks] == 2 * ["Stored wordings"] + ["Also about Kenya"] + 3 * ["Other subjects"]
    for check, before, silenced, taught in zip(checks, *answers, strict=True):
        assert (silenced == before) == (check.group == "Other subjects"), check
        assert check.group != "Stored wordings" or taught.text == QUESTIONS[KENYA], check


def test_the_pdf_is_in_step_with_its_source():
    assert WORKSHEET.read_bytes().endswith(worksheet_stamp()), "run make lessons"


@pytest.mark.browser
def test_it_prints_on_two_sides_of_one_sheet(browser):
    page = browser.new_page()
    page.set_content(worksheet_page())
    assert "__" not in page.inner_text("body") and page.locator(".blank").count() > 15
    sides = [len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) for paper in ("A4", "Letter")]
    page.close()
    assert sides == [2, 2]
