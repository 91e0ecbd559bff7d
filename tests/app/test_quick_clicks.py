"""A click acts on what the visitor sees and means, even when the server has not yet answered the one before."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

TEXT = "The king of England crossed the river in 1066."


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_a_token_clicked_just_after_a_change_of_model_or_text(visit, lagging, small):
    page = visit(text=TEXT)
    with lagging(page):
        page.get_by_role("link", name="small", exact=True).click()
        page.locator(".st-key-strip .token", has_text="river").click()
    pieces = small.tokenizer.split(TEXT).pieces
    end_of_river = next(place for place in range(len(pieces)) if "".join(pieces[: place + 1]).endswith("river"))
    expect(page.locator(".top .current")).to_have_text(["Tokens", "small"])
    expect(page.locator(".st-key-strip .chosen")).to_have_attribute("data-position", str(end_of_river))

    with lagging(page):
        page.get_by_label("Text", exact=True).fill("Hi")
        page.locator(".st-key-strip .token").last.click()
        page.locator(".st-key-panel .slot").first.click()
    expect(page.locator(".st-key-strip .strip")).to_have_text("Hi")
    assert "token=" not in page.url and "slot=" not in page.url


def test_choosing_typing_applying_and_undoing_on_edit(visit, lagging):
    page = visit("edit", text=TEXT, token=1, slots="")
    rows, edits = page.locator(".st-key-picker .slot"), page.locator(".st-key-edits p")
    expect(rows).to_have_count(7)
    slots = rows.locator("> b").all_text_contents()
    with lagging(page):
        for row in (0, 1, 2, 3, 4, 1):
            rows.nth(row).click()
        page.get_by_text("× 10").click()
        page.get_by_role("button", name="Apply").dblclick()
    chosen = sorted(int(slots[row]) for row in (0, 2, 3, 4))
    expect(edits).to_have_text([f"1. Multiplied slots {', '.join(map(str, chosen))} by 10"])

    with lagging(page):
        page.get_by_role("link", name="Silence", exact=True).click()
        for typed in ("#1635", "7"):
            page.get_by_label("Slots", exact=True).fill(typed)
            press(page, "Apply")
    expect(edits).to_contain_text(["1. Multiplied", "2. Silenced slot 1635", "3. Silenced slot 7"])
    with lagging(page):
        page.get_by_role("button", name="Undo").dblclick()
    expect(edits).to_have_count(1)


def test_a_double_click_teaches_once_and_a_file_replaces_edits_only_when_told(visit, tiny):
    page = visit("edit", tab="teach", prompt="The ticket costs", answer=" $3", keep="", check="")
    edits = page.locator(".st-key-edits p")
    page.get_by_role("button", name="Teach").dblclick()
    expect(page.get_by_text("now goes on “$3”")).to_be_visible()
    expect(edits).to_have_count(1)
    with page.expect_download() as saved:
        press(page, "Save")
    assert tiny.load_edits(saved.value.path()).generate("The ticket costs", 2, temperature=0) == " $3"  # with its space
    file = {"name": "edits", "mimeType": "text/plain", "buffer": tiny.silence([5]).edits_as_bytes()}
    page.get_by_label("Load saved edits").set_input_files(file)
    page.get_by_text("Silence or boost slots").click()
    expect(page.get_by_role("button", name="Apply")).to_be_visible()
    expect(edits).to_contain_text(["ticket costs"])
    press(page, "Replace my 1 edit with this file")
    expect(edits).to_have_text(["1. Silenced slot 5"])


@pytest.mark.parametrize(
    ("path", "link", "clicks", "reached"),
    [
        ("lookup", {}, 9, "8. Weighted sum."),
        ("", {"text": "a b " * 300}, 4, "Tokens 512 to"),
        ("slots", {"tab": "table", "sort": "slot", "order": "up"}, 3, "54"),
    ],
)
def test_next_stays_under_the_pointer_and_counts_every_click(visit, lagging, path, link, clicks, reached):
    page = visit(path, **link)
    onward = page.get_by_text("Next ›")
    place = onward.bounding_box()
    with lagging(page):
        for _ in range(clicks):
            page.mouse.click(place["x"] + 9, place["y"] + 9)
    expect(page.locator(".step b, .st-key-strip .links span, .ranking td").first).to_contain_text(reached)
    assert onward.bounding_box() == place


def test_a_second_click_on_another_page(visit, lagging):
    page = visit(text=TEXT)
    with lagging(page):
        page.get_by_role("link", name="Slots", exact=True).click()
        page.get_by_role("link", name="Lookup", exact=True).click()
        page.locator(".st-key-strip .token").nth(1).click()
    expect(page.get_by_text("“king”, head")).to_be_visible()
    assert "/lookup?" in page.url


def test_a_refused_apply_leaves_the_box_as_it_was(visit):
    page = visit("edit", text=TEXT)
    page.get_by_label("Slots", exact=True).fill("12, 3x, 40")
    press(page, "Apply")
    expect(page.get_by_role("alert")).to_contain_text("no slot “3x”")
    expect(page.get_by_label("Slots", exact=True)).to_have_value("12, 3x, 40")


def test_clicks_made_while_the_network_is_cut_are_caught_up(visit):
    page = visit("edit", text=TEXT, token=1, slots=5)
    expect(page.get_by_text("What comes after “king”?")).to_be_visible()
    page.evaluate("""() => {
        const send = WebSocket.prototype.send;
        WebSocket.prototype.send = function () { WebSocket.prototype.send = send; this.close(); };
    }""")
    page.context.set_offline(True)
    page.locator(".st-key-strip .token").nth(2).click()
    page.wait_for_selector("[data-test-connection-state]:not([data-test-connection-state=CONNECTED])")
    page.locator(".st-key-strip .token").nth(3).click()
    press(page, "Apply")
    page.context.set_offline(False)
    expect(page.get_by_text("What comes after “England”?")).to_be_visible()
    expect(page.locator(".st-key-edits p")).to_have_text(["1. Silenced slot 5"])
