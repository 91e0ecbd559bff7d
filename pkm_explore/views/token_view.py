"""The main view: a text, and what its chosen token read. The app's first page and `pkm.explore` both show it."""

from pkm_explore.analysis.comparison import likeness
from pkm_explore.analysis.labels import shown
from pkm_explore.analysis.slots import SlotReport
from pkm_explore.analysis.token_report import PAGE, TokenReport
from pkm_explore.analysis.trace import Trace
from pkm_explore.views.canvas import ORANGE
from pkm_explore.views.charts import prediction_chart
from pkm_explore.views.grids import read_grid
from pkm_explore.views.picture import Picture, escape, heading, link, side_by_side
from pkm_explore.views.slots import slot_list, slot_preview
from pkm_explore.views.tokens import token_strip

STRONGEST = 5


def quoted(token: str) -> str:
    return f"“{shown(token)}”"


def reading_strip(trace: Trace, token: int, total: int, slot: int | None = None) -> Picture:
    """Coloured by how much each token reads `slot`, or without one by how much it reads like the chosen token."""
    place = {"chosen": token, "start": trace.start, "total": total}
    if slot is not None:
        weights = trace.weight_on(slot).tolist()
        return token_strip(trace.tokens, weights, f"weight on slot {slot}", colour=ORANGE, **place)  # type: ignore[arg-type]
    shared = likeness(trace, trace, token - trace.start).tolist()
    legend = f"share of its reads in common with {quoted(trace.tokens[token - trace.start])}"
    return token_strip(trace.tokens, shared, legend, **place)  # type: ignore[arg-type]


def page_turner(trace: Trace, total: int) -> str:
    """Nothing if `trace` is the whole text."""
    if len(trace.tokens) == total:
        return ""
    stop = trace.start + len(trace.tokens)
    back = link("« First", token=0) + link("‹ Previous", token=trace.start - PAGE) if trace.start else ""
    on = link("Next ›", token=stop) + link("Last »", token=total - 1) if stop < total else ""
    return f'<p class="links">{back}<span>Tokens {trace.start:,} to {stop - 1:,} of {total:,}</span>{on}</p>'


def token_panel(report: TokenReport, preview: SlotReport | None = None, beside_title: str = "") -> str:
    name, strongest = quoted(report.token), report.found[:STRONGEST]
    listed = slot_list(
        "Strongest slots", strongest, most=max(*(row.score for row in report.found), 0.3), preview=preview
    ).html
    if preview is not None and all(row.slot != preview.slot for row in strongest):
        listed += heading(f"Slot {preview.slot}: {preview.label}") + slot_preview(preview)
    kind = "most distinctive" if report.distinctive else "strongest"
    title = f"Weights of the {len(strongest)} {kind} slots that {name} reads"
    chosen = None if preview is None else preview.slot
    return side_by_side(
        f"<h4>{escape(title)} {beside_title}</h4>{listed}",
        heading(f"All {report.slots.numel()} on the grid")
        + read_grid(report.slots, report.weights, report.sub_keys, chosen).html,
        heading(f"What comes after {name}?") + prediction_chart(report.predictions).html,
        widths="minmax(0, 1fr) 230px minmax(0, 340px)",
    )
