"""The token strip: a text exactly as typed, each token coloured and clickable."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from pkm_explore.analysis.labels.label import shown
from pkm_explore.views.canvas import BLUE, INK, ORANGE, Canvas, printable, text_width
from pkm_explore.views.picture import Picture, choice, escape

SVG_WIDTH, SVG_LINE = 900, 30
LONGEST_UNBROKEN = 24  # characters, which fit a phone


def token_strip(
    tokens: list[str],
    values: Sequence[float],
    legend: str,
    *,
    chosen: int | None = None,
    start: int = 0,
    total: int | None = None,
    most: float = 1.0,
    colour: str = BLUE,
    name: str | None = "token",
    offset: int = 0,
    savable: bool = True,
) -> Picture:
    """Colour is full at ±`most`, and orange below zero.

    `tokens` may be a part, from `start`, of a text of `total`, with `offset` characters before it.
    A click chooses a position under `name`, if given. Unless it is `savable`, the picture has no SVG.
    """
    values = [0 if math.isnan(value) else value for value in values]
    fills = [_fill(value / most, colour) for value in values]
    signed = min(values, default=0) < 0
    spans = []
    for place, kinds, attributes, ending in _layout(tuple(tokens), start, offset, name):
        if start + place == chosen:
            kinds = kinds.replace("token", "token chosen")
        spans.append("<wbr>" if "unbroken" in kinds else "")
        spans.append(
            f'<span class="{kinds}" style="background:{fills[place]}" {attributes} ({values[place]:.2f})"{ending}'
        )
    if "" in tokens:
        legend += "; a dot is one more token of the same character"
    ends = (f"−{most:g}" if signed else "0", f"+{most:g}" if signed else f"{most:g}")
    ramp = [_fill(step / 4, colour) for step in range(-4 if signed else 0, 5)]
    keys = f'tabindex="0" data-name="{name}" data-total="{total or len(tokens)}"'
    flowing = (
        f'<div class="strip" dir="auto" role="group" aria-label="Tokens" {keys if name else ""}>{"".join(spans)}</div>'
        f'<p class="legend">{ends[0]}<span style="background:linear-gradient(90deg,{",".join(ramp)})"></span>'
        f"{ends[1]} &ensp;{escape(legend)}</p>"
    )
    if not savable:
        return Picture("Tokens", "", flowing)
    canvas = _drawn(tokens, fills, None if chosen is None else chosen - start)
    canvas.caption(2, canvas.height - 10, ends[0])
    for step, fill in enumerate(ramp):
        _shade(canvas, 26 + 10 * step, canvas.height - 16, 10, 12, fill)
    canvas.caption(32 + 10 * len(ramp), canvas.height - 10, f"{ends[1]}   {legend}")
    return canvas.picture(flowing)


class _TokenMarkup(NamedTuple):
    """What a token's element has under any colouring."""

    place: int
    kinds: str
    attributes: str
    """They break off in the tooltip, where the value goes."""
    ending: str


@lru_cache(maxsize=16)  # one text is drawn again at every click
def _layout(tokens: tuple[str, ...], start: int, offset: int, name: str | None) -> list[_TokenMarkup]:
    offsets = list(accumulate(map(len, tokens), initial=offset))
    layout = []
    for place in _drawing_order(tokens):
        token, position = tokens[place], start + place
        # Line ends stay outside the box, which they would cut in two.
        line, line_end, rest = token.partition("\n")
        text = escape(line) + '<i class="break"></i>' * token.count("\n")
        tip = f"token {position}: {shown(token) if token else 'more bytes of a character'}"
        attributes = f'data-position="{position}" data-at="{max(offsets[place + 1] - 1, 0)}" title="{escape(tip)}'
        ending = f"{choice(**{name: position}) if name else ''}>{text}</span>{escape(line_end + rest)}"
        layout.append(_TokenMarkup(place, _kinds(token, "".join(tokens[place + 1 : place + 2])), attributes, ending))
    return layout


def _kinds(token: str, following: str) -> str:
    """The token's CSS classes."""
    applies = {
        "token": True,
        "continuation": not token,
        "unbroken": token[:1].isspace() and len(token) <= LONGEST_UNBROKEN,  # or its space could stay a line above
        "spaced": token.isascii() and not _joined("a", following[:1] or "a"),
        "thin": all(unicodedata.category(mark) in ("Mn", "Cf") for mark in token or " "),
    }
    return " ".join(kind for kind, holds in applies.items() if holds)


@lru_cache(maxsize=1024)  # most of a strip's values are zero
def _fill(strength: float, colour: str) -> str:
    """#rrggbbaa. The square root lets small values be seen."""
    return (colour if strength >= 0 else ORANGE) + f"{round(24 + 166 * min(abs(strength), 1) ** 0.5):02x}"


def _drawing_order(tokens: Sequence[str]) -> Iterator[int]:
    """Continuations wait until their mark cannot part what a font joins: an accent, a family emoji, Arabic letters."""
    waiting: list[int] = []
    last = " "
    for place, token in enumerate(tokens):
        if not token:
            waiting.append(place)
            continue
        if not _joined(last, token[0]):
            yield from waiting
            waiting = []
        yield place
        last = token[-1]
    yield from waiting


def _joined(left: str, right: str) -> bool:
    names = [unicodedata.name(mark, "") for mark in (left, right)]
    return (
        "\u200d" in (left, right)
        or unicodedata.category(right).startswith("M")
        or "VIRAMA" in names[0]
        or names[1].startswith(("EMOJI MODIFIER", "TAG "))
        or any(all(name.startswith(script) for name in names) for script in ("ARABIC", "REGIONAL INDICATOR"))
    )


def _drawn(tokens: list[str], fills: list[str], chosen: int | None) -> Canvas:
    canvas, x, y = Canvas("Tokens", SVG_WIDTH, 0), 2.0, 2.0
    for place, (token, fill) in enumerate(zip(tokens, fills, strict=True)):
        text = printable(token) or "·"
        width = text_width(text, 16) * 1.16 + 2  # in a typewriter font, whose widths can be foreseen
        if x + width > SVG_WIDTH:
            x, y = 2, y + SVG_LINE
        _shade(canvas, x, y, width - 1, SVG_LINE - 4, fill)
        if place == chosen:
            canvas.rect(x, y, width - 1, SVG_LINE - 4, "none", stroke=INK, stroke_width=2)
        canvas.text(x, y + SVG_LINE / 2 - 2, text, size=16, font_family="monospace")
        x = SVG_WIDTH if "\n" in token else x + width
    canvas.height = y + SVG_LINE + 22
    return canvas


def _shade(canvas: Canvas, x: float, y: float, width: float, height: float, fill: str) -> None:
    canvas.rect(x, y, width, height, fill[:7], fill_opacity=int(fill[7:], 16) / 255)  # slide programs lack #rrggbbaa
