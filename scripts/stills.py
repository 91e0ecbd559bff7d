"""The outputs that a solved lesson is stored with. GitHub runs no scripts and drops styles, so figures become PNGs."""

import base64
import io
import math
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from bs4 import BeautifulSoup
from nbformat import NotebookNode, from_dict
from PIL import Image, ImageChops
from playwright.sync_api import Page, sync_playwright
from plotly.offline import get_plotlyjs

from scripts.executing import PLOTLY, for_readers

PAGE = """<body style="margin:0;font:15px/1.4 sans-serif;color:#262730">
<style>.save { display: none !important }</style><div id="still" style="width:900px;padding:4px"></div>"""
DRAW = """async ({ data, layout }) => {
    await Plotly.newPlot(still.appendChild(document.createElement("div")), data, layout, { staticPlot: true });
}"""
NUMBER = re.compile(r"\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?")


def with_stills(executed: NotebookNode) -> NotebookNode:
    notebook = for_readers(executed)
    with blank_page() as page:
        for cell in notebook.cells:
            for output in cell.get("outputs", []):
                if _is_figure(output):
                    output.data = from_dict({"image/png": _photograph(page, output.data), "text/plain": _words(output)})
    return notebook


def differences(stored: NotebookNode, executed: NotebookNode) -> list[str]:
    """Where the stored outputs no longer say what a new run says.

    Pixels depend on a machine's fonts, and last digits on its processor. So figures are compared by their titles and
    labels, and numbers loosely. A cell tagged `varies`, such as a training run, must only have an output.
    """
    found = []
    for old, new in zip(stored.cells, for_readers(executed).cells, strict=True):
        was, now = ("".join(map(_words, cell.get("outputs", []))).replace("<br>", " ") for cell in (old, new))
        varies = "varies" in old.metadata.get("tags", [])
        if not (bool(was) == bool(now) if varies else _agree(was, now)):
            found.append(f"{old.id} showed {was!r}, and now shows {now!r}")
    return found


def _agree(was: str, now: str) -> bool:
    if NUMBER.sub("#", was).split() != NUMBER.sub("#", now).split():
        return False
    for old, new in zip(NUMBER.findall(was), NUMBER.findall(now), strict=True):
        last_digit = 10 ** -len(old.partition(".")[2]) if "e" not in old else 0
        numbers = (float(number.replace(",", "")) for number in (old, new))
        if not math.isclose(*numbers, rel_tol=0.01, abs_tol=max(1.5 * last_digit, 1e-3)):
            return False
    return True


def _is_figure(output: NotebookNode) -> bool:
    data = output.get("data", {})
    return PLOTLY in data or "<style" in data.get("text/html", "")


def _words(output: NotebookNode) -> str:
    """All the text of an output. For a figure, this is what describes its PNG."""
    if output.output_type == "stream":
        return output.text
    if figure := output.data.get(PLOTLY):
        layout = figure["layout"]
        titles = [layout.get("title", {}), *layout.get("annotations", [])]
        parts = [*(title.get("text") for title in titles), *(trace.get("name") for trace in figure["data"])]
        return "Figure: " + "; ".join(dict.fromkeys(filter(None, parts)))
    if _is_figure(output):
        return "Figure: " + " ".join(BeautifulSoup(output.data["text/html"], "html.parser").get_text(" ").split()[:80])
    return output.data.get("text/markdown") or output.data.get("text/html") or output.data["text/plain"]


@contextmanager
def blank_page() -> Iterator[Page]:
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        raise SystemExit("The pictures of a solved lesson need Chromium: install it, or set CHROMIUM to Chrome's path")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as chromium:
        page = chromium.new_page(viewport={"width": 1000, "height": 1200})
        page.set_default_timeout(120_000)
        page.set_content(PAGE)
        page.add_script_tag(content=get_plotlyjs())
        yield page


def _photograph(page: Page, data: dict) -> str:
    page.evaluate("(html) => { still.innerHTML = html }", data.get("text/html", ""))
    if PLOTLY in data:
        page.evaluate(DRAW, data[PLOTLY])
    picture = Image.open(io.BytesIO(page.locator("#still").screenshot())).convert("RGB")
    _, _, right, bottom = ImageChops.invert(picture).getbbox()
    picture = picture.crop((0, 0, min(right + 4, picture.width), min(bottom + 4, picture.height)))
    png = io.BytesIO()
    picture.quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=1).save(png, "png", optimize=True)
    return base64.b64encode(png.getvalue()).decode()
