"""The slides' diagrams. They use the app's hues: green for the query's first half, pink for its second."""

import torch
from torch import Tensor

from pkm_explore.attention.long_text import plan_windows
from pkm_explore.memory.layer import continuous_softmax
from pkm_explore.memory.search import pairs_that_can_win, product_topk
from pkm_explore.views.canvas import BLUE, GREEN, GREY, INK, ORANGE, PINK, Canvas
from pkm_explore.views.picture import Picture


def key_value_block() -> Picture:
    canvas, scores = Canvas("A feed-forward block as keys and values", 820, 220), [0, 0.9, 0, 0, 0.45, 0]
    _box(canvas, 0, 103, 70, 44, "x", BLUE)
    _box(canvas, 750, 103, 70, 44, "y", BLUE)
    for x, name in ((220, "keys: what to look for"), (410, "weights"), (600, "values: what to add")):
        canvas.text(x, 14, name, "middle", 18, font_weight=600)
    for row, score in enumerate(scores):
        y, colour = 50 + 30 * row, BLUE if score else GREY
        canvas.line(70, 125, 130, y)
        canvas.line(690, y, 750, 125, colour, stroke_width=1 + 3 * score, stroke_opacity=1 if score else 0.3)
        _box(canvas, 130, y - 12, 180, 24, f"key {row}", colour)
        _box(canvas, 510, y - 12, 180, 24, f"value {row}", colour)
        canvas.rect(360, y - 9, 100, 18, GREY, fill_opacity=0.12)
        canvas.rect(360, y - 9, 100 * score, 18, BLUE)
    return canvas.picture()


def product_grid(n: int = 6, row: int = 2, column: int = 4) -> Picture:
    canvas, left, top, cell = Canvas("Each slot's key is a pair of sub-keys", 400, 372), 132, 104, 44
    _box(canvas, 0, 4, 56, 36, "half a", GREEN)
    _box(canvas, 57, 4, 56, 36, "half b", PINK)
    _arrow(canvas, 28, 42, 28, top + row * cell + 10, GREEN)
    _arrow(canvas, 115, 22, left + column * cell + 6, 22, PINK)
    canvas.text(left + (column + 0.5) * cell, 22, "j", "middle", 20, font_style="italic")
    canvas.text(28, top + (row + 0.5) * cell, "i", "middle", 20, font_style="italic")
    for place in range(n):
        _box(canvas, 52, top + place * cell, 72, cell - 3, f"A{_subscript(place)}", GREEN, place == row)
        _box(canvas, left + place * cell, 44, cell - 3, 52, f"B{_subscript(place)}", PINK, place == column)
    for slot in range(n * n):
        i, j = divmod(slot, n)
        chosen = (i, j) == (row, column)
        colour = BLUE if chosen else GREEN if i == row else PINK if j == column else GREY
        _box(canvas, left + j * cell, top + i * cell, cell - 3, cell - 3, str(slot), colour, chosen)
    return canvas.picture()


def sum_grid(a: Tensor, b: Tensor, k: int, solved: bool) -> Picture:
    """Once solved, it shows the sums of the k × k candidates, and which of them win."""
    n, left, top, cell = len(a), 84, 64, 76
    canvas = Canvas("A search by hand", left + n * cell, top + n * cell)
    rows, columns = (half.topk(k).indices.tolist() if solved else [] for half in (a, b))
    winners = product_topk(a, b, k).slots.tolist()
    for place in range(n):
        row_score, column_score = f"a{_subscript(place)} = {a[place]}", f"b{_subscript(place)} = {b[place]}"
        _box(canvas, 0, top + place * cell, left - 10, cell - 4, row_score, GREEN, place in rows, 20)
        _box(canvas, left + place * cell, 0, cell - 4, top - 10, column_score, PINK, place in columns, 20)
    for slot in range(n * n):
        i, j = divmod(slot, n)
        x, y, scored = left + j * cell, top + i * cell, i in rows and j in columns
        total = str(int(a[i] + b[j])) if scored else ""
        _box(canvas, x, y, cell - 4, cell - 4, total, BLUE if scored else GREY, scored and slot in winners, 28)
        canvas.caption(x + 5, y + 11, f"slot {slot}")
    return canvas.picture()


def staircase(k: int) -> Picture:
    canvas, cell = Canvas(f"The pairs of ranks that can be among the best {k}", 360, 360), 330 / k
    can_win = set(zip(*(ranks.tolist() for ranks in pairs_that_can_win(k, k, torch.device("cpu"))), strict=True))
    for row in range(k):
        for column in range(k):
            colour = BLUE if (row, column) in can_win else "#e8e8e8"
            canvas.rect(30 + column * cell, 30 + row * cell, cell - 1, cell - 1, colour)
    canvas.rect(30, 23, 329, 4, PINK)
    canvas.rect(23, 30, 4, 329, GREEN)
    canvas.text(195, 9, f"column's rank r′, 1 to {k}", "middle", 16)
    canvas.text(9, 195, f"row's rank r, 1 to {k}", "middle", 16, transform="rotate(-90 9 195)")
    canvas.text(230, 230, "never scored", "middle", 20)
    return canvas.picture()


def top_k_jump() -> Picture:
    """One slot's weight at k = 2, as its score rises past two rivals that score 1 and 0."""
    canvas, own = Canvas("A slot's weight as its score rises", 440, 340), torch.linspace(-1.5, 1.5, 300)
    scores, slots = torch.stack([own, torch.ones_like(own), torch.zeros_like(own)], 1).sort(descending=True)
    curves = {"hard": (scores[:, :2].softmax(1), BLUE), "continuous": (continuous_softmax(scores), ORANGE)}
    for weights, colour in curves.values():
        own_weights = (weights * (slots[:, :2] == 0)).sum(1)
        points = zip((245 + 125 * own).tolist(), (280 - 320 * own_weights).tolist(), strict=True)
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        canvas.add("polyline", points=line, fill="none", stroke=colour, stroke_width=3.5)
    canvas.frame(57, 30, 376, 256)
    for weight in (0, 0.25, 0.5, 0.75):
        canvas.text(51, 280 - 320 * weight, f"{weight:g}", "end", 15)
    for score in (-1, 0, 1):
        canvas.text(245 + 125 * score, 300, f"{score}".replace("-", "−"), "middle", 15)
    canvas.text(245, 324, "its score (k = 2; its rivals score 0 and 1)", "middle", 16)
    canvas.text(57, 14, "one slot's weight", size=16)
    canvas.text(238, 215, "hard", "end", 18, fill=BLUE, font_weight=700)
    canvas.text(290, 250, "continuous", size=18, fill=ORANGE, font_weight=700)
    return canvas.picture()


def long_input(length: int = 48, window: int = 16) -> Picture:
    canvas, left, cell = Canvas("Unlimiformer's windows and index", 820, 250), 190, 13
    for y, name in ((14, "a long input"), (78, "read in windows"), (146, "one index of states")):
        canvas.text(left - 14, y, name, "end", 18)
    canvas.text(left - 14, 226, "each decoder head", "end", 18)
    for number, (read, kept) in enumerate(plan_windows(range(length), window)):
        y = 44 + 24 * (number % 3)
        canvas.rect(left + read.start * cell, y, len(read) * cell - 2, 18, GREY, fill_opacity=0.25)
        canvas.rect(left + kept.start * cell, y, len(kept) * cell - 2, 18, BLUE, fill_opacity=0.7)
    heads = {10: (3, 11, 20), 37: (27, 31, 44)}
    for token in range(length):
        found = any(token in places for places in heads.values())
        canvas.rect(left + token * cell, 4, cell - 2, 20, GREY, fill_opacity=0.5)
        canvas.rect(left + token * cell, 130, cell - 2, 32, ORANGE if found else BLUE, fill_opacity=1 if found else 0.4)
    for middle, places in heads.items():
        x = left + middle * cell
        _box(canvas, x - 90, 208, 180, 36, "reads its best k", ORANGE)
        for place in places:
            _arrow(canvas, left + (place + 0.4) * cell, 164, x + (place - middle) * 5, 206, ORANGE)
    return canvas.picture()


def _box(
    canvas: Canvas,
    x: float,
    y: float,
    width: float,
    height: float,
    label: str,
    colour: str,
    strong: bool = False,
    size: float = 17,
) -> None:
    canvas.rect(x, y, width, height, colour, fill_opacity=0.7 if strong else 0.2, rx=3)
    canvas.text(x + width / 2, y + height / 2, label, "middle", size, font_weight=700 if strong else 400)


def _arrow(canvas: Canvas, x1: float, y1: float, x2: float, y2: float, colour: str = INK) -> None:
    angle = torch.tensor(complex(x2 - x1, y2 - y1)).angle().rad2deg().item()
    canvas.line(x1, y1, x2, y2, colour, stroke_width=2)
    canvas.add("path", d="M2 0L-9 5V-5z", fill=colour, transform=f"translate({x2:.1f} {y2:.1f}) rotate({angle:.0f})")


def _subscript(digit: int) -> str:
    return "₀₁₂₃₄₅₆₇₈₉"[digit]
