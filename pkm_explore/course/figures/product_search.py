"""The figures of lesson 2. The first half of a query, which picks rows, is green, and the second pink."""

from collections.abc import Callable

import plotly.graph_objects as go
import torch
from torch import Tensor

from pkm_explore.course.figures.matrices import Fill, draw_arrow, draw_matrix, label_columns, label_rows, written
from pkm_explore.course.style import figure
from pkm_explore.memory import flat_topk, queue_topk
from pkm_explore.memory.search import pairs_that_can_win
from pkm_explore.views.canvas import BLUE, GREEN, GREY, INK, ORANGE, PINK, Canvas
from pkm_explore.views.picture import Picture

CELL = (52, 42)
UNSCORED, SCORED, WINNER = "#ececec", "#b5d6ec", BLUE
QUEUE_SCORES = ((50, 45, 37, 34, 27, 19, 12, 8), (40, 37, 30, 22, 19, 15, 6, 1))


def key_grid(A: Tensor, B: Tensor) -> Picture:
    """Every key that two sets of sub-keys (n, 2) make."""
    n, left, top, across, down = len(A), 170, 96, 150, 62
    canvas = Canvas("Product keys", left + n * across, top + n * down)
    canvas.text(left + n * across / 2, 10, "sub-keys B: one for each column", "middle", font_weight=600)
    canvas.text(0, top - 30, "sub-keys A:", font_weight=600)
    canvas.text(0, top - 12, "one for each row", font_weight=600)
    label_rows(canvas, 40, top, [f"i = {i}" for i in range(n)], down)
    label_columns(canvas, left, 34, [f"j = {j}" for j in range(n)], across)
    for i in range(n):
        draw_matrix(canvas, 50, top + i * down + 17, A[i, None], (GREEN, 0.5), (32, 28))
        draw_matrix(canvas, left + i * across + 43, 48, B[i, None], (PINK, 0.6), (32, 28))
        for j in range(n):
            x, y = left + j * across, top + i * down
            canvas.rect(x + 2, y + 2, across - 4, down - 4, GREY, fill_opacity=0.1)
            canvas.caption(x + across / 2, y + 15, f"slot {i * n + j}", "middle")
            draw_matrix(canvas, x + 11, y + 26, A[i, None], (GREEN, 0.25), (32, 28))
            draw_matrix(canvas, x + 75, y + 26, B[j, None], (PINK, 0.3), (32, 28))
    return canvas.picture()


def score_tables(a: Tensor, b: Tensor, k: int) -> Picture:
    """Every slot's score, as the slots are stored and with rows and columns sorted."""
    n, winners = len(a), flat_topk(a, b, k).slots.tolist()
    canvas = Canvas("The scores of all slots", 2 * n * CELL[0] + 380, 130 + n * CELL[1])
    stored, right = torch.arange(n), n * CELL[0] + 250

    def table(x: float, title: str, rows: Tensor, columns: Tensor) -> None:
        def fill(row: int, column: int) -> Fill:
            return (BLUE, 0.6) if rows[row] * n + columns[column] in winners else (GREY, 0.1)

        names = [f"i = {i}" for i in rows.tolist()], [f"j = {j}" for j in columns.tolist()]
        _sums(canvas, x, title, a[rows], b[columns], *names, fill)

    table(0, "As stored", stored, stored)
    table(right, "Sorted, best first", a.argsort(descending=True), b.argsort(descending=True))
    draw_arrow(canvas, right - 100, right - 25, 90 + n * CELL[1] / 2, "sort")
    canvas.rect(right + 110, 90, k * CELL[0], k * CELL[1], "none", stroke=INK, stroke_width=2)
    canvas.legend(110, canvas.height - 14, {f"the best {k} slots": BLUE})
    canvas.caption(right + 110, canvas.height - 14, f"in the frame: the {k} × {k} candidates")
    return canvas.picture()


def rivals(a: Tensor, b: Tensor, r: int, r_prime: int, whole_rectangle: bool) -> Picture:
    """The pair of ranks (r, r′), and pairs that score at least as well: those above it, or all above and left."""
    n = len(a)
    canvas = Canvas("The pairs that match or beat one pair", n * CELL[0] + 420, 96 + n * CELL[1])

    def fill(row: int, column: int) -> Fill:
        if (row + 1, column + 1) == (r, r_prime):
            return ORANGE, 0.7
        beats = row < r and (column < r_prime if whole_rectangle else column + 1 == r_prime)
        return (BLUE, 0.4) if beats else (GREY, 0.1)

    ranks = range(1, n + 1)
    names = [f"r = {rank}" for rank in ranks], [f"r′ = {rank}" for rank in ranks]
    _sums(canvas, 0, "Sorted, best first", a.sort(descending=True).values, b.sort(descending=True).values, *names, fill)
    count = r * r_prime - 1 if whole_rectangle else r - 1
    canvas.legend(n * CELL[0] + 140, 112, {f"the pair of ranks ({r}, {r_prime})": ORANGE})
    canvas.legend(n * CELL[0] + 140, 138, {f"{count} pairs that cannot score less": BLUE})
    return canvas.picture()


def _sums(
    canvas: Canvas,
    x: float,
    title: str,
    a: Tensor,
    b: Tensor,
    row_names: list[str],
    column_names: list[str],
    fill: Callable[[int, int], Fill],
) -> None:
    canvas.text(x + 110 + len(b) * CELL[0] / 2, 10, title, "middle", font_weight=600)
    label_rows(canvas, x + 44, 90, row_names, CELL[1])
    label_columns(canvas, x + 110, 36, column_names, CELL[0])
    canvas.text(x + 72, 79, "a", "middle", font_style="italic")
    canvas.text(x + 101, 64, "b", "middle", font_style="italic")
    draw_matrix(canvas, x + 52, 90, a[:, None], (GREEN, 0.5), (40, CELL[1]))
    draw_matrix(canvas, x + 110, 48, b[None], (PINK, 0.6), (CELL[0], 32))
    draw_matrix(canvas, x + 110, 90, a[:, None] + b, fill, CELL)


def _cells(title: str, kinds: Tensor, legend: dict[str, str], text: list[list[str]] | None = None) -> go.Figure:
    """A table of pairs of ranks. `kinds` gives each cell's place in `legend`."""
    plot, side = figure(title, "rank r′ of the column", "rank r of the row", 480, width=590), len(kinds)
    scale = [((place + end) / len(legend), hue) for place, hue in enumerate(legend.values()) for end in (0, 1)]
    key = {"tickvals": list(range(len(legend))), "ticktext": list(legend), "len": 0.3, "thickness": 16}
    plot.add_heatmap(
        z=kinds.tolist(),
        x0=1,
        y0=1,
        xgap=1,
        ygap=1,
        zmin=-0.5,
        zmax=len(legend) - 0.5,
        colorscale=scale,
        colorbar=key | {"outlinewidth": 0},
        text=text,
        texttemplate="%{text}" if text else None,
        textfont_size=14,
        hovertemplate="r = %{y}, r′ = %{x}<extra></extra>",
    )
    axis = {"showgrid": False, "zeroline": False, "constrain": "domain", "dtick": 1 + (side - 1) // 12, "tick0": 1}
    plot.update_xaxes(range=[0.5, side + 0.5], **axis)
    return plot.update_yaxes(range=[side + 0.5, 0.5], scaleanchor="x", **axis)


def pruned_grid(k: int, query: int = 0) -> go.Figure:
    """The pairs that can win, and those that do for one random query."""
    a, b = torch.randn(2, 128, generator=torch.Generator().manual_seed(query)).topk(k).values
    kinds = torch.zeros(k, k, dtype=torch.long)
    kinds[pairs_that_can_win(k, k, a.device)] = 1
    title = f"k = {k}: {int(kinds.sum()):,} of the {k * k:,} candidates can win"
    kinds.view(-1)[flat_topk(a, b, k).slots] = 2
    return _cells(title, kinds, {"cannot win": UNSCORED, "can win": SCORED, "wins for this query": WINNER})


def pairs_against_k(most: int = 64) -> go.Figure:
    ks = list(range(1, most + 1))
    pruned = [sum(k // r for r in range(1, k + 1)) for k in ks]
    plot = figure("Pairs to score, for every k", "slots read, k", "pairs (log scale)")
    plot.add_scatter(x=ks, y=[k * k for k in ks], name="the whole grid, k²", line_color=GREY)
    plot.add_scatter(x=ks, y=pruned, name="pruned, r·r′ ≤ k", line_color=BLUE)
    plot.add_scatter(x=ks, y=ks, name="the winners alone, k", line={"color": GREY, "dash": "dot"})
    return plot.update_yaxes(type="log", dtick=1).update_layout(hovermode="x unified")


def _walk(steps: int) -> tuple[Tensor, list[list[int]]]:
    """A sorted table of sums, and its best cells in the order in which the queue gives them."""
    a, b = torch.tensor(QUEUE_SCORES)
    return a[:, None] + b, [list(divmod(cell, len(a))) for cell in queue_topk(a, b, steps).slots.tolist()]


def queue_step(taken: int) -> go.Figure:
    """The table after `taken` pairs have left the queue. Only the sums that have been worked out are written."""
    sums, order = _walk(max(taken, 1))
    side = len(sums)
    kinds = torch.zeros(side + 1, side + 1, dtype=torch.long)
    kinds[0, 0] = 1
    for row, column in order[:taken]:
        kinds[row, column], kinds[row, column + 1] = 2, 1
        if column == 0:
            kinds[row + 1, 0] = 1
    kinds = kinds[:side, :side]
    text = [[written(sums[r, c].item()) if kinds[r, c] else "" for c in range(side)] for r in range(side)]
    title = f"{taken} taken, {int((kinds == 1).sum())} waiting, {int((kinds == 0).sum())} never scored"
    return _cells(title, kinds, {"never scored": UNSCORED, "waiting": "#f5d999", "taken": WINNER}, text)


def queue_order(k: int) -> go.Figure:
    sums, order = _walk(k)
    kinds, text = torch.zeros_like(sums), [[""] * len(sums) for _ in sums]
    for place, (row, column) in enumerate(order, 1):
        kinds[row, column], text[row][column] = 1, str(place)
    legend = {"not taken": UNSCORED, "taken": WINNER}
    return _cells(f"The order in which the first {k} pairs leave the queue", kinds, legend, text)


def cost_against_slots(ns: list[int], costs: dict[str, list[int]]) -> go.Figure:
    """`costs` has one list for flat keys and then one for product keys."""
    plot = figure("The cost of one search", "slots, N = n² (log scale)", "operations (log scale)")
    for (name, cost), colour in zip(costs.items(), (GREY, BLUE), strict=True):
        plot.add_scatter(x=[n * n for n in ns], y=cost, name=name, line_color=colour, mode="lines+markers")
    return plot.update_xaxes(type="log", dtick=1).update_yaxes(type="log", dtick=1)


def _random_winners(queries: int, k: int, n: int, seed: int = 0, width: int = 32) -> dict[str, Tensor]:
    """The best slots (query, k) for the same random queries, in two memories with random keys."""
    generator = torch.Generator().manual_seed(seed)
    A, B = torch.randn(2, n, width // 2, generator=generator)
    K, q = torch.randn(n * n, width, generator=generator), torch.randn(queries, width, generator=generator)
    product = flat_topk(q[:, : width // 2] @ A.T, q[:, width // 2 :] @ B.T, k).slots
    return {"product keys": product, "flat keys": (q @ K.T).topk(k).indices}


def winners_on_the_grid(query: int, k: int = 8, n: int = 16) -> go.Figure:
    winners = {name: slots[0] for name, slots in _random_winners(1, k, n, query).items()}
    title = f"Where the best {k} slots lie (1 is the best)"
    plot = figure(title, "column j", "row i", 470, tuple(winners), showlegend=False, width=840)
    for panel, (slots, colour) in enumerate(zip(winners.values(), (BLUE, GREY), strict=True), 1):
        rows, columns = (slots // n).tolist(), (slots % n).tolist()
        cross = {"x": [-1, n, None, columns[0], columns[0]], "y": [rows[0], rows[0], None, -1, n], "mode": "lines"}
        plot.add_scatter(**cross, line={"color": "#e4e4e4", "width": 20}, hoverinfo="skip", row=1, col=panel)
        marks = {"mode": "markers+text", "marker": {"symbol": "square", "size": 19, "color": colour}}
        places = {"text": [str(place + 1) for place in range(k)], "textfont_color": "white", "hoverinfo": "x+y"}
        plot.add_scatter(x=columns, y=rows, **marks, **places, row=1, col=panel)
    axis = {"showgrid": False, "zeroline": False, "showline": True, "linecolor": "#cccccc", "mirror": True}
    return plot.update_xaxes(range=[-0.6, n - 0.4], **axis).update_yaxes(range=[n - 0.4, -0.6], **axis)


def sharing_with_the_best(queries: int = 2000, k: int = 8, n: int = 16) -> go.Figure:
    title = f"How often a winner shares a row or a column with the best slot ({queries:,} random queries)"
    plot = figure(title, "place among the winners", "share of queries")
    for (name, slots), colour in zip(_random_winners(queries, k, n).items(), (BLUE, GREY), strict=True):
        shares = (slots // n == slots[:, :1] // n) | (slots % n == slots[:, :1] % n)
        plot.add_bar(x=list(range(2, k + 1)), y=shares[:, 1:].float().mean(0).tolist(), name=name, marker_color=colour)
    return plot.update_yaxes(tickformat=".0%")
