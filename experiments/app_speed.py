"""How fast does the app answer one visitor and a class of a hundred, and in how much memory?

The browser and the class share the machine with the server. Each model is one run.
"""

import asyncio
import os
import shutil
import sys
import time
from typing import Any

from playwright.async_api import async_playwright

import pkm_explore as pkm
from experiments.beds.app_class import lesson
from experiments.beds.app_clicks import CLOCK, Clicker
from experiments.beds.app_server import started_app
from experiments.harness import Figures, Harness

SECONDS_BETWEEN_CLICKS, UPLOADED_ROWS = 10, 24
PATIENCE_SECONDS = 600


async def visit(harness: Harness, name: str, visitors: int, clicks: int) -> Figures:
    model, megabytes = pkm.load(name), dict[str, Any]()
    async with async_playwright() as playwright:
        path = os.environ.get("CHROMIUM") or shutil.which("chromium")
        browser = await playwright.chromium.launch(executable_path=path)
        page, began = await browser.new_page(viewport={"width": 1280, "height": 720}), time.perf_counter()
        page.set_default_timeout(1000 * PATIENCE_SECONDS)
        await page.add_init_script(CLOCK)
        async with started_app(name) as server:
            await page.goto(server.address)
            await page.wait_for_selector(".st-key-panel svg")
            first_picture = time.perf_counter() - began
            clicker = Clicker(page, model, tries=harness.size(2, 1))
            await clicker.settle()
            megabytes["the first picture"] = server.peak_megabytes()
            await clicker.browse()
            megabytes["every click"] = server.peak_megabytes()
            await clicker.teach()
            megabytes["Teach"] = server.peak_megabytes()
            if model.facts:
                print(await clicker.upload(harness.size(UPLOADED_ROWS, 2)), file=sys.stderr)
                megabytes["the table of facts"] = server.peak_megabytes()
            await browser.close()
            together = await lesson(server, model, visitors, clicks, harness.size(SECONDS_BETWEEN_CLICKS, 0.5))
            megabytes["the class"] = server.peak_megabytes()
    return {"first_picture": first_picture, "seconds": clicker.slowest, "megabytes": megabytes, "class": together}


def measure(harness: Harness, model: str, visitors: int, clicks: int, seed: int) -> Figures:
    return asyncio.run(visit(harness, model, visitors, clicks))


def run(harness: Harness, models: str = "scholar,tiny,distilgpt2,atlas", visitors: int = 100) -> None:
    """A larger model's class makes fewer clicks, since those may queue for longer than they were planned to take."""
    names = models.split(",")
    variants = [
        {"model": name, "visitors": harness.size(visitors, 3), "clicks": 1 if name in ("distilgpt2", "atlas") else 3}
        for name in harness.size(names, names[:1])
    ]
    harness.once(measure, variants, "timing")
