"""The box in which the main text is typed, and the strip of its tokens, for the pages that share them."""

from pkm_explore.errors import UserError
from pkm_explore.text.reading import KINDS, read_upload
from pkm_explore.views.picture import note
from pkm_explore.views.token_view import page_turner, reading_strip

from .address import MOST_CHARACTERS
from .forms import box, button, file_chooser, form, setting
from .mailbox import Action, Reply, Request
from .parts import show
from .visit import Visit

UPLOAD_CONTROLS = {"field": "the Field box under Upload", "encoding": "the Encoding box under Upload"}


def text_box(visit: Visit) -> None:
    typing = form(
        box("text", "Text", visit.text, 2, MOST_CHARACTERS, "Type or paste any text"),
        button("Trace", kind="primary"),
        kind="inline bare",
    )
    upload = form(
        file_chooser(f"A {', '.join(KINDS)} file, gzipped or not"),
        setting("field", "Field: the column or key that holds the text", "text"),
        setting("encoding", "Encoding, such as utf-8 or cp1250", "worked out from the file"),
        button("Read the file again", "upload"),
        kind="popover",
    )
    show(
        "text",
        f'<div class="text-box">{typing}<details><summary class="control">Upload</summary>{upload}</details></div>',
    )


def _upload(request: Request) -> Reply:
    (name, content), guesses = request.fields.file(), list[str]()
    field, encoding = (request.fields.text(name).strip() or None for name in ("field", "encoding"))
    try:
        text = read_upload(name, content, field, MOST_CHARACTERS, encoding, guesses.append)
    except UserError as error:
        return {"message": error.pointing_to(UPLOAD_CONTROLS)}
    if not guesses:
        return {"go": {"text": text}}
    return {
        "go": {"text": text},
        "message": f"{' '.join(guesses)} You can name another in {UPLOAD_CONTROLS['encoding']}.",
    }


def strip(visit: Visit, slot: int | None = None) -> bool:
    """False if there is no text, in which case it asks for some."""
    if not visit.total:
        show("strip", note("Type something in the box to see which slots it reads.", "finding"))
        return False
    drawn = reading_strip(visit.trace, visit.token, visit.total, slot, visit.offset)
    show("strip", page_turner(visit.trace, visit.token, visit.total), drawn.html)
    return True


ACTIONS: dict[str, Action] = {"upload": _upload}
