"""What is on screen is true of the present view, and can be reached by keyboard and read on a phone."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

TEXT = "The king of England crossed the river in 1066."


def test_the_tour_states_a_finding_only_on_its_own_view(visit):
    page = visit()
    finding, strip = page.get_by_text("Those two get 92%"), page.locator(".st-key-strip .strip")
    expect(finding).to_be_visible()
    place = strip.bounding_box()
    strip.locator(".token").first.click()
    expect(finding).to_have_count(0)
    assert strip.bounding_box() == place
    page.get_by_text("Back to:").click()
    expect(finding).to_be_visible()


def test_a_new_text_or_token_drops_what_belonged_to_the_old(visit):
    page = visit(text=TEXT, token=9, slot=5, tab="compare", other=TEXT, other_token=0)
    page.locator(".st-key-strip .token").nth(3).click()
    expect(page.get_by_text("“England” on the left and “England” on the right")).to_be_visible()
    page.get_by_label("Text", exact=True).fill("A river")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_text("share of its reads in common with “river”")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_the_list_by_effect_and_the_head_that_found_its_first_slot(visit, tiny):
    page = visit(text=TEXT, token=1, head=3)
    page.get_by_role("link", name="effect", exact=True).click()
    expect(page.get_by_text(f"What “{tiny.predict('The king')[0][0].strip()}” owes to each slot")).to_be_visible()
    first = page.locator(".st-key-panel .slot > b").first.text_content()
    page.get_by_text("How were these found?").click()
    page.get_by_text("6. Winners").click()
    expect(page.get_by_text(f"this head found {first}")).to_be_visible()


def test_search_takes_words_numbers_and_slots_as_they_are_meant(visit):
    page = visit("slots", tab="search")

    def search(word):
        page.get_by_label("A word").fill(word)
        page.keyboard.press("Enter")

    search("#99999")
    expect(page.get_by_role("alert")).to_contain_text("no slot “99999”")
    for typed, word in [("river?", "river"), ("1234", "1234"), ("?", "?")]:
        search(typed)
        expect(page.get_by_text(f"Read by “{word}”")).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)
    search("#1635")
    expect(page.locator("h3")).to_contain_text("Slot 1635:")
    page.get_by_role("link", name="Table", exact=True).click()
    expect(page.locator(".ranking td").nth(2)).not_to_contain_text("e+")


def test_a_context_is_copied_exactly_and_opens_on_its_token(visit, tiny):
    page, contexts = visit("slots", slot=1635, tab="search"), tiny.slot(1635).strongest
    rows = page.locator(".context")
    page.context.grant_permissions(["clipboard-read"])
    for place, context in enumerate(contexts[:4]):
        rows.nth(place).evaluate("row => getSelection().selectAllChildren(row)")
        page.keyboard.press("Control+C")
        assert page.evaluate("navigator.clipboard.readText()") == context.before + context.token + context.after
    rows.first.get_by_text("open", exact=True).click()
    expect(page.get_by_text("weight on slot 1635")).to_be_visible()
    chosen = page.locator(".st-key-strip .chosen")
    expect(chosen).to_have_text(contexts[0].token)
    assert float(chosen.get_attribute("title")[-5:-1]) > 0.3


def test_by_keyboard(visit):
    page = visit(text=TEXT, token=1)
    page.get_by_label("Text", exact=True).focus()
    for key in ("Tab", "Tab", "Enter", "Tab"):
        page.keyboard.press(key)
    expect(page.locator("input[type=file]")).to_be_focused()
    for key in ("Escape", "Tab"):
        page.keyboard.press(key)
    strip = page.locator(".st-key-strip .strip")
    expect(strip).to_be_focused()
    expect(strip).to_have_css("outline-style", "solid")
    slot = page.locator(".st-key-panel .slot").first
    slot.press("Enter")
    expect(page.get_by_text("weight on slot")).to_be_visible()
    expect(slot).to_be_focused()
    page.get_by_text("How were these found?").press("Enter")
    page.get_by_text("Next ›").press("Enter")
    expect(page.get_by_text("2. Halves.")).to_be_visible()
    expect(page.get_by_text("Next ›")).to_be_focused()


def test_on_a_phone_labels_are_whole_and_numbers_keep_their_size(visit):
    page = visit(width=390, text=TEXT, token=1)
    expect(page.locator(".st-key-heads .label").first).to_be_visible()
    assert page.locator(".label, .label > span").evaluate_all(
        "all => all.every(label => label.clientWidth > 150 && label.scrollWidth <= label.clientWidth)"
    )
    page.get_by_text("How were these found?").click()
    page.get_by_text("5. Pairs").click()
    assert page.locator("figure text", has_text="its score").bounding_box()["height"] >= 12
    assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth")


def test_the_tour_goes_on_after_an_edit_and_a_reload(visit):
    page = visit("edit", model="tiny", slots=1635)
    page.get_by_role("button", name="Apply").click()
    expect(page.locator(".st-key-edits p")).to_have_text(["1. Silenced slot 1635"])
    page.goto(page.url.partition("/edit")[0] + "/?model=tiny&example=1")
    page.get_by_text("Next: Which slot knows").click()
    expect(page.get_by_text("Orange marks the tokens")).to_be_visible()
    expect(page.get_by_text("shows the model without your 1 edit")).to_be_visible()
    expect(page.locator(".st-key-panel")).not_to_contain_text("(edited)")
    page.get_by_text("Show the edited model").click()
    expect(page.locator(".st-key-panel")).to_contain_text("(edited)")
    expect(page.get_by_text("Orange marks the tokens")).to_have_count(0)


def test_slots_keeps_the_token_for_another_model_and_searches_twice_and_zooms_by_keyboard(visit, small):
    page = visit("slots", model="tiny", text=TEXT, token=3, rank="effect", tab="search", word="#1635")
    page.locator(".st-key-slot-figures .slot").first.click()
    expect(page.locator("h3")).not_to_contain_text("Slot 1635:")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("h3")).to_contain_text("Slot 1635:")
    page.get_by_role("link", name="Map", exact=True).click()
    page.get_by_role("link", name="Zoom in on").first.press("Enter")
    expect(page.get_by_text("Zoom out")).to_be_visible()
    page.get_by_role("link", name="small", exact=True).click()
    page.get_by_role("link", name="Tokens", exact=True).click()
    assert "rank=" not in page.url  # not every model has every order
    expect(page.locator(".st-key-strip .chosen")).to_have_text(small.tokenizer.split("The king of England").pieces[-1])

    page.get_by_role("link", name="Show the memory in layer 2").click()
    strongest = small.trace("The king of England", 2).strongest(-1, 5)
    expect(page.locator(".st-key-panel .slot > b")).to_have_text([str(slot) for slot, _ in strongest])


def test_no_token_is_drawn_as_two_boxes(visit):
    tokens = visit(model="tiny", width=500, text=f"{TEXT}\n\n" * 2 + f"{TEXT} " * 6).locator(".st-key-strip .token")
    expect(tokens.first).to_be_visible()
    assert set(
        tokens.evaluate_all("all => all.map(token => new Set([...token.getClientRects()].map(box => box.top)).size)")
    ) == {1}
