"""The button that downloads the token view as an exported page. The page is made only when it is pressed."""

from functools import partial

import streamlit as st

from pkm_explore.api.exporting import exported_page, is_all_private, private_parts
from pkm_explore.errors import UserError
from pkm_explore.text.page_limits import check_page_text
from pkm_explore.views.picture import heading, note

from ..parts import show
from ..sharing import LONG_TURN
from ..visit import Visit


def page_download(visit: Visit) -> None:
    title, model, text, layer = heading("A page to hand out"), visit.model, visit.text, visit.layer
    try:
        check_page_text(text, visit.total)
    except UserError as error:
        show("export", title, note(f"{error}."))
        return

    def made(include_private: bool) -> str:
        with LONG_TURN:
            return exported_page(model, text, layer, include_private)

    about = "One file in which anyone can click this text's tokens and their top slots, with no server or network."
    buttons = {"Download as a web page": False}
    if is_all_private(model):
        about += " This model's weights hold its owner's facts, which any page of it could give away."
        buttons = {"Download with what may be private": True}
    elif left_out := private_parts(model, layer):
        about += f" It leaves out what may be private: {'; '.join(left_out)}."
        buttons["Download with what may be private"] = True
    show("export", title, note(f"{about} A long text takes a while."))
    with st.container(horizontal=True):
        for label, include_private in buttons.items():
            st.download_button(label, partial(made, include_private), "page.html", "text/html", on_click="ignore")
