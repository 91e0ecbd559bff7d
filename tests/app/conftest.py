"""One real server for all browser tests, started as a user starts it."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import pytest


@pytest.fixture(scope="session")
def launch(tmp_path_factory):
    @contextmanager
    def launched(*arguments, **environment):
        log = tmp_path_factory.mktemp("server") / "log"
        with log.open("w") as file:
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)], stderr=file, env=os.environ | environment
            )
        try:
            while not (found := re.search(r"is at (http://[\d.:]+)\D", log.read_text())):
                with pytest.raises(subprocess.TimeoutExpired):
                    process.wait(0.1)
            yield found[1]
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(20)
        assert "Traceback" not in log.read_text() and process.returncode == 0

    return launched


@pytest.fixture(scope="session")
def server(browser, launch, small_folder):
    with launch("-m", "pkm_explore", "--no-browser", "--model", "tiny", "--model", small_folder) as address:
        yield address


@pytest.fixture
def dead_port():
    """A port of this machine that refuses connections."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


@pytest.fixture
def visit(browser, request):
    """`visit(path, **link)` is a new visitor's page. None may raise an error or load anything from another host."""
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    pages, faults = [], []

    def open_page(path="", at=None, width=1280, **link):
        address = at or request.getfixturevalue("server")
        page = browser.new_context(viewport={"width": width, "height": 720}).new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith((address, "data:", "blob:")) or faults.append(sent.url))
        page.goto(f"{address}/{path}?{urlencode(link)}")
        page.wait_for_selector(".top")
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        faults += page.get_by_test_id("stException").all_inner_texts()
        page.context.close()
    assert not faults


@pytest.fixture
def lagging():
    """Inside `with lagging(page)` the server hears nothing, so every click lands on a picture that is out of date."""

    @contextmanager
    def held_back(page):
        page.wait_for_selector("[data-test-script-state=notRunning]")
        page.evaluate("""() => {
            const [send, held] = [WebSocket.prototype.send, []];
            WebSocket.prototype.send = function (message) { held.push([this, message.slice()]); };
            window.catchUp = () => {
                WebSocket.prototype.send = send;
                for (const [socket, message] of held) socket.send(message);
            };
        }""")
        yield
        page.evaluate("catchUp()")

    return held_back


@pytest.fixture
def handshake():
    """`handshake(address, host)` is the status with which the app answers a page that knows it by the name `host`."""

    def status(address, host):
        url = urlsplit(address)
        headers = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
        headers |= {"Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg==", "Host": host}
        with closing(HTTPConnection(url.netloc)) as connection:
            connection.request("GET", f"{url.path}/_stcore/stream", headers=headers)
            return connection.getresponse().status

    return status
