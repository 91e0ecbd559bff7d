"""The web server: one to a process, since Streamlit allows no more."""

import errno
import ipaddress
import socket
import sys
import threading
import time
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import streamlit as st
import uvicorn
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketDisconnected
from streamlit.web import bootstrap

from pkm_explore.api import Model
from pkm_explore.errors import UserError

from .catalog import CATALOG
from .footprint import collect_only_new_garbage, spare_memory
from .script import SCRIPT_ROUTE

FIRST_PORT, PORTS_TRIED = 8501, 50
OWN_NAMES = ("localhost", "127.0.0.1", "::1")


class Running(NamedTuple):
    address: str
    server: uvicorn.Server
    thread: threading.Thread


_running: Running | None = None


def serve(models: Sequence[str | Path | Model], port: int | None, host: str, browser: bool, wait: bool) -> str:
    global _running
    listener = None if _running else _listen(host, port)
    owns_the_process = wait and not hasattr(sys, "ps1")  # at a prompt or in a notebook, the user has other work in it
    try:
        names = offer(models, owns_the_process)
    except BaseException:
        if listener:
            listener.close()
        raise
    if _running is None:
        assert listener is not None
        _running = _start(listener, host)
    address = _running.address + (f"/?{urlencode({'model': names[0]})}" if models else "")
    how_to_stop = " (Ctrl-C stops it)" if wait else ""
    print(f"pkm-explore is at {address}{how_to_stop}", file=sys.stderr, flush=True)
    if browser:
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    with suppress(KeyboardInterrupt):
        while wait and _running.thread.is_alive():
            time.sleep(0.3)
    if owns_the_process:  # otherwise it serves on, as it could not start again
        _running.server.should_exit = True
        _running.thread.join(3)
    return address


def offer(models: Sequence[str | Path | Model], owns_the_process: bool) -> list[str]:
    """Load the models, or else the first of the shipped ones, and return their names."""
    if owns_the_process:
        spare_memory()
    names = CATALOG.offer(models or CATALOG.names[:1])
    if owns_the_process:
        CATALOG.when_ready(collect_only_new_garbage)
    return names


def _listen(host: str, port: int | None) -> socket.socket:
    for candidate in range(FIRST_PORT, FIRST_PORT + PORTS_TRIED) if port is None else [port]:
        try:
            return socket.create_server((host, candidate), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise UserError(f"Cannot listen on {host}, port {candidate}: {error.strerror}") from None
    raise UserError(f"Port {candidate} is busy: choose another", settings=["port"])


def _start(listener: socket.socket, host: str) -> Running:
    bound, port = listener.getsockname()[:2]
    app = st.App(page, routes=ROUTES, middleware=MIDDLEWARE)  # first, since it shows Streamlit where config.toml is
    # Not documented, but the public way, `App.run`, takes over the main thread. A test sees that the settings hold.
    bootstrap.load_config_options({"server.address": host, "server.port": port, "server.headless": True})
    largest = st.get_option("server.maxWidgetStateSize") * 2**20
    config = uvicorn.Config(app, log_level="warning", ws_max_size=largest, timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    while not server.started:
        if not thread.is_alive():
            raise UserError("The web server did not start")
        time.sleep(0.02)
    name = socket.gethostname() if ipaddress.ip_address(bound).is_unspecified else f"[{host}]" if ":" in host else host
    return Running(f"http://{name}:{port}", server, thread)


def own_pages_only(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket" and not _is_own_page(Headers(scope=scope)):
            await send({"type": "websocket.close", "code": 1008})
            return
        with suppress(WebSocketDisconnected):  # a tab that closes in mid-answer is no fault, and needs no traceback
            await app(scope, receive, send)

    return guarded


def _is_own_page(headers: Headers) -> bool:
    """Streamlit too would refuse another site's page, but only after asking a web service for our public address.

    A page on localhost may connect, as it does through a tunnel or a local proxy.
    """
    host, listening = headers.get("host", ""), st.get_option("server.address")
    # A server for this machine alone answers to no other name, or a web page could reach it under a name of its own.
    is_private = _is_loopback(listening) and not st.get_option("server.allowedHosts")
    if is_private and urlsplit(f"//{host}").hostname not in (*OWN_NAMES, listening):
        return False
    origin = urlsplit(headers.get("origin", "//localhost"))
    named = (urlsplit(allowed).hostname for allowed in st.get_option("server.corsAllowedOrigins"))
    return origin.netloc == host or origin.hostname in (*OWN_NAMES, *filter(None, named))


@cache
def _is_loopback(host: str | None) -> bool:
    return bool(host) and ipaddress.ip_address(socket.getaddrinfo(host, None)[0][4][0]).is_loopback


def page() -> None:
    from .frame import draw  # only now: a component must be registered while the server runs

    draw()


ROUTES, MIDDLEWARE = [SCRIPT_ROUTE], [Middleware(own_pages_only)]
