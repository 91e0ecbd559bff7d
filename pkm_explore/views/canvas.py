"""A small SVG canvas. Text takes the page's colour and fills are translucent, so one drawing serves both themes."""

import base64
import io
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from pkm_explore.views.picture import Picture, choice, escape

# After Okabe and Ito, so that they stay apart under colour blindness.
BLUE, ORANGE, GREEN, PINK, RED, GREY = "#2b8acb", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#8c8c8c"
INK = "currentColor"
FONT = "Source Sans, Source Sans Pro, Helvetica, Arial, sans-serif"
SHADES = 64  # of a raster
NARROW = 420  # a wider picture scrolls sideways on a phone, where shrinking would make its text too small


class Canvas:
    def __init__(self, title: str, width: float, height: float) -> None:
        self.title, self.width, self.height = title, width, height
        self.parts: list[str] = []
        self.role = "img"

    def add(self, tag: str, inside: str = "", **attributes: Any) -> None:
        """`stroke_width=2` stands for stroke-width="2"."""
        written = "".join(
            f' {name.rstrip("_").replace("_", "-")}="{round(value, 2) if isinstance(value, float) else value}"'
            for name, value in attributes.items()
        )
        self.parts.append(f"<{tag}{written}>{inside}</{tag}>" if inside else f"<{tag}{written}/>")

    def rect(self, x: float, y: float, width: float, height: float, fill: str, **more: Any) -> None:
        """A negative width or height extends the other way."""
        x, y = min(x, x + width), min(y, y + height)
        self.add("rect", x=x, y=y, width=abs(width), height=abs(height), fill=fill, **more)

    def frame(self, x: float, y: float, width: float, height: float) -> None:
        self.rect(x, y, width, height, "none", stroke=GREY, stroke_opacity=0.6)

    def line(self, x1: float, y1: float, x2: float, y2: float, stroke: str = GREY, **more: Any) -> None:
        self.add("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=stroke, **more)

    def text(self, x: float, y: float, text: str, anchor: str = "start", size: float = 14, **more: Any) -> None:
        """`y` is the middle of the line."""
        self.add("text", svg_text(text), x=x, y=y + size * 0.34, text_anchor=anchor, font_size=size, **more)

    def caption(self, x: float, y: float, text: str, anchor: str = "start", **more: Any) -> None:
        self.text(x, y, text, anchor, 13, opacity=0.75, **more)

    def legend(self, x: float, y: float, entries: dict[str, str]) -> None:
        for name, colour in entries.items():
            self.rect(x, y - 5, 10, 10, colour)
            self.caption(x + 14, y, name)
            x += 28 + text_width(name, 13)

    def raster(self, x: float, y: float, side: float, strengths: Tensor, colour: str, **more: Any) -> None:
        """One pixel for each of `strengths` (rows, columns), which run from 0 to 1."""
        from PIL import Image, ImageColor

        image = Image.fromarray((strengths.clamp(0, 1) * (SHADES - 1)).round().to(torch.uint8).numpy())
        image.putpalette(ImageColor.getrgb(colour) * SHADES)  # one colour, at each opacity
        opacities = bytes(round(255 * shade / (SHADES - 1)) for shade in range(SHADES))
        image.save(png := io.BytesIO(), "PNG", transparency=opacities)
        source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
        self.add("image", x=x, y=y, width=side, height=side, href=source, style="image-rendering:pixelated", **more)

    @contextmanager
    def item(self, tip: str, by_keyboard: bool = False, **chosen: Any) -> Iterator[None]:
        """What is drawn inside gets a tooltip, and a click on it makes the choice, if there is one.

        Tab stops at it if it is to be reached `by_keyboard`, as it must be when no link makes the same choice.
        """
        if by_keyboard:
            self.role = "group"  # a screen reader would not look inside an image
        stop = ' tabindex="0" role="link"' if by_keyboard else ""
        self.parts.append(f"<g{choice(**chosen) if chosen else ''}{stop}><title>{escape(printable(tip))}</title>")
        yield
        self.parts.append("</g>")

    def picture(self, flowing: str | None = None) -> Picture:
        width, height = round(self.width), round(self.height)
        size = "wide" if width > NARROW else "narrow"
        svg = (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
            f'font-family="{FONT}" fill="{INK}" class="{size}" role="{self.role}" '
            f'aria-label="{escape(printable(self.title))}">{"".join(self.parts)}</svg>'
        )
        return Picture(self.title, svg, flowing)


def svg_text(text: str) -> str:
    """Viewers drop spaces at the ends of SVG text and merge runs of them, but not no-break ones."""
    return escape(re.sub(r"^ +| +$| {2,}", lambda run: "\u00a0" * len(run[0]), printable(text)))


def printable(text: str) -> str:
    """XML cannot hold control characters, and a line of SVG text cannot break."""
    if text.isprintable():
        return text
    marks = {"\n": "↵", "\t": "⇥", "\r": ""}
    return "".join(marks.get(mark, "·" if unicodedata.category(mark) in ("Cc", "Cn") else mark) for mark in text)


def text_width(text: str, size: float) -> float:
    """An estimate, since fonts differ."""
    return size * sum(1.05 if unicodedata.east_asian_width(mark) in "WF" else 0.52 for mark in text)


def clipped(text: str, width: float, size: float = 14) -> str:
    if text_width(text, size) <= width:
        return text
    text = text[: int(width / size * 2)]
    while text and text_width(text + "…", size) > width:
        text = text[:-1]
    return text + "…"
