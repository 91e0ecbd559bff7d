"""The figures of lesson 3."""

from collections.abc import Callable
from functools import partial

import plotly.graph_objects as go
import torch
from plotly.colors import hex_to_rgb
from torch import Tensor, nn

from pkm_explore.course.figures.matrices import Fill, draw_arrow, draw_matrix, label_columns, label_rows
from pkm_explore.course.style import figure, shades
from pkm_explore.memory import MemoryConfig, ProductKeyMemory, make_optimizer
from pkm_explore.memory.layer import continuous_softmax
from pkm_explore.memory.values import ValueTable
from pkm_explore.views.canvas import BLUE, GREEN, GREY, INK, ORANGE, PINK, Canvas
from pkm_explore.views.grids import HEAD_COLOURS
from pkm_explore.views.picture import Picture


def layer_diagram(config: MemoryConfig) -> Picture:
    """One token's way through a layer with summed heads."""
    lane, top = 62, 54
    bottom = top + lane * config.heads - 12
    middle, canvas = (top + bottom) / 2, Canvas("A product-key memory layer", 880, bottom + 30)

    def box(x: float, y: float, width: float, height: float, colour: str, *lines: str) -> None:
        canvas.rect(x, y, width, height, colour, fill_opacity=0.25, rx=5)
        for number, line in enumerate(lines):
            canvas.text(x + width / 2, y + height / 2 + 18 * (number - (len(lines) - 1) / 2), line, "middle")

    box(0, middle - 25, 44, 50, GREY, "x")
    box(836, middle - 25, 44, 50, GREY, "y")
    box(622, top, 140, bottom - top, BLUE, "one table V", "for all heads:", f"{config.slots:,} values")
    for head in range(config.heads):
        y = top + head * lane
        canvas.line(44, middle, 84, y + 25, stroke_width=1.5)
        box(84, y, 110, 50, BLUE, f"head {head}", f"{config.key_dim} numbers")
        for half, (colour, name) in enumerate(((GREEN, "row"), (PINK, "column"))):
            draw_arrow(canvas, 196, 232, y + 12 + 26 * half)
            box(234, y + 26 * half, 170, 24, colour, f"{config.sub_keys} {name} scores")
            draw_arrow(canvas, 406, 442, y + 12 + 26 * half)
        box(444, y, 138, 50, BLUE, f"best {config.k} slots", "and their scores")
        draw_arrow(canvas, 584, 620, y + 25)
        canvas.line(762, y + 25, 802, middle, stroke_width=1.5)
    draw_arrow(canvas, 802, 834, middle)
    canvas.add("circle", cx=802, cy=middle, r=11, fill=GREY)
    canvas.text(802, middle, "+", "middle", 18, fill="white")
    stages = [(139, "query", "linear, then normalised"), (319, "half_scores", "lesson 2")]
    for x, name, note in [*stages, (513, "product_search", "lesson 2"), (692, "read_values", "lesson 1")]:
        canvas.text(x, 12, name, "middle", font_weight=600)
        canvas.caption(x, 32, note, "middle")
    return canvas.picture()


def two_combinations(reads: Tensor) -> Picture:
    """The heads' reads (H, width), added and laid side by side."""
    (heads, width), hues = reads.shape, HEAD_COLOURS
    right, bottom = 190 + 40 * width, 34 + 30 * heads
    canvas = Canvas("Heads summed and concatenated", right + 40 * heads * width + 4, bottom + 52)
    canvas.text(70, 12, "summed", font_weight=600)
    canvas.text(right, 12, "concatenated", font_weight=600)

    def of_head(_: int, column: int) -> Fill:
        return hues[column // width % 4], 0.35

    for x, across in ((70, width), (right, heads * width)):
        label_rows(canvas, x - 8, 34, [f"head {head}" for head in range(heads)])
        canvas.line(x, bottom + 8, x + 40 * across, bottom + 8, INK)
        canvas.text(x - 8, bottom + 31, "y", "end", font_weight=600)
    for head, read in enumerate(reads):
        for x in (70, right + 40 * width * head):
            draw_matrix(canvas, x, 34 + 30 * head, read[None], (hues[head % 4], 0.35))
    draw_matrix(canvas, 70, bottom + 16, reads.sum(0, keepdim=True), (GREY, 0.25))
    draw_matrix(canvas, right, bottom + 16, reads.reshape(1, -1), of_head)
    return canvas.picture()


def gradient_map(layer: ProductKeyMemory) -> Picture:
    """The length of the gradient of each value and of each of head 0's sub-keys, after a backward pass."""
    assert layer.keys.grad is not None and layer.values.weight.grad is not None
    n, side = layer.config.sub_keys, 34
    rows, columns = layer.keys.grad[0].norm(dim=-1)
    values = layer.values.weight.grad.norm(dim=-1).view(n, n)
    canvas = Canvas("Where the gradient goes", 420 + n * side, 76 + n * side)

    def lit(lengths: Tensor, x: float, y: float, colour: str) -> None:
        def fill(row: int, column: int) -> Fill:
            length = lengths[row, column].item()
            return (colour, 0.3 + 0.6 * length / lengths.max().item()) if length > 1e-6 else (GREY, 0.06)

        draw_matrix(canvas, x, y, lengths, fill, (side, side), numbers=False)

    label_rows(canvas, 36, 70, [f"i={i}" for i in range(n)], side)
    label_columns(canvas, 90, 10, [f"j={j}" for j in range(n)], side)
    lit(rows[:, None], 44, 70, GREEN)
    lit(columns[None], 90, 24, PINK)
    lit(values, 90, 70, BLUE)
    canvas.text(120 + n * side, 86, "Darker is a larger gradient.")
    parts = [(values, "values", BLUE), (rows, "sub-keys of A", GREEN), (columns, "sub-keys of B", PINK)]
    for line, (lengths, name, colour) in enumerate(parts):
        entry = f"{int((lengths > 1e-6).sum())} of {lengths.numel()} {name} get one"
        canvas.legend(120 + n * side, 116 + 26 * line, {entry: colour})
    return canvas.picture()


def _hard(scores: Tensor) -> Tensor:
    return scores[..., :-1].softmax(-1)


def _round_the_circle(k: int, points: int = 1440, n: int = 8) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A random memory whose input turns once: the angles, the best k + 1 scores, the k slots read, and all values."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        layer = ProductKeyMemory(2, n, heads=1, k=k + 1, key_dim=8, out_dim=1, query_norm="none")
        angles = torch.linspace(0, 2 * torch.pi, points)
        scores, slots = layer.search(layer.queries(4 * torch.stack([angles.cos(), angles.sin()], dim=-1)))
    return angles.rad2deg(), scores[:, 0], slots[:, 0, :k], layer.values.weight.detach()[:, 0]


def _swaps(slots: Tensor) -> Tensor:
    """True where the next point reads another set of slots."""
    return slots.sort().values.diff(dim=0).any(-1)


def _jumps(scores: Tensor, slots: Tensor, values: Tensor) -> Tensor:
    """At each swap, the last weight times the difference between the values that come and go."""
    return (_hard(scores)[:-1, -1] * values[slots].sum(-1).diff()).abs()[_swaps(slots)]


def _broken(numbers: Tensor, gaps: Tensor) -> list[float | None]:
    return [None if gap else round(number, 4) for number, gap in zip(numbers.tolist(), gaps.tolist(), strict=True)]


def weights_along_a_path(k: int = 2, degrees: int = 98) -> go.Figure:
    angles, scores, slots, values = _round_the_circle(k)
    panels = ("hard: softmax of the best k", "continuous")
    plot = figure(f"Each slot's weight as the input turns (k = {k})", "the input's angle", panels=panels)
    shown = angles <= degrees
    for panel, weigh in enumerate((_hard, continuous_softmax), 1):
        weights = torch.zeros(len(angles), len(values)).scatter(1, slots, weigh(scores))[shown]
        for number, slot in enumerate(slots[shown].unique().tolist()):
            hue = (BLUE, ORANGE, GREEN, PINK, GREY)[number % 5]
            area = {"line_color": hue, "fill": "tozeroy", "fillcolor": f"rgba{(*hex_to_rgb(hue), 0.12)}"}
            named = {"name": f"slot {slot}", "legendgroup": str(slot), "showlegend": panel == 1}
            plot.add_scatter(x=angles[shown], y=weights[:, slot], **area, **named, row=1, col=panel)
    return plot.update_xaxes(ticksuffix="°").update_yaxes(range=[0.005, 1.03]).update_yaxes(title="weight", col=1)


def output_along_a_path(k: int) -> go.Figure:
    angles, scores, slots, values = _round_the_circle(k)
    jumps, gaps = _jumps(scores, slots, values), torch.cat([_swaps(slots), torch.tensor([False])])
    title = f"k = {k}: hard top-k jumps {len(jumps)} times, by {jumps.mean():.3f} on average"
    plot = figure(title, "the input's angle", "output")
    hard, continuous = ((weigh(scores) * values[slots]).sum(-1) for weigh in (_hard, continuous_softmax))
    plot.add_scatter(x=angles, y=continuous, name="continuous", line={"color": ORANGE, "width": 1.5})
    plot.add_scatter(x=angles, y=_broken(hard, gaps), name="hard", line={"color": BLUE, "width": 3})
    return plot.update_xaxes(ticksuffix="°", dtick=90).update_yaxes(range=[-2.2, 2.2])


def jumps_against_k(most: int = 24) -> go.Figure:
    ks = list(range(2, most + 1))
    jumps = [_jumps(*_round_the_circle(k)[1:]) for k in ks]
    plot = figure("The jumps of hard top-k in one turn", "slots read, k", panels=("how many", "their mean size"))
    plot.add_scatter(x=ks, y=[len(sizes) for sizes in jumps], row=1, col=1)
    plot.add_scatter(x=ks, y=[sizes.mean().item() for sizes in jumps], row=1, col=2)
    return plot.update_traces(line_color=BLUE, mode="lines+markers", showlegend=False).update_yaxes(rangemode="tozero")


def _moves(reads: Tensor, momentum: float = 0.9, rows: int = 12) -> dict[str, Tensor]:
    """How far each row of a table moves at each step (step, row), when step t reads only the row `reads[t]`."""

    def moves(optimizer_for: Callable[[nn.Module], torch.optim.Optimizer]) -> Tensor:
        with torch.random.fork_rng(devices=[]):
            table = ValueTable(rows, 1)
        nn.init.zeros_(table.weight)
        optimizer, places = optimizer_for(table), [torch.zeros(rows)]
        for slot in reads:
            optimizer.zero_grad()
            table(slot.view(1, 1), torch.ones(1, 1)).sum().backward()
            optimizer.step()
            places.append(table.weight.detach()[:, 0].clone())
        return torch.stack(places).diff(dim=0).abs()

    return {
        "Adam": moves(lambda table: torch.optim.Adam(table.parameters(), lr=1, betas=(momentum, 0.999))),
        "row-wise": moves(partial(make_optimizer, value_lr=1)),
    }


def drift_of_a_row(momentum: float, steps: int = 40) -> go.Figure:
    moves = _moves(torch.tensor([0] + [1] * (steps - 1)), momentum)
    paths = {name: [0, *moved[:, 0].cumsum(0).tolist()] for name, moved in moves.items()}
    title = f"A row that is read at step 1 only: Adam takes it {paths['Adam'][-1]:.1f} times as far as that step did"
    plot = figure(title, "step", "distance, in learning rates")
    for (name, path), colour in zip(paths.items(), (ORANGE, BLUE), strict=True):
        plot.add_scatter(y=path, name=name, line_color=colour, mode="lines+markers")
    return plot.update_yaxes(range=[0, 9])


def rows_that_move(steps: int = 30, rows: int = 12) -> go.Figure:
    reads = torch.randint(rows, (steps,), generator=torch.Generator().manual_seed(0))
    moves = _moves(reads, rows=rows)
    plot = figure("Which rows move at each step. A dot marks the row that was read", "step", panels=tuple(moves))
    for panel, (moved, colour) in enumerate(zip(moves.values(), (ORANGE, BLUE), strict=True), 1):
        scale = {"zmin": 0, "zmax": 1, "colorscale": shades(colour), "showscale": False}
        plot.add_heatmap(z=moved.T, x0=1, xgap=1, ygap=1, **scale, row=1, col=panel)
        dots = {"mode": "markers", "marker": {"color": "black", "size": 5}, "showlegend": False}
        plot.add_scatter(x=list(range(1, steps + 1)), y=reads, **dots, row=1, col=panel)
    plain = {"showgrid": False, "zeroline": False}
    return plot.update_xaxes(**plain).update_yaxes(**plain, autorange="reversed").update_yaxes(title="row", col=1)
