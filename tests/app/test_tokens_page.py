import csv
import json
import re
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

TEXT = "The king of England crossed the river in 1066."
FOLLOW_LINK = """text => {
    history.pushState({}, "", "?" + new URLSearchParams({text}));
    dispatchEvent(new Event("popstate"));
}"""


def strip(page):
    return page.locator(".st-key-strip .strip")


def expect_token(page, model, text, token):
    """The page shows the slots that the library finds for that token."""
    strongest = [str(slot) for slot, _ in model.trace(text).strongest(token, 5)]
    expect(page.locator(".st-key-panel .slot > b")).to_have_text(strongest)
    expect(strip(page).locator(".chosen")).to_have_attribute("data-position", str(token))


def type_text(page, text):
    page.get_by_label("Text", exact=True).fill(text)
    page.get_by_role("button", name="Trace").click()


def download(page, button):
    with page.expect_download() as saved:
        button.click()
    return saved.value.path()


def test_the_first_screen_fits_a_projector(visit):
    page = visit()
    expect(page.get_by_text("Each token reads 32 of 16,384 slots")).to_be_visible()
    expect(page.get_by_text("How were these found?")).to_be_in_viewport(ratio=1)


def test_type_click_use_the_arrow_keys_and_go_back(visit, tiny):
    page = visit()
    type_text(page, TEXT)
    expect(strip(page)).to_have_text(TEXT)
    for token in (1, 4):
        strip(page).locator(".token").nth(token).click()
        expect_token(page, tiny, TEXT, token)
    for key in ("ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    expect_token(page, tiny, TEXT, 6)
    link = page.url
    page.go_back()
    expect_token(page, tiny, TEXT, 1)
    page.goto(link)
    expect_token(page, tiny, TEXT, 6)


def test_a_chosen_slot_is_previewed_and_lights_up_its_tokens(visit, tiny):
    page, trace = visit(text=TEXT, token=1), tiny.trace(TEXT)
    slot = trace.strongest(1)[0][0]
    page.locator(".st-key-panel .slot").first.click()
    expect(page.locator(".preview mark").first).to_have_text(tiny.slot(slot).strongest[0].token)
    expect(page.get_by_text(f"weight on slot {slot}")).to_be_visible()
    tips = strip(page).locator(".token").evaluate_all("tokens => tokens.map(token => token.title)")
    assert [tip[-5:-1] for tip in tips] == [f"{weight:.2f}" for weight in trace.weight_on(slot)]


def test_awkward_texts_are_shown_as_typed(visit, awkward_texts):
    page = visit()
    expect(strip(page)).to_be_visible()
    for text in awkward_texts:  # by link, since a text box turns CRLF into LF
        page.evaluate(
            FOLLOW_LINK,
            text,
        )
        page.wait_for_function(
            "([host, text]) => host.querySelector('.strip')?.textContent === text",
            arg=[page.locator(".st-key-strip .pkm").element_handle(), text],
        )
    type_text(page, "")
    expect(page.get_by_text("Type something")).to_be_visible()


def test_a_long_text_is_paged_and_a_longer_one_refused(visit, tiny):
    page, text = visit(), "It rained all day, and then all night. " * 200
    type_text(page, text)
    total = len(tiny.trace(text).tokens)
    expect(page.get_by_text(f"Tokens 0 to 255 of {total:,}")).to_be_visible()
    page.get_by_text("Last »").click()
    expect_token(page, tiny, text, total - 1)
    assert len(page.url) < 200
    type_text(page, "word " * 40_001)
    expect(page.get_by_role("alert")).to_contain_text("the limit is 200,000")
    page.reload()
    expect_token(page, tiny, text, total - 1)
    stranger = visit(long=parse_qs(urlsplit(page.url).query)["long"][0])
    expect(stranger.get_by_role("alert")).to_contain_text("longer than the 2,000 characters")


def test_text_that_is_being_typed_survives_a_click_on_another_page(visit):
    page = visit()
    page.get_by_label("Text", exact=True).fill(TEXT)
    page.get_by_role("link", name="Lookup").click()
    expect(page.get_by_text("How a head finds")).to_be_visible()
    expect(strip(page)).to_have_text(TEXT)


def test_upload(visit):
    page = visit()
    page.get_by_text("Upload", exact=True).click()
    chooser = page.locator("input[type=file]")
    chooser.set_input_files(
        {"name": "a.csv", "mimeType": "text/csv", "buffer": "id;text\r\n1;Où est-il?\r\n".encode("utf-16")}
    )
    expect(strip(page)).to_have_text("Où est-il?")
    page.get_by_text("Upload", exact=True).click()
    chooser.set_input_files({"name": "a.pdf", "mimeType": "application/pdf", "buffer": b"%PDF-1.7"})
    expect(page.get_by_role("alert")).to_contain_text(re.compile("pdf", re.IGNORECASE))

    czech = "Příliš žluťoučký kůň úpěl ďábelské ódy, a všichni lidé se tomu dlouho smáli."
    chooser.set_input_files({"name": "b.csv", "mimeType": "text/csv", "buffer": f"a;b\n1;{czech}".encode("cp1250")})
    expect(page.get_by_role("alert")).to_contain_text("the Field box under Upload")
    page.get_by_label("Field").fill("b")
    page.keyboard.press("Enter")
    expect(strip(page)).to_have_text(czech)
    expect(page.get_by_role("alert")).to_contain_text(re.compile("1250.*Encoding box"))
    page.get_by_label("Encoding").fill("cp1251")
    page.keyboard.press("Enter")
    expect(strip(page)).to_have_text(czech.encode("cp1250").decode("cp1251"))

    type_text(page, TEXT)
    page.get_by_text("Upload", exact=True).click()
    page.get_by_label("Field").fill("a")
    strip(page).locator(".token").nth(1).click()
    expect(page.get_by_text("slots that “king” reads")).to_be_visible()


def test_the_tabs(visit, tiny):
    page, trace = visit(text=TEXT, token=1), tiny.trace(TEXT)
    expect(page.locator(".st-key-heads .slot > b")).to_have_text(
        [str(slot) for slot in trace.slots[1].flatten().tolist()]
    )

    page.get_by_text("Where the memory helped").click()
    page.locator(".st-key-help .token").nth(3).click()
    expect_token(page, tiny, TEXT, 3)

    page.get_by_text("Tokens × slots").click()
    cell = page.locator(".st-key-heatmap g:has(rect)").first
    chosen = json.loads(cell.get_attribute("data-choose"))
    cell.click()
    expect(page.get_by_text(f"weight on slot {chosen['slot']}")).to_be_visible()
    expect(page.locator(".st-key-heatmap .outline")).to_have_count(2)
    expect(page.locator(".floating").get_by_text(f"Slot {chosen['slot']}:")).to_be_in_viewport()

    page.get_by_text("Each slot's effect").click()
    expect(page.locator(".st-key-effects g text").first).to_contain_text(f"{trace.strongest(chosen['token'])[0][0]}:")
    expect(page.get_by_text("control: a random slot")).to_be_visible()

    page.get_by_text("Two texts").click()
    page.get_by_label("A second text").fill(TEXT)
    page.keyboard.press("Enter")
    expect(page.get_by_text("share 100% of their weight")).to_be_visible()

    page.get_by_text("Download", exact=True).click()
    assert json.loads(download(page, page.get_by_text("Download JSON")).read_bytes())["slots"] == trace.slots.tolist()
    with download(page, page.get_by_text("Download CSV")).open(encoding="utf-8") as file:
        assert file.read(1) == "\ufeff"  # which tells Excel the encoding
        assert len(list(csv.DictReader(file))) == trace.slots.numel()
    for figure in (page.locator(".st-key-strip figure"), page.locator(".st-key-panel figure").last):
        figure.hover()
        assert ElementTree.parse(download(page, figure.locator(".save"))).getroot().tag.endswith("svg")


def test_a_bad_link_gets_messages_on_a_working_page(visit, tiny, small_folder):
    elsewhere = str(small_folder / ".." / "small")  # a real model, by a path that was not given at launch
    page = visit(model=elsewhere, text=TEXT, token=999, slot="<b>", layer=9, tab="x")
    for cause in ("has no model", "no token “999”", "no slot “<b>”", "no layer “9”", "no tab “x”"):
        expect(page.get_by_role("alert").filter(has_text=cause)).to_be_visible()
    strip(page).locator(".token").nth(2).click()
    expect_token(page, tiny, TEXT, 2)
    expect(page.get_by_role("alert")).to_have_count(0)
