"""Figures for lean attention: what a head can see of its input, and small matrices side by side."""

import plotly.graph_objects as go
from torch import Tensor

from pkm_explore.course.style import figure, shades
from pkm_explore.views.canvas import BLUE, GREY, INK, RED, Canvas
from pkm_explore.views.lean import ROLES
from pkm_explore.views.picture import Picture

CELL = 14


def slicing_picture(dim: int = 12, heads: int = 3, head: int = 1) -> Picture:
    """Three kinds of projection, with one head's rows, and the entries of the input that they can see."""
    side, width = CELL * dim, dim // heads
    canvas = Canvas("Three kinds of projection", 3 * (side + 100), side + 110)
    own = range(head * width, (head + 1) * width)
    kinds = {
        "Full": ("a blend of the whole input", lambda row, column: True),
        "Block-diagonal": ("a blend of its own slice", lambda row, column: row // width == column // width),
        "Identity": ("its own slice, unchanged", lambda row, column: row == column),
    }

    def cell(x: float, y: float, filled: bool, colour: str) -> None:
        canvas.rect(x, y, CELL - 1, CELL - 1, colour if filled else GREY, fill_opacity=0.85 if filled else 0.1)

    for number, (name, (gets, is_filled)) in enumerate(kinds.items()):
        left, top = 60 + number * (side + 100), 58
        canvas.text(left + side / 2, 10, name, "middle", 15, font_weight=600)
        canvas.caption(left - 8, 37, "input", "end")
        for column in range(dim):
            cell(left + CELL * column, 30, any(is_filled(row, column) for row in own), BLUE)
            for row in range(dim):
                colour = ROLES["value"] if row in own else GREY
                cell(left + CELL * column, top + CELL * row, is_filled(row, column), colour)
        for other in range(heads):
            canvas.caption(left - 8, top + CELL * width * (other + 0.5), f"head {other}", "end")
        canvas.rect(left - 1, top + CELL * own.start - 1, side + 1, CELL * width + 1, "none", stroke=INK)
        canvas.caption(left + side / 2, top + side + 16, f"head {head} gets", "middle")
        canvas.caption(left + side / 2, top + side + 33, gets, "middle")
    return canvas.picture()


def matrix_panels(title: str, matrices: dict[str, Tensor], x: str, y: str, signed: bool = True) -> go.Figure:
    """Square matrices on one colour scale, in which zero is white. If `signed`, blue is above zero, as in the app."""
    drawn = figure(title, x, y, height=420, panels=tuple(matrices))
    most = max(float(matrix.detach().abs().max()) for matrix in matrices.values())
    scale = [(0, RED), (0.5, "white"), (1, BLUE)] if signed else shades(BLUE)
    for column, matrix in enumerate(matrices.values(), start=1):
        drawn.add_heatmap(z=matrix.tolist(), coloraxis="coloraxis", name="", row=1, col=column)
        axis = {"scaleanchor": "x"} if column == 1 else {"scaleanchor": f"x{column}", "title": ""}
        drawn.update_yaxes(axis, row=1, col=column)
    frame = {"constrain": "domain", "showline": True, "mirror": True, "linecolor": GREY, "zeroline": False}
    drawn.update_xaxes(showgrid=False, **frame).update_yaxes(showgrid=False, autorange="reversed", **frame)
    colours = {"colorscale": scale, "cmin": -most if signed else 0, "cmax": most, "colorbar": {"thickness": 12}}
    return drawn.update_layout(coloraxis=colours, margin_t=85)
