"""When a model and its twin came to know their facts."""

import math
from itertools import pairwise

import torch
from torch import Tensor

from pkm_explore.analysis.facts.learning_record import LearningRecord
from pkm_explore.views.canvas import BLUE, GREY, INK, PINK, Canvas
from pkm_explore.views.picture import Picture
from pkm_explore.wording import counted

BANDS, CAPTION_WIDTH = 4, 44
COLOURS = {"the model": BLUE, "its twin": PINK}


def learners(record: LearningRecord) -> dict[str, Tensor]:
    """What each knew: (snapshot, fact)."""
    return {"the model": record.known} | ({} if record.twin_known is None else {"its twin": record.twin_known})


def token_count(tokens: int) -> str:
    return f"{tokens / 1e6:.1f} M" if tokens >= 1e5 else f"{tokens:,}"


def fact_timeline(record: LearningRecord, position: int, frame: int) -> Picture:
    """A box for each snapshot, filled if the fact was known then."""
    rows, seen = learners(record), record.tokens_trained.tolist()
    left, width = 76, 410  # so that it fits a phone
    step, floor = (width - left) / len(seen), 4 + 26 * len(rows)
    canvas = Canvas("When the fact was known", width + 2, floor + 20)
    for row, name in enumerate(rows):
        canvas.text(left - 10, 15 + 26 * row, name, "end", 15)
    for number, tokens in enumerate(seen):
        x = left + number * step
        with canvas.item(f"After {tokens:,} tokens", frame=number):
            for row, (name, known) in enumerate(rows.items()):
                knew = bool(known[number, position])
                colour, opacity = (COLOURS[name], 0.6) if knew else (GREY, 0.14)
                canvas.add(
                    "rect", x=x + 2, y=4 + 26 * row, width=step - 4, height=22, rx=3, fill=colour, fill_opacity=opacity
                )
                canvas.text(x + step / 2, 15 + 26 * row, "✓" if knew else "–", "middle")
            if (len(seen) - 1 - number) % math.ceil(CAPTION_WIDTH / step) == 0:
                canvas.caption(min(x + step / 2, width - CAPTION_WIDTH / 2), floor + 11, token_count(tokens), "middle")
    canvas.rect(left + frame * step, 1, step, floor - 1, "none", stroke=INK, stroke_width=2, rx=4)
    return canvas.picture()


def sighting_bands(sightings: Tensor) -> dict[str, Tensor]:
    """The facts in groups by how often training showed them. Each is named, and is a mask (fact,)."""
    low, high = sightings.float().clamp(min=1).quantile(torch.tensor([0.01, 0.999])).log().tolist()
    inner = torch.linspace(low, high, BANDS + 1)[1:-1].exp().round().tolist()
    masks = ((sightings >= start) & (sightings < stop) for start, stop in pairwise([0, *inner, torch.inf]))

    def name(counts: Tensor) -> str:
        extremes = dict.fromkeys(f"{int(count):,}" for count in counts.aminmax())
        return f"{counted(len(counts), 'fact')} seen {' to '.join(extremes)} times"

    return {name(sightings[mask]): mask for mask in masks if mask.any()}


def recall_curves(record: LearningRecord, name: str, facts: Tensor, frame: int) -> Picture:
    """The share of some `facts`, a mask, that was known at each snapshot."""
    canvas, seen = Canvas(f"Recall of facts: {name}", 280, 196), record.tokens_trained.tolist()
    xs = [40 + 228 * tokens / max(seen[-1], 1) for tokens in seen]
    canvas.text(0, 9, name, font_weight=600)
    for share in (0, 0.5, 1):
        canvas.line(40, 164 - 110 * share, 268, 164 - 110 * share, stroke_opacity=0.35)
        canvas.caption(35, 164 - 110 * share, f"{share:.0%}", "end")
    legend = {}
    for learner, known in learners(record).items():
        shares, colour = known[:, facts].float().mean(1).tolist(), COLOURS[learner]
        points = [(x, 164 - 110 * share) for x, share in zip(xs, shares, strict=True)]
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        canvas.add("polyline", points=line, fill="none", stroke=colour, stroke_width=2)
        canvas.add("circle", cx=points[frame][0], cy=points[frame][1], r=5, fill=colour)
        legend[f"{learner} {shares[frame]:.0%}"] = colour
    canvas.legend(0, 31, legend)
    canvas.caption(40, 180, "0", "middle")
    canvas.caption(148, 180, "tokens trained on", "middle")
    canvas.caption(280, 180, token_count(seen[-1]), "end")
    return canvas.picture()
