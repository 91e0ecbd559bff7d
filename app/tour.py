"""The line that leads through a model's examples."""

import streamlit as st

from pkm_explore.views.picture import escape, link

from . import address
from .examples import Example
from .visit import Visit

BESIDE_THE_POINT = ("model", "example", "frame", "unedited")


def tour_line(visit: Visit, path: str) -> str:
    """A finding is stated only while the view that shows it is on screen. After that, the line leads back to it."""
    opening = 0 if path == "" and visit.typed is None else None
    number = address.number("example", len(visit.examples), opening) if visit.examples else None
    if number is None:
        return ""
    example = visit.examples[number]
    if number + 1 < len(visit.examples):
        following = visit.examples[number + 1]
        label, choice = f"Next: {following.question} →", following.choice(number + 1)
    else:
        label, choice = "That was the tour. Now try a text of your own →", {"page": "", "afresh": True, "text": ""}
    onward = link(label, **choice)
    finding = f"<b>{escape(example.question)}</b> {escape(example.finding)}"
    if _is_shown(example, visit, path) and (example.invites_edit or visit.model is visit.original):
        line = f"{finding} {onward}"
    else:
        line = f"{link(f'← Back to: {example.question}', **example.choice(number))} {onward}"
    # The unseen copy keeps the line's height, so that the tokens below do not move away from the pointer.
    spacer = escape(f"{example.question} {example.finding} {label}")
    return f'<p class="finding tour" data-spacer="{spacer}"><span>{line}</span></p>'


def _is_shown(example: Example, visit: Visit, path: str) -> bool:
    asked = {name: value for name, value in st.query_params.items() if name not in BESIDE_THE_POINT}
    view = {name: str(value) for name, value in example.link.items() if name not in BESIDE_THE_POINT}
    if visit.typed is None and example is visit.examples[0]:  # the opening example fills in what the address leaves out
        asked = view | asked
    return view.pop("page", "") == path and asked == view
