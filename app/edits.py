"""Making edits, and the list of them with Undo, Remove, Reset, Save and Load."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from pkm_explore.api import Model
from pkm_explore.editing.teaching import ConflictError
from pkm_explore.errors import UserError
from pkm_explore.views.picture import heading, note
from pkm_explore.wording import counted

from . import address
from .fields import Fields
from .forms import button, file_chooser, form
from .history import EditStep, History, Version
from .jobs import Progress, SlowWork
from .mailbox import Action, Reply, Request, download
from .parts import show

MOST_OFFERED = 4


class Edited(NamedTuple):
    model: Model
    """The very model that was given, if nothing was changed."""
    reply: Reply | None = None
    review: Any = None
    erases: bool = False
    """It took out a fact of the visitor's own, whose words the earlier requests must not keep."""
    line: str = ""
    """For the list of edits, if the app can say more than the model's own record does."""


Edit = Callable[[Model, Fields], Edited | SlowWork]
"""Slow work ends in an `Edited` too. It must depend on nothing but its arguments, as it may be made again."""


def edits_panel(history: History) -> None:
    """The buttons come before the list, so that they stay under the pointer as it grows and shrinks."""
    edits = history.latest.steps
    buttons = form(
        undo_button(history),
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
    listed = [
        form(
            note(f"{place}. {'; '.join(step.lines)}", ""),
            button("Remove", "remove", "small", removed=step.fields.get("number")),
            kind="inline edit",
        )
        for place, step in enumerate(edits, 1)
    ]
    show("edit-buttons", heading("Your edits"), buttons)
    show("edits", *listed or [note("None yet. Those that you apply hold on every page, and stay in this browser.")])
    show("edit-file", loading)


def undo_button(history: History) -> str:
    return button("Undo", "undo", enabled=history.can_undo, repeatable=True)


def replace_buttons(action: str, **fields: Any) -> list[str]:
    """After a refusal to teach, a button for each stored fact that the new one could take the place of."""
    prompts = address.short_text("conflict", "").splitlines()
    return [
        button(f"Teach it in place of “{prompt}”", action, "wordy", replaced=prompt, then={"conflict": None}, **fields)
        for prompt in prompts
    ]


def actions_for(edits: Mapping[str, Edit]) -> dict[str, Action]:
    """An action for each of these edits, and those of the list's buttons."""
    repeatable = {**edits, "load_edits": lambda model, fields: Edited(model.load_edits(fields.file()[1]))}
    return {name: partial(_make, edit) for name, edit in edits.items()} | {
        "undo": partial(_undo, repeatable),
        "remove": partial(_remove, repeatable),
        "reset": _reset,
        "save_edits": lambda request: download("edits.safetensors", request.history.model.edits_as_bytes()),
        "load_edits": _load,
    }


def _make(edit: Edit, request: Request) -> Reply | None:
    history = request.history
    try:
        made = edit(history.model, request.fields)
    except ConflictError as error:
        return {
            "message": str(error),
            "go": {"conflict": "\n".join(fact.prompt for fact in error.facts[:MOST_OFFERED])},
        }
    edited: Edited = request.slowly(made) if isinstance(made, SlowWork) else made
    if edited.erases:
        history.versions.append(history.loaded(edited.model.edits_as_bytes(), request.fields["number"]))
    elif edited.model is not history.model:
        step = EditStep(request.fields, _described(history.model, edited))
        history.versions.append(Version(edited.model, (*history.latest.steps, step), edited.review))
    return edited.reply


def _described(before: Model, edited: Edited) -> tuple[str, ...]:
    if edited.line:
        return (edited.line,)
    return edited.model.edits[len(before.edits) :] or ("Noted a fact that already held, to guard it",)


def _undo(edits: Mapping[str, Edit], request: Request) -> None:
    history = request.history
    if len(history.versions) > 1:
        history.versions.pop()
    elif history.latest.steps:  # as after a reload, when only the last version is at hand
        versions = _remade(edits, request, history.latest.steps[:-1])
        history.versions.clear()
        history.versions.extend(versions)


def _remove(edits: Mapping[str, Edit], request: Request) -> None:
    history = request.history
    others = tuple(step for step in history.latest.steps if step.fields.get("number") != request.fields["removed"])
    if others != history.latest.steps:
        history.versions.append(_remade(edits, request, others)[-1])


def _remade(edits: Mapping[str, Edit], request: Request, steps: tuple[EditStep, ...]) -> list[Version]:
    """The versions on the way to `steps`. An edit depends on those before it, so it cannot simply be subtracted."""
    start = request.history.nearest_to(steps)
    remaining = steps[len(start.steps) :]

    def remake(progress: Progress) -> list[Version]:
        def advance(done: int, share: float) -> None:
            progress((done + share) / len(remaining))

        versions = [start]
        for done, step in enumerate(remaining):
            before = versions[-1]
            try:
                made = edits[step.fields["action"]](before.model, step.fields)
                if isinstance(made, SlowWork):
                    made = made.run(partial(advance, done))
            except UserError as error:
                raise error.within(f"Nothing was changed, as “{step.lines[0]}” could not be made again") from error
            assert isinstance(made, Edited)
            if made.model is not before.model:
                lines = step.lines if step.fields["action"] == "load_edits" else _described(before.model, made)
                versions.append(Version(made.model, (*before.steps, step._replace(lines=lines)), made.review))
            advance(done, 1)
        return versions

    return request.slowly(SlowWork("Making the other edits again", remake)) if remaining else [start]


def _reset(request: Request) -> None:
    if request.history.latest.steps:
        request.history.versions.append(Version(request.history.original))


def _load(request: Request) -> Reply:
    history, (_, content) = request.history, request.fields.file()
    if history.edits and not request.fields.get("replace"):
        raise UserError("The file would replace the edits that you have just made. Press Replace to go ahead.")
    history.versions.append(history.loaded(content, request.fields["number"]))
    return {"go": {"slots": ""}}
