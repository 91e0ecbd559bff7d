"""The map of the slots."""

import json
from collections.abc import Sequence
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
    slots: Slots, marked: Sequence[int] | None = None, chosen: int | None = None, region: int | None = None
) -> Picture:
    return SlotMap(slots, region).picture(marked or (), chosen)


class SlotMap:
    """With `region`, only that region's surroundings. Most of the work is done here, once for any marks."""

    def __init__(self, slots: Slots, region: int | None = None) -> None:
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
        self.inside = on_map & (
            ((places >= 0) & (places <= size)).all(1) | (region is None or index.region_of == region)
        )
        self.slots, self.places = slots, places.clamp(torch.tensor(4.0), size - 4.0)
        drawn = index.slot_weights.where(self.inside, -1).topk(min(MOST_DRAWN, int(self.inside.sum()))).indices

        self.below, self.above = Canvas("", WIDTH, HEIGHT), Canvas("", WIDTH, HEIGHT)  # the marks go between them
        self.below.frame(0.5, 0.5, WIDTH - 1, HEIGHT - 1)
        regions, names = index.region_of[drawn], slots.regions()
        members = {number: self.places[drawn[regions == number]] for number in regions.unique().tolist()}
        centres = {number: own.median(0).values for number, own in members.items()}
        for number, colour in _region_colours(centres).items():
            _dots(self.below, members[number], colour, 3 if region is None else 4.5, 0.6)
        _name_regions(self.above, {number: (names[number], centre) for number, centre in centres.items()})
        kind = "written slots" if slots.holds_facts else "slots"
        self.above.caption(2, HEIGHT + 13, f"{len(drawn):,} of {int(on_map.sum()):,} {kind}, the most read in view")
        self.points = self._points(drawn.tolist())

    def picture(self, marked: Sequence[int] = (), chosen: int | None = None) -> Picture:
        """`marked` slots are drawn on top, and `chosen` is ringed."""
        canvas, on_top = Canvas("Map of the slots", WIDTH, HEIGHT + 24), [slot for slot in marked if self.inside[slot]]
        canvas.parts, canvas.role = list(self.below.parts), self.above.role
        _dots(canvas, self.places[on_top], INK, 8, 0.8)
        _dots(canvas, self.places[on_top], ORANGE, 6, 1)
        canvas.parts += self.above.parts
        if chosen is not None and self.inside[chosen]:
            x, y = self.places[chosen].tolist()
            canvas.add("circle", cx=x, cy=y, r=9, fill="none", stroke=INK, stroke_width=3, pointer_events="none")
        if on_top:
            canvas.legend(WIDTH - 190, HEIGHT + 13, {"read by the text": ORANGE})  # the corner is the SVG button's
        points = ",".join(filter(None, [self._points(on_top), self.points]))
        return replace(canvas.picture(), attached=f'<script type="application/json" class="points">[{points}]</script>')

    def _points(self, slots: list[int]) -> str:
        """Each slot's place, number and label, as the inside of a JSON list."""
        places, labels = self.places[slots].round().int().T.tolist(), map(str, self.slots.labels(slots))
        points = list(zip(*places, slots, labels, strict=True))
        return json.dumps(points, ensure_ascii=False, separators=(",", ":"))[1:-1].replace("<", "\\u003c")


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
