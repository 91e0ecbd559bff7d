"""A visitor of the app without a browser: it speaks Streamlit's protocol, and does the work of app/mailbox.js."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from typing import Any
from urllib.parse import urlencode
from uuid import uuid4

from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.asyncio.client import ClientConnection, connect

Parts = dict[str, str]
"""The HTML of each part of a page, by the key under which the app showed it."""


class LightClient:
    def __init__(self, socket: ClientConnection, store: dict[str, str]) -> None:
        self.socket = socket
        self.store = store
        """What a browser would keep, in base64."""
        self.page, self.link = "", dict[str, Any]()
        """The address."""
        self._outbox: list[dict[str, Any]] = []
        self._numbers = count(1)
        self._mailbox_id = ""

    def post(self, action: str, **fields: Any) -> None:
        """Put a request into the outbox, as a button does."""
        self._outbox.append({**fields, "action": action, "number": next(self._numbers), "ticket": uuid4().hex})

    async def answer(self) -> Parts:
        """The page at `page` and `link`, once every request has its reply."""
        while True:
            sent = list(self._outbox)
            parts, mailbox = await self._run_page()
            self._outbox = [request for request in sent if str(request["number"]) not in mailbox["replies"]]
            for reply in mailbox["replies"].values():
                if "keep" in reply:
                    self.store[reply["keep"]["key"]] = reply["keep"]["content"]
                if "message" in reply:
                    parts["reply"] = reply["message"]
            if key := mailbox["wanted"]:
                self.post("supply", key=key, content=self.store.get(key))
            if sent and not self._outbox:
                await self._run_page()  # a browser reports its empty outbox too, and the server runs the page again
            if not self._outbox:
                return parts

    async def _run_page(self) -> tuple[Parts, dict[str, Any]]:
        asking = BackMsg()
        asking.rerun_script.page_name, asking.rerun_script.query_string = self.page, urlencode(self.link)
        if self._mailbox_id:
            state = json.dumps({"outbox": self._outbox})
            asking.rerun_script.widget_states.widgets.add(id=self._mailbox_id, json_value=state)
        await self.socket.send(asking.SerializeToString())
        parts, mailbox = {}, {}
        while not _ends_the_page(message := ForwardMsg.FromString(await self.socket.recv(False))):
            element = message.delta.new_element
            if element.HasField("exception"):
                raise RuntimeError(f"The app failed with {element.exception.type} on /{self.page} for {self.link}")
            if element.HasField("bidi_component"):
                component = element.bidi_component
                key = component.id.split("-", 2)[2]  # the id is $$ID-digest-key
                (data,) = json.loads(component.json)
                parts[key] = data["html"]
                if key == "mailbox":
                    self._mailbox_id, mailbox = component.id, data
        return parts, mailbox


def _ends_the_page(message: ForwardMsg) -> bool:
    """After slow work the server runs the page once more by itself."""
    return message.HasField("script_finished") and message.script_finished != ForwardMsg.FINISHED_EARLY_FOR_RERUN


@asynccontextmanager
async def light_client(address: str, store: dict[str, str]) -> AsyncIterator[LightClient]:
    stream = f"{address.replace('http', 'ws', 1)}/_stcore/stream"
    async with connect(stream, proxy=None, open_timeout=None, ping_interval=None, max_size=None) as socket:
        yield LightClient(socket, store)
