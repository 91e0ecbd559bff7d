"""Starts JupyterLab for the course."""

import os
import socket
import sys
import tempfile
from pathlib import Path

from pkm_explore.course.saving import SavingServer
from pkm_explore.errors import UserError

# Jupyter reads the "python" of the kernel in there as the Python that runs the server.
SETTINGS = Path(__file__).with_name("jupyter")


def open_lab(folder: Path, page: str, port: int | None, browser: bool) -> None:
    """Serve `folder` to this machine alone, behind Jupyter's token, until Ctrl+C."""
    from jupyterlab.labapp import LabApp

    if port is not None:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError as error:
            raise UserError(f"Cannot listen on port {port}: choose another", settings=["port"]) from error
    _put_first("JUPYTER_PATH", SETTINGS)  # before a "python3" kernel that another installation has registered
    _put_first("PATH", Path(sys.executable).parent)  # for `!pkm-explore` in a cell, and for the terminal
    options = {
        "ServerApp.root_dir": folder.resolve(),
        "ServerApp.ip": "127.0.0.1",
        "ServerApp.allow_root": True,
        "ServerApp.log_level": "ERROR",
        "ContentsManager.pre_save_hook": "pkm_explore.course.saving.replace_widgets",
        "LabApp.log_level": "ERROR",
        "LabApp.open_browser": browser,
        "LabApp.default_url": f"/lab/tree/{page}",
        "LabApp.app_settings_dir": SETTINGS,
        "LabApp.news_url": None,
        "LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        "LabApp.extension_manager": "readonly",  # the other one asks PyPI for its catalogue
    }
    if port is not None:
        options |= {"ServerApp.port": port, "ServerApp.port_retries": 0}
    if _can_encrypt():  # or each kernel prints an alarming warning
        options["MappingKernelManager.transport_encryption"] = "auto"
    LabApp.serverapp_class = SavingServer
    with tempfile.TemporaryDirectory(prefix="pkm-course-", ignore_cleanup_errors=True) as scratch:
        options |= {  # the server's own records, which would otherwise pile up among the learner's files
            "SQLiteYStore.db_path": Path(scratch, "changes.db"),
            "YDocExtension.session_store_path": Path(scratch, "sessions.json"),
            "BaseFileIdManager.db_path": ":memory:",
        }
        LabApp.initialize_server([f"--{name}={value}" for name, value in options.items()]).start()


def _can_encrypt() -> bool:
    """Only recent versions of the server and the kernel can."""
    import zmq
    from ipykernel.kernelspec import get_kernel_dict
    from jupyter_server.services.kernels.kernelmanager import MappingKernelManager

    kernel_can = "curve" in get_kernel_dict()["metadata"].get("supported_encryption", [])
    return kernel_can and zmq.has("curve") and hasattr(MappingKernelManager, "transport_encryption")


def _put_first(variable: str, folder: Path) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))
