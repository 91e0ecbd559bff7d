"""Start the app, from the command line, from Python or from JupyterLab."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pkm_explore.api import Model

APP = "pkm_explore.app"


def serve(
    *models: "str | Path | Model",
    port: int | None = None,
    host: str = "127.0.0.1",
    browser: bool = True,
    wait: bool = True,
) -> str:
    """Open the explorer on some models, offered beside the shipped ones, and return its address.

    With `wait=False`, as in a notebook, it serves in the background. A later call adds its models to the same server.
    """
    return app_server().serve(models, port, host, browser, wait)


def app_server() -> ModuleType:
    """A wheel carries the app inside the package. A checkout has it beside the package, so look there too."""
    if find_spec(APP) is None:
        import_module("pkm_explore").__path__.append(str(Path(__file__).parents[1]))
    return import_module(f"{APP}.server")


def jupyter_tile() -> dict[str, Any]:
    """How jupyter-server-proxy starts the app from JupyterLab's launcher. It finds this through an entry point."""
    return {
        "command": [sys.executable, "-m", "pkm_explore", "--no-browser", "--port", "{port}"],
        "timeout": 120,
        "launcher_entry": {"title": "pkm-explore", "icon_path": Path(__file__).with_name("icon.svg")},
        # The app answers only to this machine's names. Jupyter has already checked the login and the page's origin.
        "request_headers_override": {"Host": "localhost:{port}", "Origin": "http://localhost:{port}"},
        "environment": {"STREAMLIT_SERVER_MAX_UPLOAD_SIZE": "7"},  # the proxy passes on no message above 10 MB
    }
