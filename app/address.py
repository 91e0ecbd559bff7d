"""Reading the page's address, which holds all that a link restores. A bad value gets a message and the default.

Only the browser writes the address (links.js). An answer from here could arrive after a newer click, and undo it.
"""

from collections.abc import Collection
from typing import TypeVar

import streamlit as st

from pkm_explore.errors import UserError

LINK_CHARACTERS, MOST_CHARACTERS = 2_000, 200_000
Default = TypeVar("Default")


def complain(message: str, about: str | None = None) -> None:
    """Show a message at the top of the page. The next click drops the name that it is `about` from the address."""
    st.session_state["complaints"][message] = about


def number(name: str, count: int, default: Default) -> int | Default:
    """From 0 to `count` − 1."""
    if name not in st.query_params:
        return default
    try:
        return checked_number(name, st.query_params[name], count)
    except UserError as error:
        complain(str(error), name)
        return default


def checked_number(name: str, asked: str, count: int) -> int:
    if asked.isascii() and asked.isdigit() and len(asked) < 12 and int(asked) < count:
        return int(asked)
    raise UserError(f"There is no {name.replace('_', ' ')} “{asked[:40]}”: choose from 0 to {count - 1}.")


def option(name: str, options: Collection[str]) -> str:
    """The first option is the default."""
    asked = st.query_params.get(name)
    if asked is not None and asked not in options:
        complain(f"There is no {name} “{asked[:40]}”: choose from {', '.join(options)}.", name)
    return asked if asked is not None and asked in options else next(iter(options))


def short_text(name: str, default: str) -> str:
    asked = st.query_params.get(name, default)
    if len(asked) <= LINK_CHARACTERS:
        return asked
    complain(f"The link's “{name}” is longer than the limit of {LINK_CHARACTERS:,} characters.", name)
    return default
