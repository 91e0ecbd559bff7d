"""The box in which the main text is typed, and the strip of its tokens, for the pages that share them."""

import streamlit as st

from pkm_explore.errors import UserError
from pkm_explore.text.reading import KINDS, read_upload
from pkm_explore.views.picture import note
from pkm_explore.views.token_view import page_turner, reading_strip

from . import address
from .parts import show
from .visit import Visit


def text_box(visit: Visit) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        st.text_area(
            "Text",
            height=68,
            placeholder="Type or paste any text",
            label_visibility="collapsed",
            **address.linked("text", visit.text, address.set_text),
        )
        st.button("Trace", type="primary")  # leaving the box is what sends the text
        with st.popover("Upload"):
            st.text_input("The field or column that holds the text, if not “text”", key="field", on_change=_upload)
            st.file_uploader(f"A {', '.join(KINDS)} file, gzipped or not", key="upload", on_change=_upload)


def _upload() -> None:
    if file := st.session_state.get("upload"):
        try:
            field = st.session_state["field"] or None
            address.set_text(read_upload(file.name, file.getvalue(), field, address.MOST_CHARACTERS))
        except UserError as error:
            address.complain(str(error).replace("with --field", "in the box under Upload"))


def strip(visit: Visit, slot: int | None = None) -> bool:
    """False if there is no text, in which case it asks for some."""
    if not visit.total:
        show("strip", note("Type something in the box to see which slots it reads.", "finding"))
        return False
    drawn = reading_strip(visit.trace, visit.token, visit.total, slot)
    show("strip", page_turner(visit.trace, visit.total), drawn.html, arrow_keys=True)
    return True
