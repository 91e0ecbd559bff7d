"""The parts of the app that need no browser."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from app.server import own_pages_only
from app.visitor import UNDO_STEPS, History


def test_undo_always_takes_back_one_edit(small):
    history = History(small)
    for slot in range(UNDO_STEPS + 5):
        history.add(history.model.silence([slot]))
    counts = []
    while history.can_undo:
        history.undo()
        counts.append(len(history.model.edits))
    assert counts == list(range(UNDO_STEPS + 4, 4, -1))


@pytest.mark.parametrize(
    ("origin", "admitted"),
    [("http://class.test:8501", True), ("http://localhost:9000", True), ("http://other.test", False), ("null", False)],
)
def test_only_the_apps_own_pages_reach_streamlit(origin, admitted):
    reached, sent = [], []

    async def streamlit(scope, receive, send):
        reached.append(scope)

    async def send(message):
        sent.append(message["type"])

    scope = {"type": "websocket", "headers": [(b"host", b"class.test:8501"), (b"origin", origin.encode())]}
    with ThreadPoolExecutor(1) as thread:  # Playwright may hold this thread's event loop
        thread.submit(asyncio.run, own_pages_only(streamlit)(scope, None, send)).result()
    assert (len(reached), sent) == ((1, []) if admitted else (0, ["websocket.close"]))


@pytest.mark.browser
def test_streamlit_takes_our_settings(server):
    """They reach it through an undocumented function. One of them refuses any name but this machine's own."""

    def status(host):
        connection = HTTPConnection(server.removeprefix("http://"))
        handshake = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
        handshake |= {"Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg==", "Host": host}
        connection.request("GET", "/_stcore/stream", headers=handshake)
        answer = connection.getresponse().status
        connection.close()
        return answer

    assert (status("localhost"), status("other.test")) == (101, 403)
