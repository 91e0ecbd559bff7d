"""The n × n grid of slots, and other heatmaps."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.analysis.labels.label import Label, shown
from pkm_explore.analysis.reading.trace import Trace
from pkm_explore.analysis.slot_usage import weight_by_slot
from pkm_explore.views.canvas import BLUE, GREEN, GREY, INK, ORANGE, PINK, RED, Canvas, clipped
from pkm_explore.views.picture import Picture

HEAD_COLOURS = (BLUE, RED, GREEN, PINK)
HEAD_SHAPES = (
    "M-1,0a1,1 0 1 0 2,0a1,1 0 1 0 -2,0",
    "M-.9,-.9h1.8v1.8h-1.8z",
    "M0,-1.3L1.2,.9H-1.2z",
    "M0,-1.25L1.25,0L0,1.25L-1.25,0z",
)
MARGIN = 20


def read_grid(
    slots: Tensor,
    weights: Tensor,
    sub_keys: int,
    chosen: int | None = None,
    side: float = 196,
    written: Tensor | None = None,
) -> Picture:
    """Where one token's reads (head, k) lie. A mark's area shows its weight, and its shape and colour the head.

    The `written` slots of a fact memory are shaded.
    """
    canvas = _empty_grid("Where the slots lie on the grid", sub_keys, side, footer=22 if written is None else 40)
    canvas.rect(MARGIN, MARGIN, side, side, GREY, fill_opacity=0.08)
    if written is not None:
        canvas.parts += _shading(tuple(written.tolist()), sub_keys, side)
        canvas.legend(0, canvas.height - 27, {"written slots; the rest are empty": GREY})
    if chosen is not None:
        _cross(canvas, chosen, sub_keys, side)
    reads = tuple(zip(weights.flatten().tolist(), slots.flatten().tolist(), range(slots.numel()), strict=True))
    canvas.parts += _read_marks(reads, slots.shape[1], sub_keys, side)
    canvas.caption(0, canvas.height - 9, "head")
    for head in range(min(len(slots), 8)):
        x = 40 + head * (36 if len(slots) <= 4 else 23.5)
        _mark(canvas, x, canvas.height - 9, head, 4.5)
        canvas.caption(x + 7, canvas.height - 9, str(head))
    return canvas.picture()


@lru_cache(maxsize=4)  # it is the same for every token
def _shading(written: tuple[int, ...], sub_keys: int, side: float) -> list[str]:
    canvas, grid = Canvas("", side, side), _as_grid(torch.tensor(written, dtype=torch.long), sub_keys)
    density = F.adaptive_avg_pool2d(grid[None], min(sub_keys, 64))[0]
    canvas.raster(MARGIN, MARGIN, side, 0.7 * density.sqrt(), GREY)
    return canvas.parts


@lru_cache(maxsize=16)  # they are the same whichever slot is chosen
def _read_marks(reads: tuple[tuple[float, int, int], ...], k: int, sub_keys: int, side: float) -> list[str]:
    """A read is (weight, slot, its place among the reads of all heads)."""
    canvas = Canvas("", side, side)
    for weight, slot, place in sorted(reads, reverse=True):  # the small ones on top
        head, (row, column) = place // k, divmod(slot, sub_keys)
        with canvas.item(f"slot {slot}: row {row}, column {column}, head {head}, weight {weight:.2f}", slot=slot):
            _mark(canvas, *_centre(slot, sub_keys, side), head, 1 + 10 * weight**0.5)
    return canvas.parts


def usage_grid(
    slot_weights: Tensor, title: str = "Weight of each slot", side: float = 384, most_pixels: int = 1024
) -> Picture:
    """`slot_weights` (slot,) against an even share, on a log scale. Slots that got none are orange."""
    sub_keys = round(len(slot_weights) ** 0.5)
    canvas = _empty_grid(title, sub_keys, side, footer=26)
    ratios = (slot_weights / slot_weights.mean().clamp(min=1e-30)).view(sub_keys, sub_keys)
    ratios = ratios[
        :: -(-sub_keys // most_pixels), :: -(-sub_keys // most_pixels)
    ]  # a thumbnail makes do with a sample
    canvas.raster(MARGIN, MARGIN, side, (ratios == 0) * 0.55, ORANGE)
    canvas.raster(MARGIN, MARGIN, side, (ratios.log10() + 1) / 2, BLUE, data_grid=sub_keys)
    y = canvas.height - 10
    canvas.caption(MARGIN + 28, y, "0.1×", "end")
    for step in range(10):
        canvas.rect(MARGIN + 32 + 7 * step, y - 6, 7, 12, BLUE, fill_opacity=(step + 0.5) / 10)
    canvas.caption(MARGIN + 107, y, "10× an even share")
    canvas.rect(MARGIN + side - 92, y - 6, 12, 12, ORANGE, fill_opacity=0.55)
    canvas.caption(MARGIN + side - 75, y, "never read")
    return canvas.picture()


def written_grid(written: Tensor, sub_keys: int, side: float = 512) -> Picture:
    """Which slots of a fact memory hold anything."""
    canvas = _empty_grid("The written slots", sub_keys, side, footer=26)
    canvas.raster(MARGIN, MARGIN, side, _as_grid(written, sub_keys), BLUE, data_grid=sub_keys)
    canvas.legend(MARGIN, canvas.height - 10, {"written; the rest are empty": BLUE})
    return canvas.picture()


def _as_grid(slots: Tensor, sub_keys: int) -> Tensor:
    return torch.zeros(sub_keys**2).index_fill(0, slots, 1).view(sub_keys, sub_keys)


def busiest_slots(trace: Trace, count: int = 24) -> list[int]:
    """The slots that a text reads most, in the order of the tokens at which they peak."""
    totals = weight_by_slot(trace.slots, trace.weights, 0)
    slots = totals.topk(min(count, int((totals > 0).sum()))).indices.tolist()
    return sorted(slots, key=lambda slot: int(trace.weight_on(slot).argmax()))


def token_slot_heatmap(
    trace: Trace, slots: list[int], labels: list[Label], chosen_token: int | None = None, chosen_slot: int | None = None
) -> Picture:
    """The chosen token's column and the chosen slot's row are outlined."""
    left, top, cell = 330, 76, 20
    canvas = Canvas("Tokens by slots", left + cell * len(trace.tokens) + 60, top + cell * len(slots) + 26)
    for column, token in enumerate(trace.tokens):
        with canvas.item(shown(token), token=trace.start + column):
            x = left + cell * (column + 0.5)
            canvas.text(x, top - 6, clipped(shown(token), 84), transform=f"rotate(-55 {x} {top - 6})")
    for row, (slot, label) in enumerate(zip(slots, labels, strict=True)):
        y = top + row * cell
        with canvas.item(f"{slot}: {label}", slot=slot):
            canvas.text(left - 8, y + cell / 2, clipped(f"{slot}: {label}", left - 10), "end")
        canvas.rect(left, y, cell * len(trace.tokens) - 1, cell - 1, GREY, fill_opacity=0.08)
        for column, weight in enumerate(trace.weight_on(slot).tolist()):
            if weight > 0:
                tip = f"{shown(trace.tokens[column])} reads slot {slot} with weight {weight:.2f}"
                with canvas.item(tip, token=trace.start + column, slot=slot):
                    canvas.rect(left + column * cell, y, cell - 1, cell - 1, BLUE, fill_opacity=min(weight, 1) ** 0.5)
    outline = {"stroke": ORANGE, "stroke_width": 2, "class_": "outline"}
    if chosen_token is not None:
        canvas.rect(left + cell * (chosen_token - trace.start), top, cell - 1, cell * len(slots), "none", **outline)
    if chosen_slot in slots:
        canvas.rect(1, top + cell * slots.index(chosen_slot), left + cell * len(trace.tokens), cell, "none", **outline)
    canvas.caption(left - 8, canvas.height - 10, "weight 0", "end")
    for step in range(10):
        canvas.rect(left + 6 * step, canvas.height - 16, 6, 12, BLUE, fill_opacity=((step + 0.5) / 10) ** 0.5)
    canvas.caption(left + 66, canvas.height - 10, "1")
    return canvas.picture()


def _empty_grid(title: str, sub_keys: int, side: float, footer: float) -> Canvas:
    canvas = Canvas(title, side + MARGIN + 10, side + MARGIN + footer)
    canvas.frame(MARGIN, MARGIN, side, side)
    middle = MARGIN + side / 2
    canvas.caption(middle, 8, f"column, 0 to {sub_keys - 1}", "middle")
    canvas.caption(8, middle, f"row, 0 to {sub_keys - 1}", "middle", transform=f"rotate(-90 8 {middle})")
    return canvas


def _centre(slot: int, sub_keys: int, side: float) -> tuple[float, float]:
    row, column = divmod(slot, sub_keys)
    return MARGIN + (column + 0.5) * side / sub_keys, MARGIN + (row + 0.5) * side / sub_keys


def _cross(canvas: Canvas, slot: int, sub_keys: int, side: float) -> None:
    x, y = _centre(slot, sub_keys, side)
    canvas.line(MARGIN, y, MARGIN + side, y, INK, stroke_opacity=0.5)
    canvas.line(x, MARGIN, x, MARGIN + side, INK, stroke_opacity=0.5)


def _mark(canvas: Canvas, x: float, y: float, head: int, radius: float) -> None:
    place = f"translate({x:.1f} {y:.1f}) scale({radius:.1f})"
    canvas.add(
        "path", d=HEAD_SHAPES[head % 4], fill=HEAD_COLOURS[(head + head // 4) % 4], fill_opacity=0.8, transform=place
    )
