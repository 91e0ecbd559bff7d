"""The parts of the app that need no browser."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.server import own_pages_only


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
def test_streamlit_takes_our_settings(server, handshake):
    """They reach it through an undocumented function. On a private address, it answers only to this machine's names."""
    assert (handshake(server, "localhost"), handshake(server, "other.test")) == (101, 403)
