"""`app` and `download`."""

import sys
from typing import Annotated

from typer import Option


def app(
    model: Annotated[
        list[str] | None, Option(help="tiny, distilgpt2 or a model folder, to open on. May be given several times.")
    ] = None,
    port: Annotated[int | None, Option(min=1, max=65535, help="By default 8501, or the next that is free.")] = None,
    host: Annotated[str, Option(help="The address to listen on. 0.0.0.0 serves your whole network.")] = "127.0.0.1",
    browser: Annotated[bool, Option(help="Open a browser window.")] = True,
) -> None:
    """Open the explorer in a browser."""
    from pkm_explore.launch import serve

    serve(*(model or []), port=port, host=host, browser=browser)


def download() -> None:
    """Fetch the base models of the shipped grafts, so that they open without a network."""
    from pkm_explore.models.folder import SHIPPED, base_of

    for name, folder in SHIPPED.items():
        if base := base_of(folder):
            base.download()
        print(f"{name} is ready to use offline", file=sys.stderr)
