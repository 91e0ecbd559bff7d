"""Record the animation of the Facts page for the README: python scripts/record_facts.py"""

import io

from PIL import Image, ImageDraw
from playwright.sync_api import Locator, Page
from screenshots import IMAGES, served_app, settle

WIDTH, HEIGHT, COLOURS = 1280, 574, 64
RING_COLOUR = "#d55e00"


class Film:
    """Screenshots, each shown for some seconds. The waits for the model are left out."""

    def __init__(self, page: Page) -> None:
        self.page = page
        self.frames: list[Image.Image] = []
        self.seconds: list[float] = []

    def hold(self, seconds: float) -> None:
        self.frames.append(Image.open(io.BytesIO(self.page.screenshot())).convert("RGB"))
        self.seconds.append(seconds)

    def type_in(self, label: str, text: str) -> None:
        box = self.page.get_by_label(label, exact=True)
        for end in range(0, len(text), 3):
            box.fill(text[: end + 3])
            self.hold(0.1)

    def press(self, name: str, result: Locator, seconds: float) -> None:
        """Ring the button, press it, and show the page once `result` is on it."""
        button = self.page.get_by_role("button", name=name).first
        place = button.bounding_box()
        assert place is not None
        self.hold(0.8)
        corners = place["x"] - 6, place["y"] - 6, place["x"] + place["width"] + 6, place["y"] + place["height"] + 6
        ImageDraw.Draw(self.frames[-1]).rounded_rectangle(corners, 10, outline=RING_COLOUR, width=4)
        button.click()
        result.wait_for()
        settle(self.page)
        self.hold(seconds)

    def save(self) -> None:
        # With one palette for all the frames, each needs to store only what has changed.
        everything = Image.new("RGB", (WIDTH, HEIGHT * len(self.frames)))
        for number, frame in enumerate(self.frames):
            everything.paste(frame, (0, HEIGHT * number))
        palette = everything.quantize(COLOURS, Image.Quantize.MAXCOVERAGE)
        first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in self.frames)
        durations = [round(1000 * seconds) for seconds in self.seconds]
        first.save(IMAGES / "facts.gif", save_all=True, append_images=rest, duration=durations, loop=0)


def main() -> None:
    with served_app() as (browser, address):
        page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT})
        page.set_default_timeout(120_000)
        page.goto(f"{address}/facts?ask=")
        film, answer = Film(page), page.locator(".answer.stored")
        page.wait_for_selector("nav.listed")
        settle(page)
        film.hold(1)
        film.type_in("Question", "What is the capital of Australia?")
        film.press("Ask", answer.get_by_text("Canberra", exact=True).first, 3)
        film.press("Silence", page.locator(".verdict", has_text="✗"), 4)
        film.press("Undo", page.locator(".verdict", has_text="✓"), 1)
        film.type_in("A new answer", "Sydney")
        film.press("Teach", answer.get_by_text("Sydney", exact=True), 5)
        film.save()


if __name__ == "__main__":
    main()
