"""Take the screenshots of the app for the README and docs/app.md: python scripts/screenshots.py"""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image
from playwright.sync_api import Browser, Page, sync_playwright

import pkm_explore as pkm

IMAGES = Path(__file__).parents[1] / "docs" / "images"
# name: (link, height, a button to press first)
SHOTS = {
    "tokens": ("", 720, None),
    "facts": ("facts", 900, None),
    "lookup": ("lookup?model=tiny&step=5", 640, None),
    "slots": ("slots?model=distilgpt2", 1240, None),
    "edit": ("edit?model=distilgpt2&tab=teach", 980, "Teach"),
    "model": ("model?frame=5", 1040, None),
}


@contextmanager
def served_app() -> Iterator[tuple[Browser, str]]:
    """A browser, and the address of the app."""
    address, path = pkm.serve(browser=False, wait=False), os.environ.get("CHROMIUM") or shutil.which("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path), address


def settle(page: Page) -> None:
    page.wait_for_selector("[data-test-script-state=notRunning]")
    page.mouse.move(0, 0)
    page.wait_for_timeout(1000)


def main() -> None:
    with served_app() as (browser, address):
        for name, (link, height, button) in SHOTS.items():
            page = browser.new_page(viewport={"width": 1280, "height": height})
            page.set_default_timeout(120_000)
            page.goto(f"{address}/{link}")
            if button:
                page.get_by_role("button", name=button).click()
            page.wait_for_selector("figure")
            settle(page)
            picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
            picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(IMAGES / f"app-{name}.png")  # half the bytes
            page.close()


if __name__ == "__main__":
    main()
