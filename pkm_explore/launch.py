"""Start the app, from the command line or from Python."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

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
    # A wheel carries the app inside the package. A checkout has it beside the package, so look there too.
    if find_spec(APP) is None:
        import_module("pkm_explore").__path__.append(str(Path(__file__).parents[1]))
    return import_module(f"{APP}.server").serve(models, port, host, browser, wait)
