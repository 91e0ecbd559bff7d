"""Confines a submission with bubblewrap. It sees Python and the course, writes to one folder, and has no network."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

from pkm_explore.course.materials import NOTEBOOKS, PACKAGE
from pkm_explore.errors import UserError
from pkm_explore.models.folder import SHIPPED, base_of

SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys/devices/system/cpu"]
SYSTEM += [f"/etc/{name}" for name in ("alternatives", "fonts", "ld.so.cache", "localtime")]
PYTHON_PARTS = ("bin", "lib", "lib64", "pyvenv.cfg")  # not all of a prefix, which may be the teacher's own folder
KEPT_VARIABLES = ("LANG", "LD_LIBRARY_PATH", "OMP_NUM_THREADS", "TZ")  # any other may hold a password
OTHERWISE = "Only in a container or a spare account, grade without one"


class Sandbox:
    def __init__(self, shown: Iterable[Path] = (), hidden: Iterable[Path] = ()) -> None:
        """`shown` can be read inside. `hidden` folders cannot, even if they lie within something that is shown."""
        program = shutil.which("bwrap")
        if program is None:
            raise UserError(
                "Grading runs the students' code in a sandbox, which needs Linux and bubblewrap. On Debian or Ubuntu, "
                f"install it with: sudo apt install bubblewrap. {OTHERWISE}",
                settings=["no_sandbox"],
            )
        self.program = program
        # Where packages are installed. The rest of the import path may be the folder in which the teacher stands.
        self.packages = [path for path in map(Path, sys.path) if path.is_absolute() and any(path.glob("*.dist-info"))]
        self.shown = {*map(Path, SYSTEM), *_python(), *self.packages, PACKAGE, *_base_models(), *shown}
        private = {Path.home(), NOTEBOOKS, *hidden}  # NOTEBOOKS holds the solutions
        self.hidden = {place for folder in private for place in self._places_of(folder.resolve())}
        self._try()

    def command(self, scratch: Path) -> list[str]:
        """What to put before a command to confine it. It starts in `scratch`/work."""
        command = [self.program, "--unshare-all", "--cap-drop", "ALL", "--new-session", "--die-with-parent"]
        command += ["--proc", "/proc", "--dev", "/dev", "--bind", str(scratch / "tmp"), "/tmp"]
        for path in sorted(self.shown | self.hidden):  # a folder before what lies in it, which then has the last word
            command += ["--tmpfs", str(path)] if path in self.hidden else ["--ro-bind-try", str(path), str(path)]
        command += ["--bind", str(scratch), str(scratch), "--chdir", str(scratch / "work")]
        for path in [*self.hidden, Path("/")]:
            command += ["--remount-ro", str(path)]
        # A kernel that is told of a parent which it cannot see takes itself for an orphan, and stops.
        return [*command, "--unsetenv", "JPY_PARENT_PID", "--"]

    def environment(self, scratch: Path) -> dict[str, str]:
        return {name: os.environ[name] for name in KEPT_VARIABLES if name in os.environ} | {
            "HOME": str(scratch),
            "USER": "student",
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "PYTHONPATH": os.pathsep.join(map(str, [PACKAGE.parent, *self.packages])),
            "HF_HUB_CACHE": HF_HUB_CACHE,
            "HF_HUB_OFFLINE": "1",
        }

    def _places_of(self, folder: Path) -> list[Path]:
        """Where a folder would be seen inside, through the shown folders above it."""
        above = [path for path in self.shown if path.resolve() in folder.parents and folder.is_dir()]
        return [path / folder.relative_to(path.resolve()) for path in above]

    def _try(self) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            prepare_scratch(Path(scratch))
            command = [*self.command(Path(scratch)), sys.executable, "-c", "pass"]
            trial = subprocess.run(command, env=self.environment(Path(scratch)), capture_output=True, check=False)
        if trial.returncode:
            cause = " ".join(trial.stderr.decode(errors="replace").split())[-300:]
            raise UserError(
                f"The sandbox cannot start ({cause}). Bubblewrap needs the right to make user namespaces, which "
                f"containers and recent Ubuntu withhold by default. {OTHERWISE}",
                settings=["no_sandbox"],
            )


def prepare_scratch(scratch: Path) -> None:
    for name in ("work", "tmp"):
        (scratch / name).mkdir()


def _python() -> list[Path]:
    """The running Python. A virtual environment reaches its base through links, so both spellings are needed."""
    prefixes = {Path(sys.prefix), Path(sys.base_prefix), Path(sys.executable).resolve().parents[1]}
    program = Path(sys.executable)
    while program.is_symlink():
        program = Path(os.path.normpath(program.parent / program.readlink()))
        prefixes.add(program.parents[1])
    parts = [prefix / part for prefix in prefixes for part in PYTHON_PARTS]
    return [part for part in parts if not any(map(part.is_relative_to, SYSTEM))]


def _base_models() -> list[Path]:
    """The shipped models' bases in the hub's cache, if they were downloaded. The rest of it may be private."""
    bases = filter(None, map(base_of, SHIPPED.values()))
    snapshots = filter(None, (base.folder() for base in bases))
    return [snapshot.parents[1] for snapshot in snapshots]  # a snapshot's files are links into this folder
