"""Long texts and edits stay in the visitor's browser."""

import socket

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

LONG = "Ça va? It rained all day 🐙. " * 100


def silence(page, slot):
    page.get_by_label("Slots", exact=True).fill(str(slot))
    page.get_by_role("button", name="Apply").click()


def test_text_and_edits_outlast_a_reload_and_the_server_and_reach_a_second_tab(visit, launch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        command = ("-m", "pkm_explore", "--no-browser", "--model", "tiny", "--port", free.getsockname()[1])
    with launch(*command) as address:
        page = visit("edit", at=address)
        edits = page.locator(".st-key-edits p")
        page.get_by_label("Text", exact=True).fill(LONG)
        silence(page, 1)
        expect(edits).to_have_text(["1. Silenced slot 1"])
        page.reload()
        expect(edits).to_have_text(["1. Silenced slot 1"])
        expect(page.get_by_label("Text", exact=True)).to_have_value(LONG)

        tab = page.context.new_page()
        tab.goto(page.url)
        silence(tab, 2)
        expect(edits).to_have_text(["1. Silenced slot 1", "2. Silenced slot 2"])
        tab.close()
        link = page.url
        page.goto("about:blank")
    with launch(*command):
        page.goto(link)
        silence(page, 3)
        expect(edits).to_have_text([f"{slot}. Silenced slot {slot}" for slot in (1, 2, 3)])
        expect(page.get_by_label("Text", exact=True)).to_have_value(LONG)
        page.goto("about:blank")
