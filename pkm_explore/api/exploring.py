"""`explore`: the app's token view in a notebook."""

from typing import TYPE_CHECKING

from pkm_explore.analysis.reading.token_report import PAGE, report_token, telling_token
from pkm_explore.analysis.reading.trace import Trace
from pkm_explore.api.model import Model
from pkm_explore.errors import UserError
from pkm_explore.views.picture import note
from pkm_explore.views.token_view import page_turner, reading_strip, token_panel

if TYPE_CHECKING:
    from pkm_explore.views.token_widget import TokenWidget


def explore(model: Model, text: str, layer: int | None = None) -> "TokenWidget":
    """The app's token view as a notebook widget: click a token, then a slot."""
    from pkm_explore.views.token_widget import TokenWidget

    if not isinstance(model, Model):
        raise UserError("explore takes a model from pkm.load or pkm.wrap")
    slots, tokens = model.slots(layer), model.tokenizer.split(text)
    if not (total := len(tokens.ids)):
        raise UserError("The text is empty")

    order = "distinctive" if model.notice else "strongest"

    def page_at(token: int) -> Trace:
        if not 0 <= token < total:
            raise UserError(f"There is no token {token}: the text has {total}")
        return model.trace(tokens, slots.layer, token // PAGE * PAGE, (token // PAGE + 1) * PAGE)

    def draw(token: int, slot: int | None) -> str:
        trace, preview = page_at(token), None if slot is None else slots.report(slot)
        parts = [
            note(model.notice) if model.notice else "",
            reading_strip(trace, token, total, slot).html,
            page_turner(trace, token, total),
            token_panel(report_token(slots, tokens.ids, trace, token, order), preview),
        ]
        return "".join(parts)

    return TokenWidget(draw, telling_token(page_at(0)))
