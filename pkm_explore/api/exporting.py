"""`export`: the app's token view as one HTML file."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from pkm_explore.analysis.facts.withholding import has_private_weights, has_shipped_weights, was_taught, withholding
from pkm_explore.analysis.reading.token_report import PAGE, report_tokens, telling_token, token_with_facts
from pkm_explore.analysis.reading.trace import trace_tokens
from pkm_explore.analysis.slot_index.slots import SlotReport, Slots
from pkm_explore.api.model import Model
from pkm_explore.errors import UserError
from pkm_explore.models.tokenizer import Tokens
from pkm_explore.progress import progress_bar
from pkm_explore.text.new_files import new_file
from pkm_explore.text.page_limits import check_page_name, check_page_text
from pkm_explore.views.page import PageView, clickable_page
from pkm_explore.views.picture import note
from pkm_explore.views.token_page import introduction, reading_guide, source_notes, token_page_view
from pkm_explore.views.token_view import LISTED
from pkm_explore.wording import counted


def export(model: Model, text: str, path: str | Path, layer: int | None = None, include_private: bool = False) -> None:
    """Write a new HTML file in which any token of the text, and any of its top slots, can be clicked.

    It needs no server and no network. Unless `include_private` is set, it quotes no passage of an index that you
    built, and nothing on it depends on what you have taught the model.
    """
    path = Path(path).expanduser()
    check_page_name(path)
    page = exported_page(model, text, layer, include_private, show_progress=True)
    with new_file(path) as file:
        file.write(page)


def exported_page(
    model: Model, text: str, layer: int | None = None, include_private: bool = False, show_progress: bool = False
) -> str:
    """What `export` writes."""
    if not isinstance(model, Model):
        raise UserError("export takes a model from pkm.load or pkm.wrap")
    if isinstance(text, str):  # the tokenizer refuses anything else
        check_page_text(text)
    tokens = model.tokenizer.split(text)
    if not tokens.ids:
        raise UserError("The text is empty")
    check_page_text(text, len(tokens.ids))
    slots = _shown_slots(model, layer, include_private)
    above = introduction(model.name, slots, len(slots.model.edits.history))
    below = reading_guide(slots, listing_order(model, slots)) + about_model(model, layer, include_private)
    views = token_views(model, slots, tokens)
    if show_progress:
        views = _behind_a_bar(views, len(tokens.ids))
    return clickable_page(f"Inside the memory of {model.name}", views, above, below)


def _behind_a_bar(views: Iterator[PageView], tokens: int) -> Iterator[PageView]:
    with progress_bar("Drawing", "token", tokens) as bar:
        for view in views:
            if view.chosen["slot"] is None:
                bar.update()
            yield view


def token_views(model: Model, slots: Slots, tokens: Tokens) -> Iterator[PageView]:
    """For each token, the view with no slot open and one for each of its top slots. The one to open on comes first."""
    total, order = len(tokens.ids), listing_order(model, slots)

    @cache
    def preview(slot: int) -> SlotReport:
        return slots.report(slot, brief=True)

    for start in range(0, total, PAGE):
        trace = trace_tokens(slots.model, tokens, slots.layer, start, start + PAGE)
        reports = dict(enumerate(report_tokens(slots, tokens.ids, trace, order, LISTED), start))
        opening = token_with_facts(trace, slots.filled) if slots.holds_facts else telling_token(trace)
        for token, report in ({opening: reports[opening]} | reports).items():
            yield token_page_view(trace, token, total, report, None)
            for found in report.found:
                yield token_page_view(trace, token, total, report, preview(found.slot))


def listing_order(model: Model, slots: Slots) -> str:
    """In a graft, a few slots that most tokens read would top every list by weight."""
    return "distinctive" if model.notice and slots.index is not None and not slots.holds_facts else "strongest"


def private_parts(model: Model, layer: int | None = None) -> list[str]:
    """In words, what a page leaves out unless it is told to include it."""
    has = {
        "the passages of the slot index": withholding(model.slots(layer)).passages_withheld,
        "the model's edits, which taught it something": was_taught(model.core),
        "what the edits were": bool(model.edits) and not was_taught(model.core),
    }
    return [part for part, is_there in has.items() if is_there]


def is_all_private(model: Model) -> bool:
    """Whether its weights hold its owner's facts, so that a page can be made only with `include_private`."""
    return has_private_weights(model.core, model.folder)


def about_model(model: Model, layer: int | None = None, include_private: bool = False) -> str:
    """The foot of a page: what the model is, what was done to it, and whose words the page quotes."""
    notes = [model.notice] if model.notice else []
    if include_private and model.edits:
        notes.append(f"Its {counted(len(model.edits), 'edit')}: {'; '.join(model.edits)}.")
    if not include_private and (left_out := private_parts(model, layer)):
        notes.append(f"This page leaves out what may be private: {'; '.join(left_out)}.")
    sources = source_notes(_shown_slots(model, layer, include_private), has_shipped_weights(model.folder))
    return "".join(map(note, [*notes, *sources]))


def _shown_slots(model: Model, layer: int | None, include_private: bool) -> Slots:
    if include_private:
        return model.slots(layer)
    if is_all_private(model):
        raise UserError(
            "This model's weights hold your own facts, and any page of it could give them away",
            settings=["include_private"],
        )
    return withholding(model.slots(layer))
