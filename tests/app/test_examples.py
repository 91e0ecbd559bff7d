"""What the examples claim is true of the shipped models."""

import runpy
from pathlib import Path

import pytest

from pkm_explore.analysis.comparison import overlap
from pkm_explore.analysis.evaluation import Usage
from pkm_explore.analysis.token_report import report_token

EXAMPLES = runpy.run_path(Path(__file__).parents[2] / "app" / "examples.py")["EXAMPLES"]


def opened(model, example):
    """The example's trace, the report on its token, and its text up to there."""
    trace, token = model.trace(example.link["text"]), example.link["token"]
    return trace, report_token(model.slots(), trace.ids, trace, token), "".join(trace.tokens[: token + 1])


def test_tiny(tiny):
    united, world, larger, _, _, silenced, _ = EXAMPLES["tiny"]
    _, report, _ = opened(tiny, united)
    assert report.token == " United" and "States" in report.found[0].label.promotes
    assert {row.token for row in report.predictions[:2]} == {" States", " Kingdom"}
    _, probabilities, baselines = zip(*report.predictions[:2], strict=True)
    assert f"get {sum(probabilities):.0%}, and without the memory {sum(baselines):.0%}" in united.finding

    trace, report, _ = opened(tiny, world)
    other = trace.tokens.index(" world")
    assert (report.token, report.predictions[0].token) == (" World", " War")
    assert not overlap(trace, world.link["token"], trace, other).shared
    assert " War" not in dict(tiny.predict("".join(trace.tokens[: other + 1])))

    trace, report, prompt = opened(tiny, larger)
    slot = tiny.slot(larger.link["slot"])
    assert report.found[0].slot == slot.slot == 12 * 128 + 99 and slot.promotes[0][0] == " than"
    assert [trace.tokens[token] for token in trace.weight_on(slot.slot).nonzero()] == [" larger"]
    assert {" other", " greater"} <= dict(slot.fires_on[:3]).keys()
    before, after = (dict(model.predict(prompt))[" than"] for model in (tiny, tiny.silence([slot.slot])))
    assert f"from {before:.0%} to {after:.0%}" in silenced.finding
    assert Usage.of(tiny.slots().index.slot_weights).dead == 0


@pytest.mark.browser
def test_the_tour_leads_through_every_page(visit):
    from playwright.sync_api import expect

    page, pages = visit(), set()
    for example in EXAMPLES["tiny"][1:]:
        page.get_by_text(f"Next: {example.question}").click()
        expect(page.get_by_text(example.finding)).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)
        pages.add(page.locator(".top .current").first.text_content())
    assert pages == {"Tokens", "Lookup", "Slots", "Edit", "Model"}
