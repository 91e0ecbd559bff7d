import json
import re
import socket
import sys

import pytest
from playwright.sync_api import expect

from pkm_explore.analysis.slot_usage import Usage
from pkm_explore.errors import UserError
from pkm_explore.views.charts import percent
from pkm_explore.views.usage import share_read

pytestmark = pytest.mark.browser

TEXT = "The king of England crossed the river in 1066."
PAGES = {
    "Lookup": "Is it exact?",
    "Slots": "Nearest by value",
    "Edit": "same seed",
    "Model": "dead slots",
    "Tokens": "By head",
}


def go(page, name):
    page.locator(".top nav").first.get_by_text(name).click()
    expect(page.get_by_text(PAGES[name]).first).to_be_visible()
    page.wait_for_selector("[data-test-script-state=notRunning]")  # only then does Streamlit clear the old page away


def test_text_and_token_carry_over_and_back_retraces_the_pages(visit):
    page = visit(text=TEXT, token=3)
    for name in PAGES:
        go(page, name)
    expect(page.locator(".strip .chosen")).to_have_attribute("data-position", "3")
    for name in ("Model", "Edit", "Slots", "Lookup", "Tokens"):
        page.go_back()
        expect(page.locator(".top .current").first).to_have_text(name)
    expect(page.get_by_label("Text", exact=True)).to_have_value(TEXT)


def test_the_text_box_stays_filled_between_the_pages_that_have_it(visit):
    page = visit(text=TEXT)
    for name in ("Edit", "Tokens"):
        go(page, name)
        expect(page.get_by_label("Text", exact=True)).to_have_value(TEXT)


def test_lookup_steps_through_the_real_numbers(visit, tiny):
    page, steps = visit("lookup", text=TEXT, token=3, head=2), tiny.lookup(TEXT, 3, 2)
    expect(page.get_by_text("found the same ones")).to_be_visible()
    expect(page.get_by_text(f"{steps.operations:,}")).to_be_visible()
    page.get_by_text("6. Winners").click()
    for slot in steps.slots.tolist():
        expect(page.locator("figure text").get_by_text(f"slot {slot}", exact=True)).to_be_visible()
    page.get_by_text("Next ›").click()
    expect(page.locator("figure text").get_by_text(f"{steps.weights[0]:.3f}").first).to_be_visible()


def test_every_way_in_to_a_slot(visit, tiny):
    page, index = visit("slots", slot=5718), tiny.slots().index
    title = page.locator("h3")
    expect(title).to_have_text(f"Slot 5718: {tiny.slot(5718).label}")
    expect(page.locator(".context")).to_have_count(len(tiny.slot(5718).strongest + tiny.slot(5718).weaker))
    expect(page.get_by_text(f"Its row: sub-key {5718 // 128}")).to_be_visible()

    drawing, tip = page.locator(".st-key-map svg"), page.locator(".tip")
    scale = drawing.bounding_box()["width"] / float(drawing.get_attribute("width"))
    for x, y, _, _ in json.loads(page.locator(".points").text_content()):  # until one is clear of the regions' names
        drawing.hover(position={"x": x * scale, "y": y * scale}, force=True)
        if tip.count():
            break
    read = tip.text_content()
    page.mouse.down()
    page.mouse.up()
    expect(title).to_have_text(read.replace("slot", "Slot", 1))
    page.locator(".halo").first.click()
    expect(page.get_by_text("Zoom out")).to_be_visible()

    page.get_by_role("link", name="Search", exact=True).click()
    page.get_by_label("A word").fill("king")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Fire on “king” in")).to_be_visible()
    page.locator(".st-key-search .slots").nth(1).locator(".slot").first.click()
    expect(title).to_contain_text(f"Slot {tiny.slots().firing_on(tiny.slots().word_tokens('king'))[0].slot}:")

    page.get_by_role("link", name="Table", exact=True).click()
    page.get_by_role("link", name="reads", exact=True).click()
    expect(page.locator(".ranking td").nth(3)).to_have_text(f"{int(index.reads.max()):,}")


def test_a_behaviour_is_studied_as_the_library_does_it(visit, tiny):
    page, prompts = visit("slots", model="tiny", tab="behaviour"), ["He left the United", "She sailed to the United"]
    for label, text in [("one a line", "\n".join(prompts)), ("The answer", "States"), ("A rival", "States")]:
        page.get_by_label(label).fill(text)
    page.get_by_role("button", name="Study").click()
    expect(page.get_by_text("its rival are the same")).to_be_visible()
    page.get_by_label("A rival").fill("river")
    page.keyboard.press("Enter")
    found = tiny.attribute(prompts, "States", versus="river")
    first, check = page.locator(".st-key-behaviour .slot > b").first, found.check(6)
    expect(first).to_have_text(str(found.slots[0][0]))
    chosen, random, _ = (float(bar.split()[0]) for bar in page.get_by_text(re.compile(r"\d nats$")).all_text_contents())
    assert chosen == pytest.approx(check.before - check.after, abs=0.3) and chosen > 3 * random
    first.click()
    expect(page.locator("h3")).to_contain_text(f"Slot {found.slots[0][0]}:")


def test_a_slot_that_never_fired_says_so(visit, small):
    dead = int(small.slots(2).index.reads.argmin())
    expect(visit("slots", model="small", layer=2, slot=dead).get_by_text("This slot never fired")).to_be_visible()


def test_edits_apply_undo_and_travel_as_a_file_but_reach_no_other_visitor(visit, small):
    text, chart = "The old fox eats", ".st-key-scaled g"
    slots = [slot for slot, _ in small.trace(text).strongest(-1, 3)]
    page, other = (
        visit("edit", model="small", text=text, token=3, slots=slots) for slots in (",".join(map(str, slots)), "")
    )
    page.get_by_text("× −3").click()
    _, probability = small.boost(slots, -3).predict(text)[0]
    expect(page.locator(chart).first.locator("text").nth(1)).to_have_text(percent(probability))
    expect(page.locator(".written b").last).to_have_text(small.boost(slots, -3).generate(text, 8))
    page.get_by_role("button", name="Apply").click()
    expect(page.get_by_text("1. Multiplied slots")).to_be_visible()
    expect(page.get_by_text("Choose some slots to preview")).to_be_visible()
    expect(page.locator(chart).first.locator("text").nth(1)).to_have_text(percent(probability))  # once, and not twice

    page.get_by_text("Teach a fact").click()
    page.get_by_label("Prompt", exact=True).fill(text)
    page.get_by_label("Its new answer").fill("mice")
    page.get_by_label("must keep").fill("The old bear eats")
    page.get_by_role("button", name="Teach").click()
    expect(page.get_by_text("now goes on “mice”")).to_be_visible()
    expect(page.locator("tr", has_text="The old bear eats")).to_contain_text("same")
    with page.expect_download() as saved:
        page.get_by_role("button", name="Save", exact=True).click()
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".st-key-edits p")).to_have_count(1)
    expect(page.get_by_text("1. Multiplied slots")).to_be_visible()

    other.get_by_text("× 10").click()
    expect(other.locator("nav .current", has_text="× 10")).to_be_visible()
    expect(other.get_by_text("None yet")).to_be_visible()
    expect(other.locator(chart).first).to_contain_text("hens")
    chooser = other.get_by_label("Load saved edits")
    chooser.set_input_files({"name": "edits", "mimeType": "text/plain", "buffer": b"not edits"})
    expect(other.get_by_role("alert")).to_contain_text("damaged")
    chooser.set_input_files(saved.value.path())
    expect(other.locator(chart).first).to_contain_text("mice")
    other.get_by_role("button", name="Reset").click()
    expect(other.locator(chart).first).to_contain_text("hens")
    other.get_by_role("button", name="Undo").click()
    expect(other.locator(chart).first).to_contain_text("mice")


def test_the_model_page(visit, tiny):
    page, index = visit("model"), tiny.slots().index
    usage = Usage.of(index.slot_weights)
    expect(page.locator(".figures b")).to_have_text(
        [share_read(usage.usage), f"{usage.dead:,}", f"{usage.kl:.2f}", f"{index.tokens:,}"]
    )
    page.locator(".film a").nth(2).click()
    expect(page.get_by_text(f"Loss: {tiny.snapshots().loss[2]:.2f}")).to_be_visible()
    page.get_by_role("button", name="Play").click()
    page.get_by_role("button", name="Pause").click()
    paused = page.url
    page.wait_for_timeout(1000)  # longer than a frame lasts
    assert page.url == paused
    page.get_by_role("button", name="Play").click()
    expect(page.get_by_text(f"Loss: {tiny.snapshots().loss[-1]:.2f}")).to_be_visible()
    grid = page.locator(".st-key-usage [data-grid]")
    cell = grid.bounding_box()["width"] / 128
    grid.click(position={"x": 5.5 * cell, "y": 2.5 * cell})
    expect(page.locator("h3").first).to_contain_text(f"Slot {2 * 128 + 5}:")


@pytest.mark.hub
def test_every_page_works_with_distilgpt2_and_says_what_it_is(visit, distilgpt2):
    page = visit(text=TEXT)
    page.locator(".top").get_by_text("distilgpt2").click()
    expect(page.get_by_text(distilgpt2.notice)).to_be_visible()
    page.locator(".token").nth(3).click()
    expect(page.get_by_text("most distinctive slots that “England” reads")).to_be_visible()
    page.get_by_role("link", name="weight", exact=True).click()
    expect(page.locator(".st-key-panel .slot > b").first).to_have_text(str(distilgpt2.trace(TEXT).strongest(3)[0][0]))
    expect(page.get_by_text("How were these found?")).to_be_in_viewport(ratio=1)
    for name in PAGES:
        go(page, name)
        expect(page.get_by_text(distilgpt2.notice).first).to_be_visible()


OWN_MODEL = """
import sys, tokenizers, torch, pkm_explore as pkm
memory = pkm.ProductKeyMemory(16, sub_keys=3, heads=1, k=2, key_dim=8)
module = torch.nn.Sequential(torch.nn.Embedding(330, 16), memory, torch.nn.Linear(16, 330))
pkm.serve(pkm.wrap(module, tokenizers.Tokenizer.from_file(sys.argv[1])), browser=False)
"""


def test_offline_from_python_on_a_wrapped_model_without_an_index(visit, launch, small_folder, dead_port, tmp_path):
    offline = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1", "HF_ENDPOINT": f"http://127.0.0.1:{dead_port}"}
    with launch("-c", OWN_MODEL, small_folder / "tokenizer.json", **offline) as address:
        page = visit(at=address, text=TEXT)
        expect(page.get_by_text("Each token reads 2 of 9 slots")).to_be_visible()
        for name in ("Lookup", "Edit", "Slots"):
            go(page, name)
        expect(page.get_by_text("This model has no slot index")).to_be_visible()
        page.get_by_role("link", name="distilgpt2").click()
        expect(page.get_by_role("alert")).to_contain_text("distilbert/distilgpt2 is not on this machine")
        page.get_by_text("Go on with scholar").click()
        expect(page.locator("h3").first).to_contain_text("Slot")
        go(page, "Tokens")
        expect(page.get_by_text("This transformer has 2 memories")).to_be_visible()
        expect(page.get_by_label("Text", exact=True)).to_have_value(TEXT)


def test_it_listens_on_loopback_and_names_a_busy_port(server):
    import pkm_explore as pkm

    assert server.startswith("http://127.0.0.1:")
    port = int(server.rpartition(":")[2])
    with pytest.raises(UserError, match=f"Port {port} is busy"):
        pkm.serve(port=port, browser=False)
    if sys.platform == "linux":  # where all of 127.x.x.x is this machine
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", port))
