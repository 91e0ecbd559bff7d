"""Pieces of a page. Text reaches the browser through these, escaped, and never through Streamlit's Markdown."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import streamlit as st

from pkm_explore.views.parts import switch
from pkm_explore.views.picture import escape

from . import address
from .script import SCRIPT_LOADER

Content = TypeVar("Content")
_component = st.components.v2.component("pkm", js=SCRIPT_LOADER)


def show(key: str, *html: str, on_outbox_change: Callable[[], None] | None = None, **more: Any) -> None:
    """Draw one part of the page. It takes along what it was drawn for, so the browser can tell when it is behind."""
    drawn_for = {**st.session_state["drawn_for"], "link_characters": address.LINK_CHARACTERS}
    state: dict[str, Any] = {"on_outbox_change": on_outbox_change} if on_outbox_change else {}
    # In a list, since Streamlit would search a dict for data frames, and load pandas and Arrow to do so.
    _component(key=key, data=[{"html": "".join(html), **drawn_for, **more}], **state)


def tab_bar(key: str, tabs: Mapping[str, tuple[str, Content]]) -> Content:
    """Show a bar of tabs, given as {name: (title, content)}, and return the content of the open one."""
    current = address.option("tab", tabs)
    show(key, switch("tab", {name: title for name, (title, _) in tabs.items()}, current, kind="tabs"))
    return tabs[current][1]


def figures(named: dict[str, str]) -> str:
    cells = (f"<div><b>{escape(figure)}</b><small>{escape(name)}</small></div>" for name, figure in named.items())
    return f'<div class="figures">{"".join(cells)}</div>'


def table(header: Sequence[str], rows: Iterable[Sequence[str]], kind: str = "") -> str:
    """The cells are HTML."""
    head = "".join(f"<th>{cell}</th>" for cell in header)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="sideways"><table class="{kind}"><tr>{head}</tr>{body}</table></div>'
