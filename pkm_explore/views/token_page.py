"""The token view in an exported page, with the words that a reader needs who has never seen the app."""

from pkm_explore.analysis.reading.token_report import TokenReport
from pkm_explore.analysis.reading.trace import Trace
from pkm_explore.analysis.slot_index.slots import SlotReport, Slots
from pkm_explore.views.page import PageView
from pkm_explore.views.parts import links
from pkm_explore.views.picture import escape, heading, note, turn
from pkm_explore.views.token_view import page_turner, reading_strip, token_panel
from pkm_explore.wording import counted

ATLAS_CREDIT = (
    "The facts come from GeoNames (geonames.org, CC BY 4.0), the Unicode CLDR (Unicode licence) and the package "
    "periodictable (public domain). We dropped the accents of names, and the wordings are our own."
)
MADE_WITH = "Made with pkm-explore. Every figure was computed by the model when this page was written."


def token_page_view(trace: Trace, token: int, total: int, report: TokenReport, preview: SlotReport | None) -> PageView:
    slot = None if preview is None else preview.slot
    # A comma is too narrow for a finger, but can be stepped to.
    steps = (turn(label, "token", token, by, total - 1) for label, by in (("‹ Token", -1), ("Token ›", 1)))
    parts = [
        links(*steps),  # above the text, whose height varies
        page_turner(trace, token, total),
        reading_strip(trace, token, total, slot, savable=False).html,
        token_panel(report, preview),
    ]
    return PageView({"token": token, "slot": slot}, "".join(parts))


def introduction(name: str, slots: Slots, edits: int = 0) -> str:
    config = slots.model.memories[slots.layer].config
    kind = "Some hold facts, and the rest are empty." if slots.holds_facts else "A slot is a learned vector."
    lead = (
        f"This language model has a memory of {config.slots:,} slots. {kind} The text is cut into tokens, and "
        f"each reads {config.heads * config.k} slots. Click or tap a token, and then one of its slots."
    )
    edited = note(f"The figures are those of the model after {counted(edits, 'edit')}.", "finding") if edits else ""
    return f"<h1>Inside the memory of {escape(name)}</h1>{note(lead, '')}{edited}"


def reading_guide(slots: Slots, order: str) -> str:
    config = slots.model.memories[slots.layer].config
    if slots.holds_facts:
        labels = "A slot is named by the subject that it was written for, and by the answers that it holds."
        opened = "An open slot lists its facts."
    else:
        labels = (
            "A slot fires on the words at which it is read most, and promotes the tokens that it makes likelier to "
            "come next. Labels are made by rule, and are only a first guess. A hyphen, as in ‑ing, continues a word."
        )
        opened = "An open slot shows passages of other texts that read it strongly."
    ranking = " The list favours distinctive slots: those that few other tokens read." if order == "distinctive" else ""
    terms = {
        "Colours.": "Blue tokens read the same slots as the outlined one. While a slot is open, orange ones read it.",
        "Weights.": f"The memory is searched by {counted(config.heads, 'head')}. Each finds {config.k} slots, and "
        f"gives them weights that sum to 1. The figure beside a slot is its weight, added over the heads.{ranking}",
        "Labels.": f"{labels} {opened}",
        "The grid.": f"The slots lie in {config.sub_keys} rows and {config.sub_keys} columns. Each mark is one read, "
        "and a larger mark has more weight.",
        "What comes after.": "These are the model's chances for the next token. “Memory silenced” means that the "
        "memory's output is replaced by its average.",
        "Keys.": "Tab to the text, and move with ← and →. Tab on to a slot, and open it with Enter.",
    }
    listed = "".join(f"<dt>{term}</dt><dd>{escape(meaning)}</dd>" for term, meaning in terms.items())
    return f"{heading('How to read this page')}<dl>{listed}</dl>"


def source_notes(slots: Slots, is_shipped: bool) -> list[str]:
    """Sentences that name the sources of what a page quotes."""
    sentences = [ATLAS_CREDIT] if is_shipped and slots.holds_facts else []
    if slots.index is not None and slots.index.has_passages:
        sentences.append(f"About the passages that slots show: {slots.index.source.rstrip('.')}.")
    return [*sentences, MADE_WITH]
