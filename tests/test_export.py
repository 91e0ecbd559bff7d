"""Exported pages: what they hold, what they keep back, and their clicks in Chromium."""

import base64
import gzip
import json
import re
from contextlib import contextmanager
from dataclasses import replace

import pytest

import pkm_explore as pkm
from pkm_explore.analysis.reading.token_report import report_token, report_tokens
from pkm_explore.api import exporting
from pkm_explore.api.exporting import exported_page
from pkm_explore.errors import UserError
from pkm_explore.views.token_view import reading_strip

TEXT = "She sailed from the United States."


def views_of(page):
    """Each view's HTML, by what was chosen."""
    stored = json.loads(gzip.decompress(base64.b64decode(re.search(r'id="views">(.*?)<', page)[1])))
    pieces = stored["pieces"]
    return {tuple(key): "<".join(pieces[int(n)] for n in numbers.split()) for key, numbers in stored["views"]}


def everything_in(page):
    """With the tags taken out as well, since they part the words of a passage."""
    whole = page.partition('id="views">')[0] + "".join(views_of(page).values())
    return whole + re.sub(r"<[^>]*>", "", whole)


@pytest.fixture
def opened(browser, tmp_path):
    """`with opened(html) as page`: from a file, offline. It may raise no error, and ask for nothing but itself."""

    @contextmanager
    def open_page(html, fragment="", **options):
        path, faults = tmp_path / "opened.html", []
        path.write_text(html, encoding="utf-8", newline="")
        page = browser.new_page(offline=True, **options)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("request", lambda sent: sent.url.startswith((path.as_uri(), "data:")) or faults.append(sent.url))
        page.goto(path.as_uri() + fragment)
        yield page
        page.close()
        assert faults == []

    return open_page


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


def test_the_reports_on_a_text_are_those_on_its_tokens_one_by_one(small, documents):
    model, tokens = small.boost(range(50), 3), small.tokenizer.split(documents[0])
    trace = model.trace(tokens, 2, 20, 70)  # across windows
    reports = report_tokens(model.slots(2), tokens.ids, trace, "distinctive", 5)
    assert len(reports) == 50
    for token, report in enumerate(reports, 20):
        alone = report_token(model.slots(2), tokens.ids, trace, token, "distinctive")
        assert (report.token, report.found) == (alone.token, alone.found[:5])
        for ours, theirs in zip(report.predictions, alone.predictions, strict=True):
            assert ours == pytest.approx(theirs, abs=1e-4)


def test_a_page_has_each_token_with_its_top_slots_and_stores_what_repeats_once(tiny):
    page, trace = exported_page(tiny, TEXT), tiny.trace(TEXT)
    views, count = views_of(page), len(trace.tokens)
    top = {token: [None, *(slot for slot, _ in trace.strongest(token, 5))] for token in range(count)}
    assert set(views) == {(token, slot) for token in top for slot in top[token]}
    for (token, slot), html in views.items():
        assert reading_strip(trace, token, count, slot).flowing in html
    assert len(page) < sum(map(len, views.values())) / 10
    assert "CC BY-SA" in page and "leaves out" not in page


def test_the_command_joins_the_rows_of_a_table_as_a_spreadsheet_saved_it(command, tiny, tmp_path):
    (tmp_path / "a.csv").write_bytes("Notes\r\n\r\nid;text\r\n1;Déjà vu.\r\n;\r\n2;Again.\r\n".encode("utf-16"))
    result = command("export", tmp_path / "a.csv", "--device", "cpu", "--out", tmp_path / "a.html")
    assert (result.error, result.out) == (None, "")
    pkm.export(tiny, "Déjà vu.\n\nAgain.", tmp_path / "b.html")
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--text", "a" * 3001, "--out", "new.html"], "at most 3,000 characters"),
        (["long.txt", "--out", "new.html"], "at most 3,000 characters"),
        (["--text", "", "--out", "new.html"], "empty"),
        (["--out", "new.html"], "either a file or --text"),
        (["--text", "a", "--out", "mine.html"], "will not be overwritten"),
        (["--text", "a", "--out", "new.pdf"], "end the name in .html"),
        (["--text", "a", "--out", "absent/new.html"], "no folder absent"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_opened(command, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.html").write_text("mine")
    (tmp_path / "long.txt").write_text("word " * 1000)
    assert cause in command("export", *arguments, "--model", "no such model").error
    assert sorted(path.name for path in tmp_path.iterdir()) == ["long.txt", "mine.html"]
    assert (tmp_path / "mine.html").read_text() == "mine"


def test_the_library_refuses_too(tiny, tmp_path):
    with pytest.raises(UserError, match="it has 1,200 tokens"):
        pkm.export(tiny, "🐙" * 300, tmp_path / "a.html")
    with pytest.raises(UserError, match="must be a string"):
        pkm.export(tiny, [TEXT], tmp_path / "a.html")
    (tmp_path / "a.html").write_text("mine")
    with pytest.raises(UserError, match="will not be overwritten"):
        pkm.export(tiny, TEXT, tmp_path / "a.html")


def test_a_private_index_is_quoted_only_on_request(tiny):
    (layer,) = tiny.layers
    model = replace(tiny, indexes={layer: replace(tiny.indexes[layer], shareable=False, source="/home/me/diary.txt")})
    public, private = (everything_in(exported_page(model, TEXT, None, flag)) for flag in (False, True))
    contexts = [tiny.slot(slot).strongest[0] for slot, _ in tiny.trace(TEXT).strongest(2, 5)]
    for words in ["diary.txt", *(max(re.findall(r"[\w ]+", context.before), key=len) for context in contexts)]:
        assert words in private and words not in public
    phrase_in_a_label = re.compile(r"fires on</small> <bdi>[^<]*\w \w")
    assert phrase_in_a_label.search(private) and not phrase_in_a_label.search(public)
    assert "left out this slot" in public and ".passages" not in public


def test_the_command_says_what_it_left_out(command, small_folder, tmp_path):
    arguments = ["export", "--text", "The fox", "--model", small_folder, "--layer", 2, "--out"]
    assert "--include-private: the passages" in command(*arguments, tmp_path / "a.html").err
    assert "Left out" not in command(*arguments, tmp_path / "b.html", "--include-private").err
    assert ["<mark>" in everything_in((tmp_path / name).read_text()) for name in ("a.html", "b.html")] == [False, True]


def test_a_page_shows_what_edits_do_but_not_what_they_were(tiny):
    (london,), slot = tiny.tokenizer.encode([" London"])[0], tiny.trace("In").strongest(0)[0][0]
    edited = tiny.add_to_values([slot], 1000 * tiny.unembedding[london].detach()[None])
    public, private = (exported_page(edited, "In", None, flag) for flag in (False, True))
    assert "after 1 edit" in public and edited.edits[0] not in everything_in(public) and edited.edits[0] in private
    slots, _, prediction = views_of(public)[0, None].partition("What comes after")
    assert "(edited)" in slots and "London" not in slots
    assert "London" in views_of(private)[0, None].partition("What comes after")[0]
    assert prediction in views_of(private)[0, None] and prediction not in views_of(exported_page(tiny, "In"))[0, None]


def test_nothing_on_a_default_page_depends_on_what_was_taught(tiny):
    text = "Ana Pell lives in"
    one, other = (tiny.teach(text, answer) for answer in (" London", " Paris"))
    assert exported_page(one, text) == exported_page(other, text) and "taught it" in exported_page(one, text)
    assert views_of(exported_page(one, text)) == views_of(exported_page(tiny, text))
    assert "London" in "".join(views_of(exported_page(one, text, include_private=True)).values())


@pytest.mark.hub
def test_only_the_shipped_facts_are_public(atlas):
    shipped = everything_in(exported_page(atlas, "In Kenya"))
    assert "Nairobi" in shipped and "GeoNames" in shipped
    with pytest.raises(UserError, match="weights hold your own facts"):
        exported_page(replace(atlas, folder=None), "In Kenya")


@pytest.mark.browser
def test_a_phone_taps_tokens_and_slots_and_any_text_stays_text(opened, expect, tiny):
    text = "United </script><!-- <img src=x onerror=alert(1)> <template>$a$ $& \\n 北京 👨‍👩‍👦\r\n&lt; than"
    trace, html = tiny.trace(text), exported_page(tiny, text)
    with opened(html, viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True) as page:
        page.locator(".token").last.tap()
        expect(page.locator(".slot > b")).to_have_text([str(slot) for slot, _ in trace.strongest(-1, 5)])
        assert page.locator(".strip").text_content() == text
        slot = trace.strongest(-1)[2][0]
        page.locator(".slot").nth(2).tap()
        expect(page.locator(".legend")).to_contain_text(f"weight on slot {slot}")
        expect(page.locator(".preview mark").first).to_have_text(tiny.slot(slot).strongest[0].token)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.locator("svg [data-choose]").count() < page.locator("svg path").count()  # only the top slots'
        page.reload()
        expect(page.locator(".slot.chosen > b")).to_have_text(str(slot))
        page.get_by_text("‹ Token").tap()
        expect(page.locator(".slot > b").first).to_have_text(str(trace.strongest(-2)[0][0]))
    with opened(html, java_script_enabled=False) as page:
        assert page.locator(".strip").text_content() == text and page.locator(".slot").count() == 5


@pytest.mark.browser
def test_the_keyboard_reaches_everything_across_the_pages_of_a_long_text(opened, expect, tiny, monkeypatch):
    monkeypatch.setattr(exporting, "PAGE", 4)
    trace = tiny.trace(TEXT)
    with opened(exported_page(tiny, TEXT), "#token=2") as page:
        expect(page.locator(".token.chosen")).to_have_attribute("data-position", "2")
        for key in 7 * ["Tab"] + 3 * ["ArrowRight"]:  # six buttons come before the text
            page.keyboard.press(key)
        expect(page.locator(".strip")).to_have_text("".join(trace.tokens[4:8]))
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator(".slot.chosen > b")).to_have_text(str(trace.strongest(5)[0][0]))
        page.keyboard.press("Enter")
        expect(page.locator(".preview")).to_have_count(0)
        page.evaluate("location.hash = 'token=999&slot=x'")
        expect(page.locator(".token").first).to_have_attribute("data-position", "0")


@pytest.mark.browser
def test_the_sites_texts_and_lookups_follow_the_clicks(opened, expect, tiny, monkeypatch):
    from scripts import site_pages

    with opened(site_pages.tokens_page(tiny, [TEXT, "Hi"])) as page:
        page.get_by_text("Text 2").click()
        expect(page.locator(".strip")).to_have_text("Hi")
    monkeypatch.setattr(site_pages, "LOOKUP_TEXT", "A larger")
    with opened(site_pages.lookup_page(tiny)) as page:
        page.get_by_text("Next ›").click(click_count=5)
        page.get_by_role("link", name="3", exact=True).click()
        page.locator(".token").first.click()
        expect(page.locator(".step b")).to_have_text("6. Winners.")
        winners = page.locator(".step + figure text", has_text="slot ")
        assert set(winners.all_text_contents()) == {f"slot {n}" for n in tiny.trace("A larger").slots[0, 3].tolist()}


@pytest.mark.browser
@pytest.mark.lessons
def test_the_sites_facts_are_silenced_taught_and_restored(opened, expect, scholar):
    from scripts.site_pages import QUESTIONS, facts_page

    with opened(facts_page(scholar, dict(list(QUESTIONS.items())[:2]))) as page:
        answer, silence = page.locator(".answer b").first, page.get_by_role("link", name="Silence")
        expect(answer).to_have_text("Nairobi")
        silence.click()
        expect(answer).not_to_have_text("Nairobi")
        expect(page.locator(".checks tr", has_text="Jordan").locator("td").last).to_have_text("Amman")
        page.get_by_role("link", name="Teach").click()
        expect(answer).to_have_text("Mombasa")
        page.get_by_role("link", name="Undo").click()
        expect(answer).to_have_text("Nairobi")
        page.get_by_role("link", name="highest mountain").first.click()
        expect(answer).to_contain_text("I don't know")
        page.get_by_role("link", name="Teach").click()
        expect(answer).to_have_text("Mount Kenya")
