"""The page's address, which holds all that a link restores. A bad value gets a message and the default."""

import hashlib
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import streamlit as st

LINK_CHARACTERS, MOST_CHARACTERS = 2_000, 200_000
LONG_TEXTS_KEPT = 4
Default = TypeVar("Default")


def complain(message: str) -> None:
    """Show a message at the top of the page, until the next click."""
    st.session_state.setdefault("complaints", []).append(message)


def number(name: str, count: int, default: Default) -> int | Default:
    """From 0 to `count` − 1."""
    asked = st.query_params.get(name)
    found = None if asked is None else checked_number(name, asked, count)
    return default if found is None else found


def checked_number(name: str, asked: str, count: int) -> int | None:
    """None, with a message, unless `asked` is a number from 0 to `count` − 1."""
    if asked.isascii() and asked.isdigit() and len(asked) < 12 and int(asked) < count:
        return int(asked)
    complain(f"There is no {name.replace('_', ' ')} “{asked[:40]}”: choose from 0 to {count - 1}.")
    return None


def option(name: str, options: Collection[str]) -> str:
    """The first option is the default."""
    asked = st.query_params.get(name)
    if asked is not None and asked not in options:
        complain(f"There is no {name} “{asked[:40]}”: choose from {', '.join(options)}.")
    return asked if asked is not None and asked in options else next(iter(options))


def short_text(name: str, default: str) -> str:
    asked = st.query_params.get(name, default)
    if len(asked) <= LINK_CHARACTERS:
        return asked
    complain(f"The link's “{name}” is longer than the limit of {LINK_CHARACTERS:,} characters.")
    return default


def update(**changes: Any) -> None:
    """As one step of the browser's history. None unsets a name."""
    merged = {"model": st.session_state.get("model"), **st.query_params.to_dict(), **changes}
    st.query_params.from_dict({name: str(value) for name, value in merged.items() if value is not None})


def text() -> str | None:
    """The main text, or None if the address has none."""
    if "long" not in st.query_params:
        return st.query_params.get("text")
    kept = st.session_state.get("long_texts", {}).get(st.query_params["long"])
    if kept is None:
        complain(f"This link's text was longer than the {LINK_CHARACTERS:,} characters a link carries. Paste it again.")
    return kept or ""


def set_text(new: str) -> None:
    """A text too long for a link stays with this visitor, and the address holds its digest."""
    if len(new) > MOST_CHARACTERS:
        complain(f"That text has {len(new):,} characters, and the limit is {MOST_CHARACTERS:,}. It was not traced.")
        return
    digest = None
    if len(new) > LINK_CHARACTERS:
        digest = hashlib.sha256(new.encode(errors="replace")).hexdigest()[:8]
        others = [pair for pair in st.session_state.get("long_texts", {}).items() if pair[0] != digest]
        st.session_state["long_texts"] = dict([*others, (digest, new)][-LONG_TEXTS_KEPT:])
    update(text=None if digest else new, long=digest, token=None, example=None)


def follow(key: str, value: Any) -> None:
    """Set a widget to a value from the address whenever that changes, as on Back, or a new page draws it blank."""
    shown = value, st.session_state.get("page")
    if key not in st.session_state or st.session_state.get(f"{key}-shown") != shown:
        st.session_state[key], st.session_state[f"{key}-shown"] = value, shown


def linked(name: str, value: Any, write: Callable[[Any], None] | None = None) -> dict[str, Any]:
    """Arguments that tie a widget to the address: it shows `value`, and a change goes to `write` or under `name`."""
    key, state = f"linked-{name}", st.session_state
    follow(key, value)
    return {"key": key, "on_change": lambda: write(state[key]) if write else update(**{name: state[key]})}
