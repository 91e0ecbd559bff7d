"""Requests from the browser for what an address cannot say: make an edit, read a file, take this long text.

The browser (mailbox.js) keeps each numbered request in its outbox until it sees the reply. Streamlit may cut a run
short or merge two, but so every request is still carried out exactly once, and in order.
"""

import logging
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from typing import Any, NamedTuple

import streamlit as st

from pkm_explore.errors import UserError

from .catalog import CATALOG
from .fields import Fields
from .history import History
from .jobs import JOBS, SlowWork, StillWorkingError
from .visitor import StillInBrowserError, Visitor

Reply = dict[str, Any]
"""May hold a "message" to show, a choice to "go" to, a file to "download", and edits for the browser to "keep"."""


class Request(NamedTuple):
    fields: Fields
    history: History
    """Of the model that the button was drawn for."""

    def slowly(self, work: SlowWork) -> Any:
        """The result of `work`. Until there is one, the action ends here and is run again later, behind a bar."""
        ticket = self.fields["ticket"]
        job = JOBS.begin(ticket, self.history.edits, work)
        if not wait([job.outcome], timeout=0.2).done:
            raise StillWorkingError(job, ticket)
        return job.outcome.result()


Action = Callable[[Request], Reply | None]
"""It must not call Streamlit, since any such call may end the run and leave the action half done."""


def download(name: str, content: bytes) -> Reply:
    return {"download": {"name": name, "content": b64encode(content).decode()}}


def answer_requests(visitor: Visitor, actions: Mapping[str, Action]) -> None:
    outbox = st.session_state.get("mailbox", {}).get("outbox") or []
    numbers = {fields["number"] for fields in outbox}
    visitor.replies = {number: reply for number, reply in visitor.replies.items() if number in numbers}
    # These come first, as an earlier request may be waiting for what they bring.
    for fields in sorted(map(Fields, outbox), key=lambda fields: fields["action"] not in ("supply", "cancel")):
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


def _answer(visitor: Visitor, actions: Mapping[str, Action], fields: Fields) -> Reply:
    if fields["action"] == "supply":
        visitor.receive(fields["key"], None if fields["content"] is None else b64decode(fields["content"]))
        return {}
    if fields["action"] == "cancel":
        JOBS.cancel(fields["cancelled"])
        return {}
    if fields["action"] == "outdated":  # another tab has stored newer edits
        visitor.forget(fields["key"])
        return {}
    name = CATALOG.name_of(fields["model"])
    if name is None or fields["action"] not in actions:
        raise UserError("This page is from an earlier start of the server. Reload it.")
    history = visitor.history(name, CATALOG.open(name).result())
    before = history.latest
    reply = actions[fields["action"]](Request(fields, history)) or {}
    if history.latest is not before:
        reply["keep"] = {"key": history.key, "content": b64encode(history.as_kept()).decode()}
    return reply
