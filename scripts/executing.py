"""Executes a notebook of the course as a learner would: in an empty folder, and offline unless it fetches a model."""

import copy
import os
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import nbformat
import psutil
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

from pkm_explore.course.materials import Lesson, lessons
from pkm_explore.course.saving import WIDGET

NEED_THE_HUB = ("10-",)
PLOTLY = "application/vnd.plotly.v1+json"
INTERACTIVE = "*When you run the notebook, this part is interactive.*"


class Executed(NamedTuple):
    notebook: nbformat.NotebookNode
    peak_bytes: int


def chosen_lessons() -> list[Lesson]:
    """All of them, or those that LESSONS names, as in `make site LESSONS="2 3"`."""
    numbers = [int(number) for number in os.environ.get("LESSONS", "").split()]
    return [lesson for lesson in lessons() if not numbers or lesson.number in numbers]


def execute(path: Path, afterwards: str = "") -> Executed:
    """Raises if a cell does. `afterwards` is code to run in the same kernel, which the result does not show."""
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(afterwards))
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"IPYTHONDIR": empty, "PLOTLY_RENDERER": "plotly_mimetype"}
        if not path.name.startswith(NEED_THE_HUB):
            environment |= {"HF_HUB_OFFLINE": "1", "HF_HOME": empty, "HF_HUB_CACHE": empty}
        manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))  # so, this Python
        finished, peak = threading.Event(), 0

        def watch() -> None:
            nonlocal peak
            while not finished.wait(0.02):
                with suppress(psutil.Error):
                    if pid := getattr(manager.provisioner, "pid", None):
                        peak = max(peak, psutil.Process(pid).memory_info().rss)

        threading.Thread(target=watch, daemon=True).start()
        try:
            quiet = ["--log-level=ERROR"]
            client = NotebookClient(notebook, manager, timeout=900, extra_arguments=quiet, coalesce_streams=True)
            client.execute(cwd=work, env=environment, cleanup_kc=True)
        finally:
            finished.set()
    notebook.cells.pop()
    return Executed(notebook, peak)


def for_readers(executed: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """A copy that needs no kernel. A widget gives way to what it was showing."""
    notebook = copy.deepcopy(executed)
    states = notebook.metadata.pop("widgets", {}).get("application/vnd.jupyter.widget-state+json", {}).get("state", {})

    def state_of(name: str) -> dict:
        return states.get(name.removeprefix("IPY_MODEL_"), {}).get("state", {})

    def is_progress_bar(name: str) -> bool:
        return any("bar_style" in state_of(child) for child in state_of(name).get("children", []))

    def showing(name: str) -> str:
        state = state_of(name)
        if state.get("_model_name") == "HTMLModel":
            return state.get("value", "")
        return "".join(showing(child) for child in state.get("children", []))

    for cell in notebook.cells:
        if cell.cell_type != "code":
            continue
        outputs, cell.outputs = cell.outputs, []
        for output in outputs:
            if not (widget := output.get("data", {}).get(WIDGET)):
                cell.outputs.append(output)
            elif not is_progress_bar(widget["model_id"]):  # which appears only on a slow machine
                if still := output.data.get("text/html") or showing(widget["model_id"]):
                    cell.outputs.append(nbformat.v4.new_output("display_data", {"text/html": still}))
                cell.outputs.append(nbformat.v4.new_output("display_data", {"text/markdown": INTERACTIVE}))
    return notebook
