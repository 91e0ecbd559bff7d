"""How fast does the app answer in Chromium, alone and with a class of thirty?

The browser shares the machine with the server.
"""

import asyncio
import os
import random
import re
import shutil
import sys
import time
from collections.abc import Awaitable
from statistics import median
from typing import Any
from urllib.parse import urlencode

import psutil
from playwright.async_api import Browser, Page, async_playwright, expect

import pkm_explore as pkm
from experiments.harness import Figures, Harness
from pkm_explore.views.charts import percent

WORDS = ["river", "king", "city", "music", "winter", "island", "army", "school", "light", "north", "water", "church"]
# For each page: what is clicked, in turn, and the part that has to change in answer.
CLICKS = {
    "": (".st-key-strip .token", ".st-key-panel"),
    "lookup": (".st-key-strip .token", ".st-key-lookup"),
    "slots": (".st-key-slot-figures .slot", ".st-key-slot-detail"),
    "edit": (".st-key-strip .token", ".st-key-written"),
    "model": (".st-key-usage nav a", ".st-key-usage"),
}
# From the press of the button until the frame after the part has changed, as the browser sees it.
WATCH = """part => {
    window.answered = new Promise(done => document.addEventListener("pointerdown", press => {
        const observer = new MutationObserver(() => {
            observer.disconnect();
            requestAnimationFrame(() => done((performance.now() - press.timeStamp) / 1000));
        });
        observer.observe(part, {subtree: true, childList: true, characterData: true});
    }, {once: true, capture: true}));
}"""


def made_up_text(model: pkm.Model, seed: int, tokens: int) -> str:
    chance = random.Random(seed)
    words = " ".join(f"The {chance.choice(WORDS)} of the {chance.choice(WORDS)} was old." for _ in range(tokens))
    return "".join(model.core.tokenizer.split(words).pieces[:tokens])


async def idle(page: Page) -> None:
    await page.wait_for_selector("[data-test-script-state=notRunning]")
    await asyncio.sleep(0.2)


async def answer_time(page: Page, part: str, action: Awaitable[Any]) -> float:
    await page.locator(f"{part} .pkm").evaluate(WATCH)
    await action
    seconds = await asyncio.wait_for(page.evaluate("window.answered"), 60)
    await idle(page)
    return seconds


async def one_visitor(page: Page, address: str, model: pkm.Model, tries: int) -> dict[str, float]:
    times: dict[str, list[float]] = {"a new text": []}
    for seed in range(min(tries, 5)):
        await page.get_by_label("Text", exact=True).fill(text := made_up_text(model, seed, 100))
        click = page.get_by_role("button", name="Trace").click()
        times["a new text"].append(await answer_time(page, ".st-key-panel", click))
    for path, (clicked, part) in CLICKS.items():
        await page.goto(f"{address}/{path}?{urlencode({'text': text, 'token': 0})}")
        await page.wait_for_selector(f"{part} .pkm")
        await idle(page)
        places = {"model": [1, 2, 3, 4, 0], "slots": [2, 3, 4, 5, 1]}.get(path, range(10, 100, 10))
        times[f"a click on {path.title() or 'Tokens'}"] = [
            await answer_time(page, part, page.locator(clicked).nth(n).click()) for n in places[:tries]
        ]
    return {name: round(median(seconds), 2) for name, seconds in times.items()}


async def whole_class(browser: Browser, address: str, model: pkm.Model, visitors: int) -> dict[str, float]:
    """Each visitor edits the slots of a text of their own, and must then see what the library gives for just that."""
    plans = []
    for number in range(visitors):
        text = f"Pupil {number} wrote: {made_up_text(model, number, 30)}"
        trace = model.trace(text)
        slots = sorted(slot for slot, _ in trace.strongest(-1, 3))
        link = {"text": text, "token": len(trace.tokens) - 1, "slots": ",".join(map(str, slots)), "factor": -3}
        plans.append((link, model.boost(slots, -3)))
    expected = [[percent(probability) for _, probability in edited.predict(link["text"], 3)] for link, edited in plans]
    pages = [await (await browser.new_context()).new_page() for _ in plans]

    async def pupil(page: Page, link: dict[str, Any], edited: pkm.Model, figures: list[str]) -> None:
        page.set_default_timeout(300_000)
        await page.goto(f"{address}/edit?{urlencode(link)}")
        await page.get_by_role("button", name="Apply").click()
        await expect(page.locator(".st-key-edits p")).to_have_text([f"1. {edited.edits[0]}"])
        await page.get_by_role("link", name="Tokens").click()
        for row, figure in enumerate(figures):
            await expect(
                page.locator(".st-key-panel figure").last.locator("g").nth(row).locator("text").nth(1)
            ).to_have_text(figure)
        await expect(page.locator(".st-key-strip .strip")).to_have_text(link["text"])
        await expect(page.locator(".alert, [data-testid=stException]")).to_have_count(0)

    began = time.perf_counter()
    visits = (pupil(page, *plan, figures) for page, plan, figures in zip(pages, plans, expected, strict=True))
    faults = [fault for fault in await asyncio.gather(*visits, return_exceptions=True) if fault]
    for fault in faults:
        print(fault, file=sys.stderr)
    return {"served": visitors - len(faults), "class_seconds": round(time.perf_counter() - began)}


async def visit(name: str, visitors: int, tries: int) -> Figures:
    model, results = pkm.load(name), {}
    expect.set_options(timeout=300_000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium")
        )
        page, began = await browser.new_page(viewport={"width": 1280, "height": 720}), time.perf_counter()
        command = [sys.executable, "-m", "pkm_explore", "--no-browser", "--model", name]
        server = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
        assert server.stderr is not None
        try:
            announced = (await server.stderr.readuntil(b"stops it")).decode()
            address = re.findall(r"http://[\d.:]+", announced)[-1]
            await page.goto(address)
            await page.wait_for_selector(".st-key-panel svg")
            results["seconds"] = {"first picture": round(time.perf_counter() - began, 1)}
            await idle(page)
            results["seconds"] |= await one_visitor(page, address, model, tries)
            process = psutil.Process(server.pid)
            results["megabytes"] = peak = process.memory_info().rss // 10**6
            if visitors:
                lesson = asyncio.create_task(whole_class(browser, address, model, visitors))
                while not (await asyncio.wait([lesson], timeout=0.05))[0]:
                    peak = max(peak, process.memory_info().rss // 10**6)
                results |= lesson.result() | {"peak_megabytes": peak}
        finally:
            if server.returncode is None:
                server.terminate()
            _, complaints = await server.communicate()
            print(complaints.decode(), end="", file=sys.stderr)  # they explain a page that never came
    return results


def measure(harness: Harness, model: str, visitors: int, seed: int) -> Figures:
    return asyncio.run(visit(model, visitors, tries=harness.size(9, 1)))


def run(harness: Harness, model: str = "tiny", visitors: int = 30) -> None:
    harness.once(measure, [{"model": model, "visitors": harness.size(visitors, 1)}], "timing")
