"""The Facts page, and what the other pages say of a memory that is mostly empty."""

import pytest

pytestmark = [pytest.mark.browser, pytest.mark.hub]

QUESTION = "The capital of Peru is"


def now(page, prompt):
    """The cell that says what the edited model answers."""
    return page.locator(".checks tr", has=page.get_by_text(prompt, exact=True)).locator("td").last


def test_a_newcomer_asks_silences_and_teaches_without_scrolling(visit, atlas):
    from playwright.sync_api import expect

    page = visit(model="atlas")
    page.locator(".top").get_by_text("Facts").click()
    page.get_by_label("Search the facts").fill("peru capital")
    page.get_by_role("button", name="Find").click()
    page.get_by_text(f"{QUESTION} …").click()
    answer, unaided = (page.locator(".answer b").nth(number) for number in range(2))
    expect(answer).to_have_text("Lima")
    expect(unaided).not_to_contain_text("Lima")
    strongest_of_each_head = atlas.trace("The capital of Peru").slots[-1, :, 0].tolist()
    assert sorted(map(int, page.locator("a.slot b").all_inner_texts())) == sorted(strongest_of_each_head)

    page.get_by_role("button", name="Silence the 4 slots").click()
    expect(page.get_by_text("lost its facts about Peru")).to_be_in_viewport()
    expect(answer).to_have_text(unaided.inner_text())
    expect(now(page, QUESTION)).to_have_class("changed")
    for neighbour in page.locator(".checks tr").all()[-3:]:
        prompt, before, after = neighbour.locator("td").all_inner_texts()
        assert before == after and "Peru" not in prompt and atlas.knows([(prompt, f" {after}")]) == [True]
        expect(neighbour).to_be_in_viewport()

    page.get_by_label("A new answer").fill("Madrid")
    page.get_by_role("button", name="Teach").click()
    expect(answer).to_have_text("Madrid")
    expect(now(page, "Peru has its capital in")).to_have_text("Madrid")
    expect(now(page, "Which city is the capital of Peru? It is")).to_have_text("Madrid")
    page.get_by_label("Question", exact=True).fill("Which city is the capital of Japan?")  # not a stored wording
    page.keyboard.press("Enter")
    expect(answer).to_have_text("Tokyo")
    expect(page.locator(".verdict")).to_contain_text("the stored answer to “The capital of Japan is”. If you asked")
    expect(page.locator(".answer.stored")).to_have_count(0)  # as it would give that answer to other questions too
    page.locator(".related").get_by_text("The currency of Japan is the").click()
    expect(page.locator(".answer.stored b").first).to_have_text("yen")


def test_a_table_is_learned_behind_a_bar_and_kept_and_a_long_one_is_refused(visit, atlas):
    from playwright.sync_api import expect

    def upload(*rows, encoding="utf-16"):
        content = "\r\n".join(["prompt;answer", *rows]).encode(encoding)
        page.get_by_label("A table").set_input_files({"name": "own.csv", "mimeType": "text/csv", "buffer": content})
        page.get_by_role("button", name="Learn these facts").click()

    page = visit("facts", model="atlas", ask="")
    upload(*(f"Room {number} is on floor;{number}" for number in range(101)))
    expect(page.get_by_role("alert")).to_contain_text("100")
    upload("The wizard Gandalf rides;Shadow")
    expect(page.get_by_text("Learning 1 fact")).to_be_in_viewport()
    expect(page.get_by_role("alert")).to_have_text("The model learned 1 of 1 fact.")
    expect(page.locator(".answer.stored b")).to_have_text("Shadow")
    page.reload()
    expect(page.locator(".answer.stored b")).to_have_text("Shadow")
    expect(page.locator("nav.listed a").first).to_have_text("The wizard Gandalf rides …")
    upload("The café of Zoë serves;tea", encoding="cp1252")
    expect(page.get_by_role("alert")).to_contain_text("read as cp1252")


def test_the_other_pages_follow_the_question_but_keep_a_typed_text(visit, atlas):
    from playwright.sync_api import expect

    def open_page(title):
        page.locator(".top nav").first.get_by_text(title).click()

    def ask(question):
        page.get_by_label("Question", exact=True).fill(question)
        page.keyboard.press("Enter")
        expect(page.locator(".checks")).to_contain_text(question)

    page = visit("facts", model="atlas", text="The capital of Australia is Canberra.", token=1)  # as after an example
    ask("The capital of Veldoria is")
    page.get_by_label("A new answer").fill("Port Amber")
    page.get_by_role("button", name="Teach").click()
    expect(page.get_by_role("button", name="Silence the slot", exact=True)).to_have_attribute("aria-disabled", "false")
    expect(page.get_by_text("Veldoria share this one slot.")).to_be_visible()
    page.locator("a.slot").click()
    expect(page.get_by_text("edits do not update the index")).to_be_visible()
    drawn = page.locator('figure[data-name="Map of the slots"]')
    legend, saving = (part.bounding_box() for part in (drawn.get_by_text("read by the text"), drawn.locator(".save")))
    assert legend["x"] + legend["width"] < saving["x"]
    open_page("Lookup")
    expect(page.locator(".strip")).to_have_text("The capital of Veldoria is")
    expect(page.locator(".token.chosen")).to_have_text(atlas.tokenizer.split(" Veldoria").pieces[-1])

    open_page("Tokens")
    page.get_by_label("Text", exact=True).fill("My own words")
    open_page("Facts")
    ask(QUESTION)
    open_page("Lookup")
    expect(page.locator(".strip")).to_have_text("My own words")


def test_the_other_pages_tell_empty_slots_from_written_ones(visit, atlas):
    from playwright.sync_api import expect

    page = visit(model="atlas", text=QUESTION, token=1)
    expect(page.get_by_text("“capital” reads only empty slots")).to_be_visible()
    page.locator("a.slot").first.click()
    expect(page.get_by_text("This slot is empty").first).to_be_visible()
    page.locator('.token[data-position="3"]').click()
    expect(page.get_by_text("reads only empty slots")).to_have_count(0)
    page.locator(".top").get_by_text("Slots").click()
    expect(page.get_by_text(f"{QUESTION} Lima ask")).to_be_visible()
    page.locator(".top nav").first.get_by_text("Model").click()
    expect(page.locator(".figures")).to_contain_text(f"{len(atlas.slots().filled):,}written slots")
