"""What the examples claim is true of the shipped models."""

import re
import runpy
from pathlib import Path

import pytest

from pkm_explore.analysis.facts.fact_checks import NEW_WORDINGS
from pkm_explore.analysis.reading.comparison import overlap
from pkm_explore.analysis.reading.token_report import report_token
from pkm_explore.analysis.slot_usage import Usage

CONTENTS = runpy.run_path(Path(__file__).parents[2] / "app" / "examples.py")
EXAMPLES = CONTENTS["EXAMPLES"]


def opened(model, example):
    """The example's trace, the report on its token, and its text up to there."""
    trace, token = model.trace(example.link["text"]), example.link["token"]
    return trace, report_token(model.slots(), trace.ids, trace, token), "".join(trace.tokens[: token + 1])


def test_tiny(tiny):
    united, world, larger, _, _, silenced, *_ = EXAMPLES["tiny"]
    _, report, _ = opened(tiny, united)
    assert report.token == " United" and "States" in report.found[0].label.promotes
    assert {row.token for row in report.predictions[:2]} == {" States", " Kingdom"}
    _, probabilities, baselines = zip(*report.predictions[:2], strict=True)
    assert f"get {sum(probabilities):.0%}, or {sum(baselines):.0%} with the memory silenced" in united.finding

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


@pytest.mark.hub
def test_distilgpt2(distilgpt2):
    age, bank, doctor, lookup, *_ = EXAMPLES["distilgpt2"]
    trace = distilgpt2.trace(age.link["text"])
    assert trace.tokens.count(" of") == 3 and trace.weight_on(14559).nonzero().tolist() == [[5]]
    assert re.fullmatch(r"at the age of → \d+, \d+, \d+", str(distilgpt2.slot(14559).label))

    trace = distilgpt2.trace(bank.link["text"])
    assert trace.tokens[6] == trace.tokens[14] == " bank" and 0.3 < overlap(trace, 6, trace, 14).shared_weight < 0.8
    for slot, words, token, other in [(15877, "stock", 6, 14), (12950, "mountain, road", 14, 6)]:
        assert words in distilgpt2.slot(slot).label.fires_on
        assert trace.weight_on(slot)[token] > 2 * trace.weight_on(slot)[other]

    trace, _, prompt = opened(distilgpt2, doctor)
    slot = distilgpt2.slot(108 * 128 + 102)
    assert slot.slot == doctor.link["slot"] and slot.slot in trace.slots[2, lookup.link["head"]]
    assert slot.label.fires_on.startswith("“,”, and")
    assert all(word in slot.label.promotes and word in doctor.finding for word in ("injections", "aspirin"))
    assert distilgpt2.boost([slot.slot], 30).predict(prompt)[0][0] == " ib"
    weights = distilgpt2.slots().index.slot_weights
    assert Usage.of(weights).usage > 0.97 and weights.max() > 50 * weights.mean()


@pytest.mark.hub
def test_atlas(atlas):
    australia, capital, *_ = EXAMPLES["atlas"]
    _, report, _ = opened(atlas, australia)
    own = report.slots[:, 0].tolist()
    assert report.token == " Australia" and len(set(own)) == 4 and report.weights[:, 0].min() > 0.9
    assert {label.fires_on for label in atlas.slots().labels(own)} == {"Australia"}
    _, report, _ = opened(atlas, capital)
    assert report.token == " capital" and report.share_on_written == 0
    assert not atlas.values(report.slots.flatten().tolist()).any()

    facts = [
        (CONTENTS["FIRST_QUESTION"], " Canberra"),
        ("Australia is on the continent of", " Oceania"),
        ("The capital of Austria is", " Vienna"),
    ]
    assert all(atlas.knows(facts)) and atlas.silence(own).knows(facts) == [False, False, True]
    written, side = atlas.slots().filled, atlas.config().sub_keys
    assert len(written) < 0.05 * side**2 and max((written // side).max(), (written % side).max()) < side / 2

    for pattern, wordings in NEW_WORDINGS.items():
        assert any(re.fullmatch(pattern, fact.prompt) for fact in atlas.facts)
        unseen = re.compile("|".join(re.escape(wording).replace(r"\{\}", ".+") for wording in wordings))
        assert not any(unseen.fullmatch(fact.prompt) for fact in atlas.facts)


@pytest.mark.browser
def test_the_tour_leads_through_every_page(visit):
    from playwright.sync_api import expect

    page, pages = visit(model="tiny"), set()
    for example in EXAMPLES["tiny"][1:]:
        page.get_by_text(f"Next: {example.question}").click()
        expect(page.get_by_text(example.finding)).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)
        pages.add(page.locator(".top .current").first.text_content())
    assert pages == {"Tokens", "Facts", "Lookup", "Slots", "Edit", "Model"}
