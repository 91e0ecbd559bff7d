"""A question put to a fact memory: the answer with and without it, and the tokens whose reads gave the answer."""

import math

from pkm_explore.analysis.fact_report import FactReport, Said
from pkm_explore.views.charts import percent
from pkm_explore.views.picture import Picture, escape
from pkm_explore.views.tokens import token_strip

LEAST_FULL_COLOUR = 5  # nats, so that a read which adds next to nothing stays pale


def spoken(said: Said) -> str:
    """A stored answer stands alone. Any other text breaks off with dots."""
    text = " ".join(said.text.split())
    return text if said.is_stored else f"{text}…" if text else "(a blank)"


def answer_cards(report: FactReport) -> str:
    cards = [
        ("With the memory", report.said, report.attribution.with_memory),
        ("Without it", report.said_without_memory, report.attribution.silenced),
    ]
    drawn = (
        f'<div class="{"answer stored" if said.is_stored else "answer"}"><small>{title}</small>'
        f"<b>{escape(spoken(said))}</b>"
        f"<small>“{escape(report.answer.strip() or '↵')}” gets {escape(percent(math.exp(nats)))}</small></div>"
        for title, said, nats in cards
    )
    return f'<div class="answers">{"".join(drawn)}</div>'


def giving_strip(report: FactReport) -> Picture:
    gains = [round(nats, 2) for nats in report.attribution.by_token]
    most = max(LEAST_FULL_COLOUR, *(math.ceil(abs(nats)) for nats in gains))
    legend = "nats that its reads add to the answer"
    return token_strip(report.attribution.tokens, gains, legend, most=most, name=None)
