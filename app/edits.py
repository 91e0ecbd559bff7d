"""The list of a visitor's edits, with Undo, Reset, Save and Load. Any page that edits the model can show it."""

from pkm_explore.errors import UserError
from pkm_explore.views.picture import heading, note
from pkm_explore.wording import counted

from .forms import button, file_chooser, form
from .mailbox import Action, Reply, Request, download
from .parts import show
from .visitor import History


def edits_panel(history: History) -> None:
    """The buttons come before the list, so that they stay under the pointer as it grows and shrinks."""
    edits = history.edits
    buttons = form(
        button("Undo", "undo", enabled=history.can_undo, repeatable=True),
        button("Reset", "reset", enabled=bool(edits)),
        button("Save", "save_edits", enabled=bool(edits)),
        kind="inline",
    )
    loading = form(
        file_chooser("Load saved edits", at_once=not edits),
        button(f"Replace my {counted(len(edits), 'edit')} with this file", "load_edits", replace=True)
        if edits
        else button("Load", "load_edits"),
    )
    listed = [note(f"{number}. {edit}", "") for number, edit in enumerate(edits, 1)]
    show("edit-buttons", heading("Your edits"), buttons)
    show("edits", *listed or [note("None yet. Those that you apply hold on every page, and stay in this browser.")])
    show("edit-file", loading)


def _load(request: Request) -> Reply:
    history, (_, content) = request.history, request.file()
    if history.edits and not request.fields.get("replace"):
        raise UserError("The file would replace the edits that you have just made. Press Replace to go ahead.")
    history.add(history.original.load_edits(content))
    return {"go": {"slots": ""}}


ACTIONS: dict[str, Action] = {
    "undo": lambda request: request.history.undo(),
    "reset": lambda request: request.history.add(request.history.original),
    "save_edits": lambda request: download("edits.safetensors", request.history.model.edits_as_bytes()),
    "load_edits": _load,
}
