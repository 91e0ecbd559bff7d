"""Boxes and buttons. They are plain HTML, so a click takes along exactly what the boxes hold at that moment."""

import json
from typing import Any

from pkm_explore.views.picture import escape

from .address import LINK_CHARACTERS


def form(*parts: str, kind: str = "") -> str:
    """Enter in one of its boxes presses its first button."""
    return f'<form class="{kind}">{"".join(parts)}</form>'


def box(name: str, label: str, value: str, lines: int = 1, most: int = LINK_CHARACTERS, hint: str = "") -> str:
    """A box that shows `value`. What is typed in it goes into the address under `name` at the next click or Enter."""
    shared = f'name="{name}" data-linked data-most="{most}" placeholder="{escape(hint)}" dir="auto" autocomplete="off"'
    if lines == 1:
        control = f'<input {shared} value="{escape(value)}">'
    else:  # a parser drops the first line end in a text area
        control = f'<textarea {shared} aria-label="{escape(label)}" rows="{lines}">\n{escape(value)}</textarea>'
    return _labelled(label, control)


def slider(name: str, label: str, value: int, count: int) -> str:
    """From 0 to `count` − 1. It writes to the address as it moves."""
    return _labelled(label, f'<input type="range" name="{name}" data-linked max="{count - 1}" value="{value}">')


def setting(name: str, label: str, hint: str = "") -> str:
    """A box that stays out of the address. It goes only with the requests of its form's buttons."""
    return _labelled(label, f'<input name="{name}" placeholder="{escape(hint)}" autocomplete="off">')


def file_chooser(label: str, at_once: bool = True) -> str:
    """The file goes with its form's requests. With `at_once`, choosing it presses the form's first button."""
    return _labelled(label, f'<input type="file" name="file" required{" data-at-once" if at_once else ""}>')


def button(label: str, action: str | None = None, kind: str = "", enabled: bool = True, **fields: Any) -> str:
    """A press asks the server to run `action` (see mailbox.py). Without one, it only sends the boxes to the address.

    `fields` go with the request, unless the address or a box of the form has a newer value under the same name.
    The browser reads three of them: `then` is a choice to make at once, a `repeatable` button counts a double click
    twice, and a `slow` request outlasts a reload.
    """
    request = f' data-request="{escape(json.dumps({"action": action, **fields}))}"' if action else ""
    # Not `disabled`, which would drop the focus from a button that has just been pressed.
    return f'<button class="control {kind}" aria-disabled="{json.dumps(not enabled)}"{request}>{escape(label)}</button>'


def search_button(label: str, drops: str) -> str:
    """A press sends its form's boxes to the address, changed or not, and takes the name `drops` out of it."""
    return f'<button class="control" data-drops="{drops}">{escape(label)}</button>'


def _labelled(label: str, control: str) -> str:
    return f"<label><span>{escape(label)}</span>{control}</label>"
