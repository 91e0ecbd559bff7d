"""A Jupyter kernel for code that may do anything: hang, print without end, exit, or start processes of its own."""

import ast
import os
import queue
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from jupyter_client.blocking import BlockingKernelClient
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from pkm_explore.course.grading.sandbox import Sandbox, prepare_scratch

GRACE = 10  # seconds that interrupted code has in which to stop
MOST_MEMORY = psutil.virtual_memory().total // 2
MARK = "PKM_EXPLORE_SCRATCH"  # in the environment of the kernel, and so of whatever it starts


class Failed(Exception):
    """The code raised an error. Each of these has a message that follows its subject: "cell 3 raised …"."""


class Hung(Failed):
    """The code was interrupted, and the kernel can go on."""


class Lost(Exception):
    """The kernel cannot go on."""


class Kernel:
    def __init__(self, manager: KernelManager, client: BlockingKernelClient, process: psutil.Process) -> None:
        self.manager, self.client, self.process = manager, client, process

    def run(self, code: str, timeout: float, result: str = "None") -> Any:
        """Returns the value that the expression `result` has afterwards, which must be a literal."""
        self.client.execute(code, user_expressions={"result": result}, allow_stdin=False, stop_on_error=False)
        reply = self._reply(timeout)
        if reply is None:
            self.manager.interrupt_kernel()
            raise (Hung if self._reply(GRACE) else Lost)(f"was stopped after {timeout:g} s")
        if any(payload.get("source") == "ask_exit" for payload in reply.get("payload", [])):
            raise Lost("shut its kernel down")
        outcome = reply["user_expressions"]["result"] if reply["status"] == "ok" else reply
        if outcome["status"] != "ok":
            raise Failed(f"raised {outcome.get('ename')}: {outcome.get('evalue')}".removesuffix(": "))
        return ast.literal_eval(outcome["data"]["text/plain"])

    def _reply(self, timeout: float) -> dict[str, Any] | None:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            with suppress(queue.Empty):
                return self.client.get_shell_msg(timeout=0.1)["content"]
            if not self.manager.is_alive():
                raise Lost("killed its kernel")
            with suppress(psutil.Error):
                processes = [self.process, *self.process.children(recursive=True)]  # a sandbox's child is the kernel
                if max(process.memory_info().rss for process in processes) > MOST_MEMORY:
                    raise Lost("took more than half of the machine's memory")
        return None


class ConfinedKernelManager(KernelManager):
    confinement: Sequence[str] = ()
    """Put before the kernel's command."""

    def format_kernel_cmd(self, extra_arguments: list[str] | None = None) -> list[str]:
        return [*self.confinement, *super().format_kernel_cmd(extra_arguments)]


@contextmanager
def scratch_kernel(sandbox: Sandbox | None) -> Iterator[Kernel]:
    """A kernel in an empty folder. The folder and every process started from it end with the block."""
    with tempfile.TemporaryDirectory(prefix="pkm-explore-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        prepare_scratch(folder)
        environment = sandbox.environment(folder) if sandbox else dict(os.environ)
        environment |= {MARK: scratch, "IPYTHONDIR": str(folder / "ipython")}
        environment |= {"PIP_DRY_RUN": "1", "PIP_NO_INDEX": "1"}  # a stray `%pip install` must not change this Python
        # With no folder of kernels to look in, Jupyter falls back on the Python that is running.
        manager = ConfinedKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        if sandbox:
            manager.confinement = sandbox.command(folder)
            # Neither a network connection nor a signal reaches into the sandbox, but a socket in its folder does.
            manager.connection_file = str(folder / "kernel.json")
            manager.transport, manager.ip = "ipc", str(folder / "socket")
            manager.kernel_spec.interrupt_mode = "message"  # type: ignore[union-attr]
        quiet = subprocess.DEVNULL
        manager.start_kernel(cwd=folder / "work", env=environment, stdout=quiet, stderr=quiet)
        client = manager.client()
        try:
            client.start_channels(iopub=False, stdin=False, hb=False)  # output that no one listens to is dropped
            yield Kernel(manager, client, psutil.Process(manager.provisioner.pid))  # type: ignore[union-attr]
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)
            _end_processes(scratch)


def _end_processes(mark: str) -> None:
    """Jupyter ends the kernel's process group. This finds the processes that have left it."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(MARK) == mark:
                process.kill()
