"""A notebook view of lean attention: each kind's matrices and costs, as width, heads and length change."""

import math

import ipywidgets
import torch
from torch import nn

from pkm_explore.attention import KINDS, LeanAttention
from pkm_explore.attention.lean import BlockDiagonal
from pkm_explore.attention.lean_cost import AttentionCost, attention_cost, break_even
from pkm_explore.errors import UserError

WIDTHS = [32, 64, 96, 128, 192, 256, 384, 512, 768, 1024]
HEADS = [1, 2, 4, 8, 16, 32]  # each divides every width
LENGTHS = [8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 4096]

# Okabe and Ito's colours, which stay apart under colour blindness. Everything else is drawn in the text's colour.
ROLES = {"query": "#0072b2", "key": "#e69f00", "value": "#009e73", "mix": "#cc79a7", "output": "#8c8c8c"}
CHANGES = {
    "standard": "four full projections",
    "optimised": "no value projection",
    "efficient": "no key projection either",
    "super": "efficient, plus a position mix",
    "block_diagonal": "each head sees its own slice",
}
SIDE, LARGEST_SIDE = 44, 132  # pixels, of a width × width matrix and of any matrix
STYLE = """<style>
.pkm-lean { color: var(--jp-content-font-color1, inherit); font: 14px/1.4 system-ui, sans-serif; max-width: 900px; }
.pkm-lean table { border-collapse: collapse; width: 100%; }
.pkm-lean :is(th, td) { border-bottom: 1px solid #8884; padding: 4px 6px; text-align: left; vertical-align: middle; }
.pkm-lean small { display: block; font-size: 12px; font-weight: normal; opacity: 0.72; }
.pkm-lean td svg { display: block; overflow: visible; }
.pkm-lean p { margin: 8px 0; }
.pkm-lean text { fill: currentColor; font-size: 12px; }
</style>"""


def lean_view(dim: int = 128, heads: int = 4, length: int = 64) -> ipywidgets.VBox:
    """`lean_picture` under three sliders."""
    picture = ipywidgets.HTML(lean_picture(dim, heads, length))
    sliders = [
        ipywidgets.SelectionSlider(description=name, options=sorted({*choices, value}), value=value)
        for name, choices, value in [("Width", WIDTHS, dim), ("Heads", HEADS, heads), ("Length", LENGTHS, length)]
    ]

    def redraw(_: object) -> None:
        try:
            picture.value = lean_picture(*(slider.value for slider in sliders))
        except UserError as error:  # starting values off the usual steps may not divide each other
            picture.value = str(error)

    for slider in sliders:
        slider.observe(redraw, "value")
    return ipywidgets.VBox([ipywidgets.HBox(sliders, layout={"flex_flow": "row wrap"}), picture])


def lean_picture(dim: int, heads: int, length: int) -> str:
    """HTML that needs no kernel or script: the five kinds' matrices to scale, their costs, and where super's cross."""
    with torch.device("meta"):  # the real layers, without their numbers
        layers = [LeanAttention(dim, heads, kind, max_length=length) for kind in KINDS]
    costs = [attention_cost(kind, dim, heads, length) for kind in KINDS]
    scale = min(SIDE / dim, LARGEST_SIDE / length)
    rows = []
    for layer, cost in zip(layers, costs, strict=True):
        matrices = [_matrix(getattr(layer, role), colour, dim, scale) for role, colour in ROLES.items()]
        bars = [_bar(value, column) for value, column in zip(cost, zip(*costs, strict=True), strict=True)]
        cells = "".join(f"<td>{cell}</td>" for cell in matrices + bars)
        rows.append(f"<tr><th>{layer.kind}<small>{CHANGES[layer.kind]}</small></th>{cells}</tr>")
    titles = "".join(f"<th>{title.capitalize()}</th>" for title in ["", *ROLES, *AttentionCost._fields])
    crossing = break_even(dim, heads)
    return (
        f'{STYLE}<div class="pkm-lean"><table><tr>{titles}</tr>{"".join(rows)}</table>'
        f"<small>Filled: learned weights, to scale ({dim:,} × {dim:,}; the mix is {length:,} × {length:,}). "
        f"A bare diagonal: the input passes unchanged. Multiplications are for one sequence.</small>"
        f"<p>At width {dim:,}, super stops being cheaper than standard at "
        f"<b>length {crossing.parameters:,}</b> in parameters and <b>length {crossing.multiplications:,}</b> in "
        f"multiplications.</p>{_chart(0, dim, heads, length)}{_chart(1, dim, heads, length)}</div>"
    )


def _matrix(module: nn.Module | None, colour: str, dim: int, scale: float) -> str:
    if module is None:
        return ""
    if isinstance(module, nn.Identity):
        side = dim * scale
        label, shapes = "identity", f'<path d="M0 0L{side} {side}" stroke="{colour}" stroke-width="1.5"/>'
    else:
        side = module.get_parameter("weight").shape[0] * scale
        blocks = module.heads if isinstance(module, BlockDiagonal) else 1
        step = side / blocks
        label = "full" if blocks == 1 else f"{blocks} blocks"
        shapes = "".join(
            f'<rect x="{n * step}" y="{n * step}" width="{step}" height="{step}" fill="{colour}"/>'
            for n in range(blocks)
        )
    return (
        f'<svg width="{side}" height="{side}" role="img" aria-label="{label}">'
        f'<rect width="{side}" height="{side}" fill="none" stroke="#8888"/>{shapes}</svg>'
    )


def _bar(value: int, column: tuple[int, ...]) -> str:
    return (
        f'<svg width="120" height="8"><rect width="{120 * value / max(column)}" height="8" fill="currentColor" '
        f'opacity="0.45"/></svg>{value:,}<small>{value / column[0]:,.0%} of standard</small>'
    )


def _chart(measure: int, dim: int, heads: int, length: int) -> str:
    """Each kind's cost as a share of standard attention's, against length on a logarithmic axis."""
    left, right, top, bottom, highest = 42, 314, 40, 200, 1.5
    crossing = break_even(dim, heads)[measure]
    shortest, longest = min(LENGTHS[0], length, crossing), max(LENGTHS[-1], length, crossing)

    def x(at: int) -> float:
        return left + (right - left) * math.log(at / shortest) / math.log(longest / shortest)

    def y(share: float) -> float:
        return bottom - (bottom - top) * share / highest

    def text(words: str, across: float, down: float, anchor: str = "middle") -> str:
        return f'<text x="{across:.1f}" y="{down + 4:.1f}" text-anchor="{anchor}">{words}</text>'

    name = AttentionCost._fields[measure].capitalize()
    parts = [text(f"<tspan font-weight='600'>{name}, as a share of standard</tspan>", 0, 8, "start")]
    parts += [text(f"{share:.0%}", left - 6, y(share), "end") for share in (0, 0.5, 1, 1.5)]
    parts += [text(f"{at:,}", x(at), bottom + 12) for at in (16, 64, 256, 1024, 4096)]
    parts += [text("length", x(round(math.sqrt(shortest * longest))), bottom + 28)]
    parts += [f'<path d="M{left} {top}V{bottom}H{right}M{x(length):.1f} {top}V{bottom}" fill="none" stroke="#8888"/>']
    parts += [text(f"now: {length:,}", x(length), top - 10)]
    lengths = [round(shortest * (longest / shortest) ** (step / 80)) for step in range(81)]
    for row, (kind, dashes) in enumerate(zip(KINDS, ["none", "7 3", "2 3", "none", "8 3 2 3"], strict=True)):
        shares = [
            attention_cost(kind, dim, heads, at)[measure] / attention_cost("standard", dim, heads, at)[measure]
            for at in lengths
        ]
        points = " ".join(f"{x(at):.1f},{y(share):.1f}" for at, share in zip(lengths, shares, strict=True))
        colour, width = (ROLES["mix"], 3) if kind == "super" else ("currentColor", 1)
        pen = f'fill="none" stroke="{colour}" stroke-width="{width}" stroke-dasharray="{dashes}"'
        parts += [f'<svg y="{top}" height="{bottom - top}"><polyline transform="translate(0 {-top})" '
                  f'points="{points}" {pen}/></svg>']  # fmt: skip
        parts += [f'<path d="M{right + 8} {top + 40 + 18 * row}h20" {pen}/>']
        parts += [text(kind, right + 32, top + 40 + 18 * row, "start")]
    parts += [f'<circle cx="{x(crossing):.1f}" cy="{y(1):.1f}" r="5" fill="{ROLES["mix"]}" stroke="currentColor"/>']
    parts += [text(f"<tspan font-weight='600'>{crossing:,}</tspan>", x(crossing) - 6, y(1) - 12, "end")]
    return f'<svg width="448" height="238" role="img" aria-label="{name} against length">{"".join(parts)}</svg>'
