"""Lists of slots, and one slot's contexts."""

from collections.abc import Callable, Collection
from typing import Any

from pkm_explore.analysis.index import AFTER, Context
from pkm_explore.analysis.slots import Found, SlotReport
from pkm_explore.views.canvas import BLUE, RED, Canvas, clipped, printable, svg_text
from pkm_explore.views.charts import Bar, bar_chart
from pkm_explore.views.picture import Picture, choice, escape, link, note


def slot_list(
    title: str,
    found: list[Found],
    figure: Callable[[float], str] = "{:.2f}".format,
    *,
    most: float | None = None,
    preview: SlotReport | None = None,
    compact: bool = False,
    selected: Collection[int] = (),
    choose: Callable[[int], dict[str, Any]] = lambda slot: {"slot": slot},
) -> Picture:
    """Slots with their labels and a bar for each score. `choose(slot)` is what a click on one chooses."""
    most = most or max((abs(row.score) for row in found), default=1) or 1
    rows = []
    for slot, label, score in found:
        is_open = preview is not None and preview.slot == slot
        lines = [("fires on", label.fires_on), ("promotes", label.promotes)]
        words = "".join(f"<span><small>{verb}</small> <bdi>{escape(text)}</bdi></span>" for verb, text in lines if text)
        rows.append(
            f'<a class="slot{" chosen" * (is_open or slot in selected)}" title="{escape(str(label))}"'
            f"{choice(slot=None) if is_open else choice(**choose(slot))}><b>{slot}</b>"
            f'<span class="label">{escape(str(label)) if compact else words}</span>'
            f'<span class="bar"><i style="width:{min(abs(score) / most, 1):.0%}"></i></span>'
            f"<small>{escape(figure(score))}</small></a>"
        )
        if preview is not None and is_open:
            rows.append(slot_preview(preview))
    bars = [Bar(f"{slot}: {label}", [score]) for slot, label, score in found]
    flowing = f'<div class="slots{" compact" * compact}">{"".join(rows) or note("None.")}</div>'
    return Picture(title, bar_chart(title, bars, {title: BLUE}, figure, 760).svg, flowing)


def slot_preview(report: SlotReport) -> str:
    body = context_list(report.strongest[:3]).flowing if report.strongest else note(why_no_contexts(report))
    opening = link(f"Everything about slot {report.slot} →", "onward", page="slots", slot=report.slot)
    return f'<div class="preview">{body}<p class="links">{opening}{link("Close", slot=None)}</p></div>'


def why_no_contexts(report: SlotReport) -> str:
    if not report.indexed_tokens:
        return "This model has no slot index, so nothing is known of what its slots fire on."
    return f"This slot never fired in the {report.indexed_tokens:,} indexed tokens."


def context_list(contexts: list[Context], title: str = "Contexts") -> Picture:
    """Aligned on the token that read the slot."""
    canvas, rows = Canvas(title, 760, 24 * len(contexts) + 4), []
    for number, (before, token, after, weight) in enumerate(contexts):
        before, token, after = printable(before), printable(token), printable(after) + "…" * (len(after) == AFTER)
        rows.append(
            f'<div class="context"><small>{weight:.2f}</small><span class="before"><bdi>{escape(before)}</bdi></span>'
            f'<span class="after"><mark>{escape(token)}</mark>{escape(after)}</span></div>'
        )
        y = 14 + 24 * number
        canvas.caption(2, y, f"{weight:.2f}")
        canvas.text(500, y, clipped(before[::-1], 450)[::-1], "end")
        marked = f'<tspan fill="{RED}" font-weight="700">{svg_text(token)}</tspan>{svg_text(clipped(after, 180))}'
        canvas.add("text", marked, x=500, y=y + 4.76, font_size=14)
    return canvas.picture("".join(rows))
