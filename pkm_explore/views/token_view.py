"""The main view: a text, and what its chosen token read. The app's first page and `pkm.explore` both show it."""

from pkm_explore.analysis.labels.label import shown
from pkm_explore.analysis.reading.comparison import likeness
from pkm_explore.analysis.reading.token_report import PAGE, TokenReport
from pkm_explore.analysis.reading.trace import Trace
from pkm_explore.analysis.slot_index.slots import SlotReport
from pkm_explore.views.canvas import BLUE, ORANGE
from pkm_explore.views.charts import percent, prediction_chart
from pkm_explore.views.grids import read_grid
from pkm_explore.views.picture import Picture, heading, link, note, side_by_side, turn
from pkm_explore.views.slots import FACT_VERBS, VERBS, slot_list, slot_preview
from pkm_explore.views.tokens import token_strip

LISTED = 5
NEXT_TO_NOTHING = 0.05  # of a token's weight


def quoted(token: str) -> str:
    return f"“{shown(token)}”"


def reading_strip(
    trace: Trace, token: int, total: int, slot: int | None = None, offset: int = 0, savable: bool = True
) -> Picture:
    """Coloured by how much each token reads `slot`, or without one by how much it reads like the chosen token."""
    if slot is None:
        values, colour = likeness(trace, trace, token - trace.start), BLUE
        legend = f"share of its reads in common with {quoted(trace.tokens[token - trace.start])}"
    else:
        values, colour, legend = trace.weight_on(slot), ORANGE, f"weight on slot {slot}"
    return token_strip(
        trace.tokens,
        values.tolist(),
        legend,
        chosen=token,
        start=trace.start,
        total=total,
        colour=colour,
        offset=offset,
        savable=savable,
    )


def page_turner(trace: Trace, token: int, total: int) -> str:
    """Nothing if `trace` is the whole text. The count comes last, so that its changing length moves no link."""
    if len(trace.tokens) == total:
        return ""
    turns = [
        link("« First", "button", token=0),
        turn("‹ Previous", "token", token, -PAGE, total - 1),
        turn("Next ›", "token", token, PAGE, total - 1),
        link("Last »", "button", token=total - 1),
    ]
    count = f"Tokens {trace.start:,} to {trace.start + len(trace.tokens) - 1:,} of {total:,}"
    return f'<p class="links">{"".join(turns)}<span>{count}</span></p>'


def _emptiness(report: TokenReport) -> str:
    name, share = quoted(report.token), report.share_on_written
    if share == 0:
        return note(f"{name} reads only empty slots, so the memory adds nothing at this token.", "finding")
    if share < NEXT_TO_NOTHING:
        return note(
            f"{name} reads almost only empty slots: written ones get {percent(share)} of its weight.", "finding"
        )
    return ""


def token_panel(report: TokenReport, preview: SlotReport | None = None) -> str:
    """For a page that shows nothing else of the token."""
    return side_by_side(
        slots_read(report, preview),
        grid_of_reads(report, None if preview is None else preview.slot),
        heading(f"What comes after {quoted(report.token)}?") + prediction_chart(report.predictions).html,
        widths="minmax(0, 1fr) 230px minmax(0, 340px)",
    )


def slots_read(report: TokenReport, preview: SlotReport | None = None, where: str = "") -> str:
    best = report.found[:LISTED]
    if report.order == "effect":
        title = f"What {quoted(report.predictions[0].token)} owes to each slot{where}, in nats"
        figure = "{:+.2f}".format
    else:
        kind = "most distinctive" if report.order == "distinctive" else "strongest"
        title, figure = f"The {len(best)} {kind} slots that {quoted(report.token)} reads{where}", "{:.2f}".format
    most = max(*(row.score for row in best), 0.3)
    verbs = VERBS if report.written is None else FACT_VERBS
    listed = _emptiness(report) + slot_list(title, best, figure, most=most, preview=preview, verbs=verbs).html
    if preview is not None and all(row.slot != preview.slot for row in best):
        listed += heading(f"Slot {preview.slot}: {preview.label}") + slot_preview(preview)
    return heading(title) + listed


def grid_of_reads(report: TokenReport, chosen: int | None) -> str:
    grid = read_grid(report.slots, report.weights, report.sub_keys, chosen, written=report.written)
    return heading(f"All {report.slots.numel()} on the grid") + grid.html
