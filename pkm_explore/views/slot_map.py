"""The map of the slots."""

import json
from dataclasses import replace

import torch
from torch import Tensor

from pkm_explore.analysis.slot_index.index import NO_REGION
from pkm_explore.analysis.slot_index.slots import Slots
from pkm_explore.errors import UserError
from pkm_explore.views.canvas import BLUE, GREEN, GREY, INK, ORANGE, PINK, Canvas, clipped, text_width
from pkm_explore.views.picture import Picture

WIDTH, HEIGHT = 560, 470
MOST_DRAWN = 6_000  # of the slots in view, the most read: this keeps the map quick at any size of memory
COLOURS = (BLUE, GREEN, PINK, GREY)


def slot_map(
    slots: Slots, marked: list[int] | None = None, chosen: int | None = None, region: int | None = None
) -> Picture:
    """`marked` slots are drawn on top, and `chosen` is ringed. With `region`, only that region's surroundings."""
    index = slots.index
    if index is None:
        raise UserError("This model has no slot index, and so no map")
    on_map = index.region_of != NO_REGION
    in_focus = index.positions[on_map if region is None else index.region_of == region]
    if len(in_focus) == 0:
        raise UserError(f"The map has no region {region}")
    # A few far-flung slots should not shrink the rest; they are drawn at the edge.
    low, high = in_focus.quantile(torch.tensor([0.004, 0.996]), dim=0)
    size = torch.tensor([WIDTH, HEIGHT])
    places = (index.positions - (low + high) / 2) * ((size - 36) / (high - low).clamp(min=1e-6)).min() + size / 2
    inside = ((places >= 0) & (places <= size)).all(1) | (region is None or index.region_of == region)
    inside &= on_map
    places = places.clamp(torch.tensor(4.0), size - 4.0)
    drawn = index.slot_weights.where(inside, -1).topk(min(MOST_DRAWN, int(inside.sum()))).indices
    on_top = [slot for slot in marked or [] if inside[slot]]

    canvas = Canvas("Map of the slots", WIDTH, HEIGHT + 24)
    canvas.frame(0.5, 0.5, WIDTH - 1, HEIGHT - 1)
    regions = index.region_of[drawn]
    centres = {number: places[drawn[regions == number]].median(0).values for number in regions.unique().tolist()}
    for number, colour in _region_colours(centres).items():
        _dots(canvas, places[drawn[regions == number]], colour, 3 if region is None else 4.5, 0.6)
    _dots(canvas, places[on_top], INK, 8, 0.8)
    _dots(canvas, places[on_top], ORANGE, 6, 1)
    names = slots.regions()
    _name_regions(canvas, {number: (names[number], centre) for number, centre in centres.items()})
    if chosen is not None and inside[chosen]:
        x, y = places[chosen].tolist()
        canvas.add("circle", cx=x, cy=y, r=9, fill="none", stroke=INK, stroke_width=3, pointer_events="none")
    kind = "written slots" if slots.holds_facts else "slots"
    canvas.caption(2, HEIGHT + 13, f"{len(drawn):,} of {int(on_map.sum()):,} {kind}, the most read in view")
    if on_top:
        canvas.legend(WIDTH - 190, HEIGHT + 13, {"read by the text": ORANGE})  # the corner is the SVG button's

    readable = list(dict.fromkeys([*on_top, *drawn.tolist()]))
    points = list(
        zip(*places[readable].round().int().T.tolist(), readable, map(str, slots.labels(readable)), strict=True)
    )
    data = json.dumps(points, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    picture = canvas.picture()
    return replace(picture, attached=f'<script type="application/json" class="points">{data}</script>')


def _dots(canvas: Canvas, places: Tensor, colour: str, size: float, opacity: float) -> None:
    path = "".join(f"M{x:.1f} {y:.1f}h0" for x, y in places.tolist())
    canvas.add("path", d=path, stroke=colour, stroke_width=size, stroke_linecap="round", stroke_opacity=opacity)


def _region_colours(centres: dict[int, Tensor]) -> dict[int, str]:
    """Colours only tell neighbours apart: each region takes the one whose nearest use is farthest away."""
    colours: dict[int, str] = {}
    for number, centre in centres.items():
        nearest = dict.fromkeys(COLOURS, torch.inf)
        for other, colour in colours.items():
            nearest[colour] = min(nearest[colour], float((centres[other] - centre).norm()))
        colours[number] = max(nearest, key=nearest.__getitem__)
    return colours


def _name_regions(canvas: Canvas, regions: dict[int, tuple[str, Tensor]]) -> None:
    taken: list[tuple[float, float, float]] = []
    for number, (name, centre) in regions.items():
        name = name.removeprefix("→ ")  # on a map it would seem to point
        text = name if text_width(name, 13) < 130 else clipped(name.rpartition(", ")[0] or name, 150, 13)
        half, (x, y) = text_width(text, 13) / 2, centre.tolist()
        x = min(max(x, half + 4), WIDTH - half - 4)
        for shifted in (min(max(y + shift, 10), HEIGHT - 10) for shift in (0, -9, 9, -17, 17, -26, 26)):
            if all(abs(x - x2) > half + half2 or abs(shifted - y2) > 15 for x2, y2, half2 in taken):
                taken.append((x, shifted, half))
                with canvas.item(f"Zoom in on {name}", by_keyboard=True, region=number):
                    canvas.text(x, shifted, text, "middle", 13, font_weight=600, class_="halo")
                break
