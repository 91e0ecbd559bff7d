"""One lookup, step by step, with its real numbers. The first half of the query is green throughout, the second pink."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from pkm_explore.analysis.labels.label import Label
from pkm_explore.memory import LookupSteps
from pkm_explore.views.canvas import BLUE, GREEN, GREY, INK, PINK, RED, Canvas, clipped
from pkm_explore.views.charts import Bar, bar_chart
from pkm_explore.views.picture import Picture

WIDTH, HEIGHT = 820, 330
HALVES = (("first half", "row", GREEN), ("second half", "column", PINK))
MOST_ROWS, MOST_COLUMNS = 16, 64


class Step(NamedTuple):
    name: str
    explanation: str
    picture: Picture


def lookup_pictures(steps: LookupSteps, labels: list[Label]) -> list[Step]:
    """The eight steps. `labels` name `steps.slots`."""
    n, k, side, width = steps.sub_key_scores.shape[1], len(steps.slots), len(steps.scored), len(steps.query)
    drawings: list[tuple[str, Callable[[Canvas, LookupSteps], None], str]] = [
        ("Query", _query, f"A linear layer turns the token's hidden state into this head's query: {width} numbers."),
        (
            "Halves",
            _halves,
            f"The query is cut in two. The first half will choose rows of the {n} × {n} grid of slots, and the second "
            "half columns.",
        ),
        (
            "Sub-key scores",
            _sub_key_scores,
            f"Each half is scored against its own {n} learned sub-keys, by dot product. A slot's score is its row's "
            f"plus its column's, so these {2 * n} numbers settle all {n * n:,}.",
        ),
        (
            f"Best {side} of each",
            _best,
            f"Only each half's best {side} can matter: a slot in any other row is beaten by the {side} slots of its "
            "column that lie in those rows.",
        ),
        (
            "Pairs",
            _pairs,
            f"Add a row's score to a column's. A pair is beaten by every pair above it and to its left, so the grey "
            f"ones cannot win and are never scored: {int(steps.scored.sum())} additions instead of {side * side}.",
        ),
        (
            "Winners",
            lambda canvas, steps: _pairs(canvas, steps, winners=True),
            f"The best {k} pairs are exactly the best {k} of all {n * n:,} slots. Slot number = row × {n} + column.",
        ),
        (
            "Softmax",
            lambda canvas, steps: _softmax(canvas, steps, labels),
            "A softmax turns the winners' scores into weights that sum to 1.",
        ),
        (
            "Weighted sum",
            _weighted_sum,
            "Each slot holds a learned vector, its value. This head adds their weighted sum to the token's state.",
        ),
    ]
    pictures = []
    for name, draw, explanation in drawings:
        draw(canvas := Canvas(name, WIDTH, HEIGHT), steps)
        pictures.append(Step(name, explanation, canvas.picture()))
    return pictures


def operations_chart(steps: LookupSteps, width: float = 340) -> Picture:
    bars = [Bar("product keys", [steps.operations]), Bar("flat search", [steps.flat_operations])]
    return bar_chart("Operations for one lookup", bars, {"operations": BLUE}, "{:,}".format, width, room=76)


def _columns(canvas: Canvas, values: Tensor, colours: list[str], top: float, height: float, name: str) -> list[float]:
    """A vector as bars about a zero line. Returns the x of each."""
    numbers = values.tolist()
    low, high = min(*numbers, 0), max(*numbers, 0)
    scale, step = height / (high - low or 1), (WIDTH - 56) / len(numbers)
    zero = top + high * scale
    for place, (number, colour) in enumerate(zip(numbers, colours, strict=True)):
        with canvas.item(f"{name} {place}: {number:.2f}"):
            canvas.rect(46 + place * step, zero, step * 0.85, -number * scale, colour)
    canvas.line(44, zero, WIDTH - 10, zero)
    for number in (low, high):
        canvas.caption(40, zero - number * scale, f"{number:.1f}", "end")
    return [46 + (place + 0.42) * step for place in range(len(numbers))]


def _query(canvas: Canvas, steps: LookupSteps) -> None:
    canvas.text(46, 12, "the query, one bar for each number", font_weight=600)
    _columns(canvas, steps.query, [BLUE] * len(steps.query), 36, HEIGHT - 56, "number")


def _halves(canvas: Canvas, steps: LookupSteps) -> None:
    half = steps.halves.shape[1]
    _columns(canvas, steps.query, [GREEN] * half + [PINK] * half, 36, HEIGHT - 56, "number")
    middle = 45 + (WIDTH - 56) / 2
    canvas.line(middle, 4, middle, HEIGHT - 8, INK, stroke_dasharray="5 4")
    for x, (name, picks, _) in zip((46, middle + 10), HALVES, strict=True):
        canvas.text(x, 12, f"{name}: picks {picks}s", font_weight=600)


def _sub_key_scores(canvas: Canvas, steps: LookupSteps) -> None:
    for number, (scores, (name, picks, colour)) in enumerate(zip(steps.sub_key_scores, HALVES, strict=True)):
        canvas.text(46, 12 + 165 * number, f"{name} · each of the {len(scores)} {picks} sub-keys", font_weight=600)
        _columns(canvas, scores, [colour] * len(scores), 32 + 165 * number, 120, picks)


def _best(canvas: Canvas, steps: LookupSteps) -> None:
    for number, (name, picks, colour) in enumerate(HALVES):
        scores, best = steps.sub_key_scores[number], steps.best_sub_keys[number].tolist()
        listed = clipped(f"{name}: {picks}s {', '.join(map(str, best))}", WIDTH - 60)
        canvas.text(46, 12 + 165 * number, listed, font_weight=600)
        colours = [colour if place in best else "#8c8c8c88" for place in range(len(scores))]
        _columns(canvas, scores, colours, 32 + 165 * number, 120, picks)


def _pairs(canvas: Canvas, steps: LookupSteps, winners: bool = False) -> None:
    side, left, top = len(steps.scored), 110, 46
    across, down = (WIDTH - left - 4) / side, (HEIGHT - top - 2) / side
    size = min(14, down - 3, across / 3.3)
    legible = size >= 9
    (rows, columns), (row_scores, column_scores) = steps.best_sub_keys.tolist(), steps.best_scores.tolist()
    sums, scored = steps.pair_scores.tolist(), steps.scored.tolist()
    won = {tuple(ranks): slot for ranks, slot in zip(steps.winner_ranks.tolist(), steps.slots.tolist(), strict=True)}
    canvas.rect(left, top - 7, across * side - 1, 4, PINK)
    canvas.rect(left - 7, top, 4, down * side - 1, GREEN)
    canvas.caption(left - 12, 10, "column" if legible else "columns, best first", "end" if legible else "start")
    canvas.caption(left - 12, 28 if legible else top + 8, "its score" if legible else "rows, best first", "end")
    for r in range(side):
        if legible:
            canvas.text(left + (r + 0.5) * across, 10, str(columns[r]), "middle", size, font_weight=600)
            canvas.text(left + (r + 0.5) * across, 28, f"{column_scores[r]:.2f}", "middle", size)
            canvas.text(0, top + (r + 0.5) * down, f"row {rows[r]}", size=size, font_weight=600)
            canvas.text(left - 12, top + (r + 0.5) * down, f"{row_scores[r]:.2f}", "end", size)
        for c in range(side):
            x, y, slot = left + c * across, top + r * down, won.get((r, c)) if winners else None
            if not scored[r][c]:
                canvas.rect(x, y, across - 1, down - 1, GREY, fill_opacity=0.16)
                continue
            tip = f"row {rows[r]}, column {columns[c]}: {row_scores[r]:.2f} + {column_scores[c]:.2f} = {sums[r][c]:.2f}"
            with canvas.item(tip if slot is None else f"slot {slot}, {tip}"):
                strength = 0.75 if slot is not None else 0.15 if winners else 0.4
                canvas.rect(x, y, across - 1, down - 1, BLUE, fill_opacity=strength)
                if legible:
                    named = slot is not None and down > 30
                    canvas.text(x + across / 2, y + down / 2 - (7 if named else 0), f"{sums[r][c]:.2f}", "middle", size)
                    if named:
                        canvas.text(x + across / 2, y + down / 2 + 7, f"slot {slot}", "middle", 13, font_weight=700)
    if side > 3:
        canvas.text(left + across * side * 0.68, top + down * side * 0.7, "never scored", "middle", 18, opacity=0.7)


def _softmax(canvas: Canvas, steps: LookupSteps, labels: list[Label]) -> None:
    slots, scores, weights = (part[:MOST_ROWS].tolist() for part in (steps.slots, steps.scores, steps.weights))
    pitch = min(34, (HEIGHT - 44) / len(slots))
    for x, name, anchor in ((0, "slot", "start"), (480, "score", "end"), (510, "weight", "start")):
        canvas.caption(x, 10, name, anchor)
    for row, (slot, score, weight, label) in enumerate(zip(slots, scores, weights, labels, strict=False)):
        y = 24 + (row + 0.5) * pitch
        with canvas.item(f"{slot}: {label}", page="slots", slot=slot):
            canvas.text(0, y, clipped(f"{slot}: {label}", 420))
            canvas.text(480, y, f"{score:.2f}", "end")
            length = 260 * weight / max(*weights, 1e-9)
            canvas.rect(510, y - pitch * 0.35, length, pitch * 0.7, BLUE)
            canvas.caption(516 + length, y, f"{weight:.3f}")
    _mention_the_rest(canvas, steps)


def _weighted_sum(canvas: Canvas, steps: LookupSteps) -> None:
    values, output = steps.values[:MOST_ROWS, :MOST_COLUMNS], steps.output[:MOST_COLUMNS]
    pitch, left = min(28, (HEIGHT - 84) / len(values)), 150
    across = (WIDTH - left) / len(output)

    def draw(vector: Tensor, y: float, height: float, most: float) -> None:
        for column, number in enumerate(vector.tolist()):
            opacity = min(abs(number) / (most or 1), 1)
            canvas.rect(
                left + column * across, y, across - 1, height, BLUE if number > 0 else RED, fill_opacity=opacity
            )

    most = 2 * values.square().mean().sqrt().item()
    whole = f"each value's {len(steps.output)} numbers"
    canvas.caption(left, 10, f"the first {len(output)} of {whole}" if len(output) < len(steps.output) else whole)
    canvas.legend(WIDTH - 170, 10, {"positive": BLUE, "negative": RED})
    for row, (value, slot, weight) in enumerate(
        zip(values, steps.slots.tolist(), steps.weights.tolist(), strict=False)
    ):
        plus = "+ " if row else ""
        canvas.text(left - 8, 24 + (row + 0.5) * pitch, f"{plus}{weight:.2f} × slot {slot}", "end")
        draw(value, 24 + row * pitch, pitch - 2, most)
    y = 32 + len(values) * pitch
    canvas.line(0, y - 5, WIDTH, y - 5, INK)
    canvas.text(left - 8, y + 13, "= the head's read", "end", font_weight=600)
    draw(output, y, 26, most)
    _mention_the_rest(canvas, steps)


def _mention_the_rest(canvas: Canvas, steps: LookupSteps) -> None:
    if rest := steps.weights[MOST_ROWS:].tolist():
        canvas.caption(0, HEIGHT - 9, f"Not drawn: {len(rest)} weaker slots, with weight {sum(rest):.2f} in all.")
