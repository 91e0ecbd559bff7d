"""Slots: ways to find a slot on the left, and all about the chosen one on the right."""

import streamlit as st

from pkm_explore.analysis.facts.fact_labels import EMPTY
from pkm_explore.analysis.labels.label import token_list
from pkm_explore.analysis.slot_index.slots import GridLine, SlotReport
from pkm_explore.views.charts import percent, token_chart, weight_histogram
from pkm_explore.views.parts import links
from pkm_explore.views.picture import escape, heading, link, note, side_by_side
from pkm_explore.views.slots import context_list, fact_list, slot_list, why_no_contexts
from pkm_explore.wording import counted

from ..parts import show, tab_bar
from ..visit import Visit
from .slot_facts import resting_facts
from .slot_finders import FINDERS, searched_slot


def sentence(visit: Visit) -> str:
    if visit.slots.holds_facts:
        return "A slot of this memory is either empty or written for some facts. See which, and what reads it."
    return "A slot is a learned vector: see which tokens read it, and what it makes the model say next."


def draw(visit: Visit) -> None:
    slot = searched_slot(visit) if visit.slot is None else visit.slot
    if slot is None:
        slot = visit.read[0] if visit.total else 0
    report = visit.slots.report(slot)
    left, right = st.columns([46, 54], gap="medium")
    with left:
        tab_bar("finders", FINDERS)(visit, slot)
    with right:
        show("slot-detail", _detail(visit, report))
    show("slot-figures", "" if report.label == EMPTY else _charts(report) + _relatives(visit, report))


def _detail(visit: Visit, report: SlotReport) -> str:
    title = f'<h3 class="slot-title">Slot {report.slot}: {escape(str(report.label))}</h3>'
    onward = links(
        link("Light it up in my text", page="", slot=report.slot),
        link("Silence or boost it", page="edit", slots=report.slot),
    )
    if report.facts:
        title += heading("The facts that it was written for", "Each is spread over all the subject's slots.")
        title += fact_list(report)
    elif visit.slots.holds_facts and report.label.fires_on.endswith("…"):
        title += note("It helps to finish an answer of several tokens, once the model has begun it.", "")
    onward += resting_facts(visit, report.slot)
    if not report.reads or report.label == EMPTY:
        return title + note(why_no_contexts(report), "finding") + onward
    assert visit.slots.index is not None
    usage = f"Read {counted(report.reads, 'time')} in {report.indexed_tokens:,} indexed tokens."
    if not visit.slots.holds_facts:
        usage += (
            f" The weights of those reads add up to {report.share * visit.config.slots:.2f} × the average slot's total."
            " Its label is made by rule."
        )
    if not report.strongest:
        return title + note(usage) + onward + note(why_no_contexts(report), "finding")
    credit = f'<details class="note"><summary>Source of the text</summary>{escape(visit.slots.index.source)}</details>'
    parts = [
        title,
        note(usage),
        onward,
        heading("Strongest contexts"),
        context_list(report.strongest, "Strongest contexts", report.slot).html,
    ]
    if report.weaker:
        parts += [
            heading("A random sample of its other reads"),
            context_list(report.weaker, "Weaker contexts", report.slot).html,
        ]
    return "".join([*parts, credit])


def _charts(report: SlotReport) -> str:
    pushes = "On the logit, against a typical slot. The label names only tokens that really came next."
    lists = [
        ("Fires on", "Share of its weight.", report.fires_on, True),
        ("Pushes up most", pushes, report.promotes[:8], False),
        ("Pushes down most", "Later layers may undo either.", report.suppresses[:8], False),
    ]
    columns = [
        heading(title, about) + token_chart(title, rows, shares, 250).html
        for title, about, rows, shares in lists
        if rows
    ]
    if report.reads:
        columns.append(
            heading("Its weights", "How strongly it was read.") + weight_histogram(report.histogram, 330).html
        )
    return side_by_side(*columns)


def _relatives(visit: Visit, report: SlotReport) -> str:
    nearest = slot_list("Nearest by value", visit.slots.nearest(report.slot), most=1, compact=True)
    columns = [heading("Nearest by value", "Slots that say most nearly the same, by cosine.") + nearest.html]
    if report.reads:
        head = max(range(visit.config.heads), key=report.head_shares.__getitem__)
        about = {
            "row": f"This head gives the slot {report.head_shares[head]:.0%} of its weight.",
            "column": "Each head has sub-keys of its own.",
        }
        for name, line in zip(about, visit.slots.grid_lines(report.slot, head) or (), strict=False):
            listed = slot_list(f"Its {name}", line.busiest, percent, compact=True)
            columns.append(
                heading(f"Its {name}: sub-key {line.sub_key} of head {head}", f"Its busiest slots. {about[name]}")
                + listed.html
                + note(_in_common(line))
            )
    return f"<br>{side_by_side(*columns)}"


def _in_common(line: GridLine) -> str:
    if not line.fires_on:
        return "They have no token in common."
    counts = ", ".join(f"{token_list([token])} ({count})" for token, count in line.fires_on)
    return f"Tokens that this head's {line.members} slots here share, and how many fire on each: {counts}."
