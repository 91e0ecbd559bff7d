"""Edit: change what slots say. Edits belong to one visitor and lie over the shared model."""

from functools import partial

import streamlit as st

from pkm_explore.errors import UserError
from pkm_explore.models.edit_file import edits_to_bytes
from pkm_explore.views.picture import heading, note

from .. import address
from ..parts import show, tab_bar
from ..visit import Version, Visit
from . import edit_scaling, edit_teaching

TABS = {"scale": ("Silence or boost slots", edit_scaling), "teach": ("Teach a fact", edit_teaching)}


def sentence(visit: Visit) -> str:
    return "Change what slots say, and see what the model does. Your edits are yours alone."


def draw(visit: Visit) -> None:
    tab = tab_bar("tabs", TABS)
    work, history = st.columns([78, 22], gap="medium")
    with history:
        edits = [note(f"{number}. {edit}", "") for number, edit in enumerate(visit.model.edits, 1)]
        show("edits", heading("Your edits"), *edits or [note("None yet. Those that you apply hold on every page.")])
        unedited = len(visit.versions) == 1
        with st.container(horizontal=True):
            st.button("Undo", on_click=visit.undo, disabled=unedited)
            st.button(
                "Reset", on_click=visit.add_version, args=[Version(visit.original)], disabled=not visit.model.edits
            )
            saved = partial(edits_to_bytes, visit.model.core)
            st.download_button("Save", saved, "edits.safetensors", on_click="ignore", disabled=not visit.model.edits)
        st.file_uploader("Load saved edits", key="edit-file", on_change=_load, args=[visit])
    with work:
        tab.draw(visit)


def _load(visit: Visit) -> None:
    if file := st.session_state["edit-file"]:
        try:
            visit.add_version(Version(visit.original.load_edits(file.getvalue())))
            address.update(slots="")
        except UserError as error:
            address.complain(str(error))
