"""Test the library on a GPU, time the layer there, and train a model and its twin on your text."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from pkm_explore.errors import UserError
from pkm_explore.text.reading import read_documents

ROOT = Path(__file__).parents[2]
SHARES = {"tests": 0.12, "layer": 0.08, "model": 0.31, "twin": 0.31, "index": 0.18}  # of the time, in this order
SKIPPED = 77  # a stage's exit code if something that it needs is missing


def carry_out(commands: dict[str, list[str]], limits: dict[str, float], out: Path) -> dict[str, Any]:
    """Each stage is a process of its own, so that it can be stopped, and a fault on the GPU ends with it."""
    report: dict[str, Any] = {}
    for name, command in commands.items():
        print(f"{name}: for at most {limits[name]:.0f} s", file=sys.stderr)
        began, log = time.monotonic(), out / f"{name}.log"
        try:
            with log.open("wb") as file:
                code = subprocess.run(command, cwd=ROOT, stdout=file, stderr=file, timeout=limits[name]).returncode
            outcome = {0: "done", SKIPPED: "skipped"}.get(code, "failed")
        except subprocess.TimeoutExpired:
            outcome = "out of time"
        report[name] = {"outcome": outcome, "seconds": round(time.monotonic() - began, 1)}
        (out / "report.json").write_text(json.dumps(report, indent=2))
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        print(f"{name}: {outcome}. {last_line}", flush=True)
    return report


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("python -m scripts.gpu", description=__doc__)
    parser.add_argument("text", type=Path, nargs="+", help="files or folders to train on")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"), help="a new folder (default: %(default)s)")
    parser.add_argument("--minutes", type=float, default=10, help="for all stages together (default: %(default)s)")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU at toy size, to see that the code runs")
    options = parser.parse_args(arguments)
    out, text = options.out.resolve(), [str(path.expanduser().resolve()) for path in options.text]
    if not 0 < options.minutes < 10_000:
        parser.error("--minutes must be above 0 and below 10,000")
    if out.exists():
        parser.error(f"{out} already exists and will not be overwritten: choose another --out")
    try:
        next(iter(read_documents(options.text)), None)
    except (UserError, OSError) as error:
        parser.error(str(error))
    if not options.rehearse:
        import torch

        if not torch.cuda.is_available():
            parser.error("PyTorch finds no CUDA device. --rehearse tries the stages on the CPU")

    out.mkdir(parents=True)
    limits = {name: 60 * options.minutes * share for name, share in SHARES.items()}
    size = "toy" if options.rehearse else "full"
    stage = [sys.executable, "-m", "scripts.gpu.stages"]
    commands = {name: [*stage, name, size, str(seconds), str(out), *text] for name, seconds in limits.items()}
    report = carry_out(commands, limits, out)
    print(f"The results are in {out}", file=sys.stderr)
    return int(any(stage["outcome"] not in ("done", "skipped") for stage in report.values()))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
