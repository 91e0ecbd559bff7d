"""`app`, and the commands that find base models: `download` and `relink`."""

import gc
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def app(
    model: Annotated[
        list[str] | None,
        Option(help="scholar, tiny, distilgpt2, atlas or a model folder to open. May be given many times."),
    ] = None,
    port: Annotated[int | None, Option(min=1, max=65535, help="By default 8501, or the next that is free.")] = None,
    host: Annotated[str, Option(help="The address to listen on. 0.0.0.0 serves your whole network.")] = "127.0.0.1",
    browser: Annotated[bool, Option(help="Open a browser window.")] = True,
) -> None:
    """Open the explorer in a browser."""
    from pkm_explore.launch import serve

    gc.disable()  # until the models are ready. A launch makes little garbage, and would spend 2 s searching for it
    try:
        serve(*(model or []), port=port, host=host, browser=browser)
    finally:
        gc.enable()


def download() -> None:
    """Fetch the base models of the shipped grafts, so that they open without a network."""
    from pkm_explore.models.folder import SHIPPED, base_of

    for name, folder in SHIPPED.items():
        if base := base_of(folder):
            base.download()
        print(f"{name} is ready to use offline", file=sys.stderr)


def relink(
    model: Annotated[str, Argument(help="A model folder that was grafted into a base model in a folder.")],
    base: Annotated[Path, Argument(help="The folder where that base model is now.")],
) -> None:
    """Say where a model's base has moved to. Every command on this machine then finds it there."""
    from pkm_explore.models import folder

    folder.relink(folder.find_folder(model), base)
    print(f"{model} now finds its base model in {base}", file=sys.stderr)
