"""`make gpu`: test the library on a GPU, time the layer there, and train `scholar` anew. See docs/gpu.md."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch

from pkm_explore.errors import UserError
from pkm_explore.models.folder import find_folder
from pkm_explore.text.reading import read_documents
from scripts.retrain_scholar import stored_sheet

ROOT = Path(__file__).parents[1]
SHARES = {"tests": 0.1, "layer": 0.05, "scholar": 0.85}  # of the time
TESTED = ("analysis", "attention", "editing", "memory", "models", "training")  # the folders that have CUDA tests


def stage_commands(text: list[Path], out: Path, model: Path, device: str) -> dict[str, list[Any]]:
    python, tests = [sys.executable, "-m"], [f"tests/{folder}" for folder in TESTED]
    return {
        "tests": [*python, "pytest", "-p", "tests.bare_machine", "-v", "-m", "cuda and not hub", *tests],
        "layer": [*python, "experiments.layer_times", device, out / "layer.json"],
        "scholar": [*python, "scripts.retrain_scholar", device, model, out / "scholar", *text],
    }


def carry_out(commands: dict[str, list[Any]], limits: dict[str, float], out: Path) -> dict[str, Any]:
    """Each stage is a process of its own, so that it can be stopped, and a fault on the GPU ends with it."""
    report_file = out / "report.json"
    report: dict[str, Any] = json.loads(report_file.read_bytes())
    for name, command in commands.items():
        if report.get(name, {}).get("outcome") == "done":
            continue
        began, log = time.monotonic(), out / f"{name}.log"
        print(f"{name}: for at most {limits[name]:.0f} s. Its output goes to {log}", file=sys.stderr)
        try:
            with log.open("ab") as file:
                code = subprocess.run(command, cwd=ROOT, stdout=file, stderr=file, timeout=limits[name]).returncode
            outcome = "failed" if code else "done"
        except subprocess.TimeoutExpired:
            outcome = "out of time"
        report[name] = {"outcome": outcome, "seconds": round(time.monotonic() - began, 1)}
        report_file.write_text(json.dumps(report, indent=2))
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        print(f"{name}: {outcome}. {last_line}", flush=True)
    return report


def checked_options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m scripts.gpu", description=__doc__)
    parser.add_argument("text", type=Path, nargs="+", help="files or folders of prose to train on")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"), help="a new folder (default: %(default)s)")
    parser.add_argument("--minutes", type=float, default=120, help="for all stages together (default: %(default)s)")
    parser.add_argument("--facts-of", default="scholar", help="the model whose facts are learned (default: scholar)")
    parser.add_argument("--resume", action="store_true", help="go on with the stages in --out that are not done")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU at toy size, to see that the code runs")
    options = parser.parse_args(arguments)
    if not 0 < options.minutes < 10_000:
        parser.error("--minutes must be above 0 and below 10,000")
    if options.resume and not (options.out / "report.json").exists():
        parser.error(f"{options.out} holds no run to resume")
    if options.out.exists() and not options.resume:
        parser.error(f"{options.out} already exists and will not be overwritten: choose another --out, or --resume")
    if not (options.rehearse or torch.cuda.is_available()):
        parser.error("PyTorch finds no CUDA device. --rehearse tries the stages on the CPU")
    try:
        next(iter(read_documents(options.text)), None)
        options.facts_of = find_folder(options.facts_of).resolve()
        stored_sheet(options.facts_of)
    except (UserError, OSError) as error:
        parser.error(str(error))
    return options


def main(arguments: list[str]) -> int:
    options = checked_options(arguments)
    out, text = options.out.resolve(), [path.expanduser().resolve() for path in options.text]
    if not options.resume:
        out.mkdir(parents=True)
        (out / "report.json").write_text("{}")
    commands = stage_commands(text, out, options.facts_of, "cpu" if options.rehearse else "cuda")
    report = carry_out(commands, {name: 60 * options.minutes * share for name, share in SHARES.items()}, out)
    unfinished = [name for name, stage in report.items() if stage["outcome"] != "done"]
    if unfinished:
        print(f"Not done: {', '.join(unfinished)}. To go on, give the same command with --resume.", file=sys.stderr)
    print(f"The results are in {out}", file=sys.stderr)
    return int(bool(unfinished))


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit("Stopped. To go on, give the same command with --resume.")
