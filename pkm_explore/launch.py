"""Start the app, from the command line or from Python."""

import sys
from importlib import import_module, util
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
    if APP not in sys.modules and not (Path(__file__).parent / "app").is_dir():  # a checkout has it at the top level
        spec = util.spec_from_file_location(APP, Path(__file__).parents[1] / "app" / "__init__.py")
        assert spec is not None
        sys.modules[APP] = util.module_from_spec(spec)
    return import_module(f"{APP}.server").serve(models, port, host, browser, wait)
