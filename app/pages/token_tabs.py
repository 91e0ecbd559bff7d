"""The tabs under the first screen of Tokens. Only the open one is computed."""

from collections.abc import Callable

import streamlit as st

from pkm_explore.analysis.interventions import SlotEffect
from pkm_explore.analysis.reading.comparison import likeness, overlap
from pkm_explore.analysis.reading.token_report import PAGE
from pkm_explore.analysis.reading.trace import Trace
from pkm_explore.views.charts import effect_chart
from pkm_explore.views.grids import busiest_slots, token_slot_heatmap
from pkm_explore.views.picture import heading, note, side_by_side
from pkm_explore.views.slots import slot_list
from pkm_explore.views.token_view import grid_of_reads, quoted
from pkm_explore.views.tokens import token_strip

from .. import address
from ..forms import box, button, form
from ..parts import show
from ..reading import Reading
from ..sharing import LONG_TURN, remembered
from ..visit import Visit
from .page_download import page_download

HEATMAP_TOKENS, EFFECT_SLOTS, DOWNLOAD_TOKENS = 32, 6, 8_192


def _heads(visit: Visit) -> None:
    report, columns = visit.report, []
    chosen = [] if visit.slot is None else [visit.slot]
    for head, (slots, weights) in enumerate(zip(report.slots.tolist(), report.weights.tolist(), strict=True)):
        found = visit.slots.as_read(zip(slots, weights, strict=True))
        listed = slot_list(f"Head {head}", found, most=float(report.weights.max()), compact=True, selected=chosen)
        columns.append(heading(f"Head {head}") + listed.html)
    form = "names what its slot fires on" if visit.slots.feeds_later_layers else f"reads “{visit.label_form}”"
    about = (
        f"The memory is searched by {visit.config.heads} heads. Each finds its own {visit.config.k} slots for "
        f"{quoted(visit.piece)}, with weights that sum to 1. A label {form}. "
        "A hyphen, as in ‑ing, marks a token that continues a word."
    )
    lists = "".join(side_by_side(*columns[first : first + 2]) for first in range(0, len(columns), 2))
    show("heads", note(about), side_by_side(lists, grid_of_reads(report, visit.slot), widths="minmax(0, 1fr) 230px"))


def _coloured(visit: Visit, values: list[float], legend: str, most: float = 1) -> str:
    """The main text once more, in other colours."""
    tokens, start = visit.trace.tokens, visit.trace.start
    return token_strip(
        tokens, values, legend, chosen=visit.token, start=start, total=visit.total, most=most, offset=visit.offset
    ).html


def _gains(reading: Reading, start: int) -> list[float]:
    return reading.model.memory_help(reading.tokens, reading.layer, start, start + PAGE).tolist()


def _help(visit: Visit) -> None:
    trace, gains = visit.trace, remembered(_gains, visit.reading, visit.trace.start)
    legend = "nats gained on the token that follows: blue where the memory helped, orange where it hurt"
    about = (
        "How much likelier the true next token is than with the memory silenced, so that it gives only its mean. "
        f"At {quoted(visit.piece)}: {gains[visit.token - trace.start]:+.2f} nats; +0.69 would be twice as likely."
    )
    show("help", note(about), _coloured(visit, gains, legend, most=3))


def _heatmap(visit: Visit) -> None:
    # The columns come in fixed blocks, so that a click does not slide them away under the pointer.
    block = (visit.token - visit.trace.start) // HEATMAP_TOKENS * HEATMAP_TOKENS
    part = visit.trace.part_around(visit.trace.start + block + HEATMAP_TOKENS // 2, HEATMAP_TOKENS)
    slots = busiest_slots(part)
    about = f"The {len(slots)} slots that these {len(part.tokens)} tokens read most. Click a cell to choose it."
    show(
        "heatmap", note(about), token_slot_heatmap(part, slots, visit.slots.labels(slots), visit.token, visit.slot).html
    )


def _measured(reading: Reading, token: int, slots: tuple[int, ...]) -> tuple[int, list[SlotEffect]]:
    model, ids, so_far = reading.model, reading.tokens.ids, reading.tokens.first(token + 1)
    target = ids[token + 1] if token + 1 < len(ids) else int(model.log_probabilities(so_far).argmax())
    return target, model.slot_effects(so_far, target, slots, reading.layer)


def _effects(visit: Visit) -> None:
    slots = visit.read[:EFFECT_SLOTS]
    target, effects = remembered(_measured, visit.reading, visit.token, tuple(slots))
    kind = "true" if visit.token + 1 < visit.total else "likeliest"
    about = (
        f"Each of the top slots is removed in turn from what {quoted(visit.piece)} reads. A bar shows how much "
        f"log-probability the {kind} next token, {quoted(visit.model.tokenizer.vocabulary[target])}, owes to it. "
        "The controls show how far chance alone can move it, so trust only a bar that stands out from all of them."
    )
    show("effects", note(about), effect_chart(effects, visit.slots.labels(slots)).html)


def _traced(reading: Reading, text: str) -> Trace:
    return reading.model.trace(text, reading.layer, 0, PAGE)


def _compare(visit: Visit) -> None:
    text = address.short_text("other", f"The word {visit.piece.strip()} is in this sentence too.")
    label = f"A second text (its first {PAGE} tokens are shown)"
    show("other", form(box("other", label, text), button("Compare"), kind="inline"))
    first, place, second = visit.trace, visit.token - visit.trace.start, remembered(_traced, visit.reading, text)
    if not second.tokens:
        show("compare", note("Type a second text to compare with."))
        return
    alike = likeness(second, first, place)
    other = address.number("other_token", len(second.tokens), int(alike.argmax()))
    names, common = (quoted(visit.piece), quoted(second.tokens[other])), overlap(first, place, second, other)

    def listed(title: str, rows: list[tuple[int, float, float]], weight: Callable[..., float]) -> str:
        found = visit.slots.labelled((row[0], weight(row[1:])) for row in rows[:8])
        return heading(f"{title}: {len(rows)}") + slot_list(title, found, most=0.5, compact=True).html

    legend = "in common with the other text's chosen token"
    show(
        "compare",
        side_by_side(
            _coloured(visit, likeness(first, second, other).tolist(), legend),
            token_strip(second.tokens, alike.tolist(), legend, chosen=other, name="other_token").html,
        ),
        note(
            f"{names[0]} on the left and {names[1]} on the right share {common.shared_weight:.0%} of their weight.", ""
        ),
        side_by_side(
            listed("Only on the left", common.only_first, max),
            listed("Shared", common.shared, min),
            listed("Only on the right", common.only_second, max),
        ),
    )


def _download(visit: Visit) -> None:
    reading, start = visit.reading, visit.token // DOWNLOAD_TOKENS * DOWNLOAD_TOKENS
    stop = min(start + DOWNLOAD_TOKENS, visit.total)

    def traced() -> Trace:
        with LONG_TURN:
            return reading.model.trace(reading.tokens, reading.layer, start, stop)

    about = "Every token's slots and weights, head by head."
    if stop - start < visit.total:
        about += f" The file holds tokens {start:,} to {stop - 1:,}; for a whole long text, run pkm-explore trace."
    show("download", note(about))
    with st.container(horizontal=True):
        st.download_button("Download CSV", lambda: traced().to_csv_bytes(), "trace.csv", on_click="ignore")
        st.download_button("Download JSON", lambda: traced().to_json(), "trace.json", on_click="ignore")
    page_download(visit)


TABS = {
    "heads": ("By head", _heads),
    "help": ("Where the memory helped", _help),
    "heatmap": ("Tokens × slots", _heatmap),
    "effects": ("Each slot's effect", _effects),
    "compare": ("Two texts", _compare),
    "download": ("Download", _download),
}
