"""A drawing of a model: a token's way up through its layers, and what each memory adds on the way."""

import math
from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

from pkm_explore.analysis.prediction import Contrast
from pkm_explore.models.graft import Graft
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.pretrained_network import PretrainedNetwork
from pkm_explore.models.transformer import Transformer
from pkm_explore.views.canvas import BLUE, GREY, INK, ORANGE, Canvas, clipped
from pkm_explore.views.charts import percent
from pkm_explore.views.picture import Picture
from pkm_explore.views.token_view import quoted

WIDTH, LINE, GAP, MEMORY_HEIGHT = 290, 22, 11, 44
MOST_LAYERS_APART = 4  # in a deeper model, neighbouring layers without a memory share a box
FULL_BAR = 5  # nats that a memory adds to the first choice


class Storey(NamedTuple):
    caption: str
    memory: int | None
    """The number of its memory's layer, if it has one."""


def storeys(model: LanguageModel) -> list[Storey]:
    """From the bottom up. Of a wrapped module, only the memories are known."""
    network = model.network
    if isinstance(network, Transformer):
        count, rest = network.config.layers, "attention, feed-forward" if network.config.memory_beside else "attention"
    elif isinstance(network, Graft):
        count, rest = len(network.blocks), "attention, feed-forward" if network.config.beside else "attention"
    elif isinstance(network, PretrainedNetwork):
        count, rest = len(network.blocks), "its own parts"
    else:
        return [Storey(f"part {layer} of your module", layer) for layer in model.memories]
    found = []
    for _, group in groupby(range(count), lambda n: n if n in model.memories or count <= MOST_LAYERS_APART else None):
        first, *others = group
        if first in model.memories:
            found.append(Storey(f"layer {first}: {rest} and", first))
        else:
            name = f"layers {first} to {others[-1]}" if others else f"layer {first}"
            found.append(Storey(f"{name}: attention and feed-forward", None))
    return found


def model_drawing(model: LanguageModel, token: str, first_choice: Mapping[int, Contrast], chosen: int) -> Picture:
    """`first_choice` has, for each memory's layer, the likeliest next token with that memory and with it silenced."""
    canvas, best = Canvas("The token's way through the model", WIDTH, 0), first_choice[chosen]
    said = clipped(quoted(best.token), 110)
    canvas.text(WIDTH / 2, 9, f"predicts {said}, {percent(best.probability)}", "middle", 15, font_weight=600)
    y = 20.0
    for caption, layer in reversed(storeys(model)):
        _arrow_up(canvas, y)
        y += GAP
        height = LINE if layer is None else LINE + MEMORY_HEIGHT + 4
        canvas.rect(1, y, WIDTH - 2, height, GREY, fill_opacity=0.14, rx=5)
        canvas.caption(9, y + LINE / 2, caption)
        if layer is not None:
            with canvas.item(f"Show the memory in layer {layer}", by_keyboard=True, layer=layer):
                _memory(canvas, y + LINE, model.memories[layer].config.slots, first_choice[layer], layer == chosen)
        y += height
    _arrow_up(canvas, y)
    canvas.text(WIDTH / 2, y + GAP + 10, clipped(quoted(token), WIDTH), "middle", 15, font_weight=600)
    canvas.height = y + GAP + 22
    return canvas.picture()


def _memory(canvas: Canvas, y: float, slots: int, best: Contrast, is_chosen: bool) -> None:
    nats = math.log(best.probability / max(best.baseline, 1e-30))
    outline = {"stroke": INK, "stroke_width": 2} if is_chosen else {"stroke": BLUE}
    canvas.rect(7, y, WIDTH - 14, MEMORY_HEIGHT, BLUE, fill_opacity=0.22 if is_chosen else 0.08, rx=4, **outline)
    canvas.text(15, y + 11, f"a memory of {slots:,} slots", font_weight=600)
    now, silenced = percent(best.probability), percent(best.baseline)
    change = "stays at" if now == silenced else "falls to" if nats > 0 else "rises to"
    canvas.text(15, y + 28, f"silenced, {clipped(quoted(best.token), 110)} {change} {silenced}")
    canvas.rect(15, y + 37, (WIDTH - 30) * min(abs(nats) / FULL_BAR, 1), 4, BLUE if nats > 0 else ORANGE)


def _arrow_up(canvas: Canvas, y: float) -> None:
    canvas.add("path", d=f"M{WIDTH / 2} {y + GAP}V{y + 1}m-4 5l4 -5l4 5", fill="none", stroke=INK, stroke_width=1.5)
