"""Lists of slots, and one slot's contexts."""

from collections.abc import Callable, Collection
from typing import Any

from pkm_explore.analysis.facts.fact_labels import EMPTY
from pkm_explore.analysis.slot_index.index import AFTER, NO_PASSAGES, Context
from pkm_explore.analysis.slot_index.slots import Found, SlotReport
from pkm_explore.views.canvas import BLUE, RED, Canvas, clipped, printable, svg_text
from pkm_explore.views.charts import Bar, bar_chart
from pkm_explore.views.picture import Picture, choice, escape, link, note

VERBS, FACT_VERBS = ("fires on", "promotes"), ("written for", "holds")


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
    verbs: tuple[str, str] = VERBS,
) -> Picture:
    """Slots with their labels and a bar for each score. `choose(slot)` is what a click on one chooses."""
    most = most or max((abs(row.score) for row in found), default=1) or 1
    rows = []
    for slot, label, score in found:
        is_open = preview is not None and preview.slot == slot
        lines = zip(verbs, label, strict=True)
        words = "".join(f"<span><small>{verb}</small> <bdi>{escape(text)}</bdi></span>" for verb, text in lines if text)
        is_bare = compact or (verbs == FACT_VERBS and not label.promotes)  # such as "empty"
        kinds = "slot chosen" if is_open or slot in selected else "slot"
        rows.append(
            f'<a class="{kinds}" title="{escape(str(label))}"'
            f"{choice(slot=None) if is_open else choice(**choose(slot))}><b>{slot}</b>"
            f'<span class="label">{escape(str(label)) if is_bare else words}</span>'
            f'<span class="bar"><i style="width:{min(abs(score) / most, 1):.0%}"></i></span>'
            f"<small>{escape(figure(score))}</small></a>"
        )
        if preview is not None and is_open:
            rows.append(slot_preview(preview))
    bars = [Bar(f"{slot}: {label}", [score]) for slot, label, score in found]
    flowing = f'<div class="{"slots compact" if compact else "slots"}">{"".join(rows) or note("None.")}</div>'
    return Picture(title, bar_chart(title, bars, {title: BLUE}, figure, 760).svg, flowing)


def slot_preview(report: SlotReport) -> str:
    contexts = context_list(report.strongest[:3], slot=report.slot)
    body = contexts.flowing if report.strongest else note(why_no_contexts(report))
    if report.facts:
        body = fact_list(report)
    opening = link(f"Everything about slot {report.slot} →", "onward", page="slots", slot=report.slot)
    return f'<div class="preview">{body}<p class="links">{opening}{link("Close", slot=None)}</p></div>'


def fact_list(report: SlotReport) -> str:
    """The facts that a slot was written for. The app links each to its Facts page."""
    rows = ((fact, link("ask", "onward", page="facts", ask=fact.prompt)) for fact in report.facts)
    return "".join(f"<p>{escape(fact.prompt)}<b>{escape(fact.answer)}</b> {asking}</p>" for fact, asking in rows)


def why_no_contexts(report: SlotReport) -> str:
    if report.label == EMPTY:
        return "This slot is empty, so reading it adds nothing. It has no contexts, and is not on the map."
    if report.withheld:
        return "Whoever made this page left out this slot's passages and facts, as they may be private."
    if not report.indexed_tokens:
        return "This model has no slot index, so nothing is known of what its slots fire on."
    if report.reads:
        return NO_PASSAGES
    if report.edited:
        return (
            "An edit changed this slot, but edits do not update the index, so it has no passages for it. "
            f"When the index was made, none of its {report.indexed_tokens:,} tokens read this slot."
        )
    return f"This slot never fired in the {report.indexed_tokens:,} indexed tokens."


def context_list(contexts: list[Context], title: str = "Contexts", slot: int | None = None) -> Picture:
    """Aligned on the token that read the slot. If the `slot` is named, the app links each context to Tokens."""
    canvas, rows = Canvas(title, 760, 24 * len(contexts) + 4), []
    for number, context in enumerate(contexts):
        rows.append(_context_row(context, slot))
        before, token, after = map(printable, (context.before, context.token, context.after))
        if len(context.after) == AFTER:
            after += "…"
        y = 14 + 24 * number
        canvas.caption(2, y, f"{context.weight:.2f}")
        canvas.text(500, y, clipped(before[::-1], 450)[::-1], "end")
        marked = f'<tspan fill="{RED}" font-weight="700">{svg_text(token)}</tspan>{svg_text(clipped(after, 180))}'
        canvas.add("text", marked, x=500, y=y + 4.76, font_size=14)
    return canvas.picture("".join(rows))


def _context_row(context: Context, slot: int | None) -> str:
    """Selecting and copying the row gives the passage exactly, so that it fires the slot again when it is pasted."""
    passage = context.before, context.token, context.after
    before, token, after = (escape(part).replace("\n", '<i class="break">\n</i>') for part in passage)
    opening = ""
    if slot is not None:
        last_character = max(len(context.before + context.token) - 1, 0)
        opening = link("open", "onward", page="", text="".join(passage), at=last_character, slot=slot)
    kinds = "after cut" if len(context.after) == AFTER else "after"
    return (
        f'<div class="context"><small>{context.weight:.2f}</small><span class="before"><bdi>{before}</bdi></span>'
        f'<span class="{kinds}"><mark>{token}</mark>{after}</span>{opening}</div>'
    )
