"""Requests from the browser for what an address cannot say: make an edit, read a file, take this long text.

The browser (mailbox.js) keeps each numbered request in its outbox until it sees the reply. Streamlit may cut a run
short or merge two, but so every request is still carried out exactly once, and in order.
"""

import logging
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import streamlit as st

from pkm_explore.errors import UserError

from .catalog import CATALOG
from .jobs import BackgroundJob, StillWorkingError, Work
from .visitor import History, StillInBrowserError, Visitor

UPLOAD_MEGABYTES = 25
Reply = dict[str, Any]
"""May hold a "message" to show, a choice to "go" to, a file to "download", and edits for the browser to "keep"."""


@dataclass(frozen=True)
class Request:
    fields: dict[str, Any]
    """The button's own fields, the address and the form's boxes, all as they were at the click."""
    history: History
    """Of the model that the button was drawn for."""
    jobs: dict[int, BackgroundJob]

    def slowly(self, title: str, work: Work) -> Any:
        """The result of `work`. Until there is one, the action ends here and is run again later, behind a bar."""
        number = self.fields["number"]
        if number not in self.jobs:
            self.jobs[number] = BackgroundJob(title, work)
        if not self.jobs[number].outcome.done():
            raise StillWorkingError(self.jobs[number])
        return self.jobs.pop(number).outcome.result()

    def text(self, name: str) -> str:
        return str(self.fields.get(name, ""))

    @property
    def layer(self) -> int | None:
        return next((layer for layer in self.history.original.layers if str(layer) == self.text("layer")), None)

    def file(self) -> tuple[str, bytes]:
        """The name and content of the form's file."""
        if not isinstance(file := self.fields.get("file"), dict):
            raise UserError("Choose a file first.")
        return file["name"], b64decode(file["content"])


Action = Callable[[Request], Reply | None]
"""It must not call Streamlit, since any such call may end the run and leave the action half done."""


def download(name: str, content: bytes) -> Reply:
    return {"download": {"name": name, "content": b64encode(content).decode()}}


def answer_requests(visitor: Visitor, actions: Mapping[str, Action]) -> None:
    outbox = st.session_state.get("mailbox", {}).get("outbox") or []
    numbers = {fields["number"] for fields in outbox}
    visitor.replies = {number: reply for number, reply in visitor.replies.items() if number in numbers}
    # What the browser supplies comes first, as an earlier request may be waiting for it.
    for fields in sorted(outbox, key=lambda fields: fields["action"] != "supply"):
        if fields["number"] not in visitor.replies:
            try:
                reply = _answer(visitor, actions, fields)
            except UserError as error:
                reply = {"message": str(error)}
            except (StillInBrowserError, StillWorkingError):
                raise
            except Exception:  # left unanswered, it would break every later run too
                logging.getLogger(__name__).exception(f"The request “{fields['action']}” failed")
                reply = {"message": "That failed, through a fault in the app. The server's log has the details."}
            visitor.replies[fields["number"]] = reply


def _answer(visitor: Visitor, actions: Mapping[str, Action], fields: dict[str, Any]) -> Reply:
    if fields["action"] == "supply":
        visitor.receive(fields["key"], None if fields["content"] is None else b64decode(fields["content"]))
        return {}
    if fields["action"] == "forget":  # another tab has stored newer edits
        visitor.forget(fields["key"])
        return {}
    name = CATALOG.name_of(fields["model"])
    if name is None or fields["action"] not in actions:
        raise UserError("This page is from an earlier start of the server. Reload it.")
    history = visitor.history(name, CATALOG.open(name).result())
    before = history.model
    reply = actions[fields["action"]](Request(fields, history, visitor.jobs)) or {}
    if history.model is not before:
        reply["keep"] = {"key": history.key, "content": b64encode(history.model.edits_as_bytes()).decode()}
    return reply
