"""Time the product-key layer beside its rivals, store the figures, and rewrite docs/performance.md from them.

On one CPU core it takes ten minutes. It needs up to about 10 GB of memory. Leave the machine idle meanwhile.
"""

import argparse
import json
import multiprocessing
import os
import platform
import re
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import layer_jobs as jobs
import layer_report as report
import torch
from layer_report import BATCH, SIZES, TARGET_SIZES, Spread

FLAT_SCORES = {"cpu": 2**27, "cuda": 2**31}  # flat keys are left out where a batch has more scores than this
SECONDS = {"cpu": 5.0, "cuda": 0.5}  # for one comparison, unless its fewest rounds take longer
FEWEST_ROUNDS = 5


def seconds_for(job: jobs.Job, calls: int, device: str) -> float:
    began = time.perf_counter()
    for _ in range(calls):
        job()
    if device == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - began) / calls


def interleaved(rivals: dict[str, jobs.Job], device: str, seconds: float) -> dict[str, Spread]:
    """Quartiles of each job's milliseconds. The jobs take turns, so that a slow spell of the machine hits them all."""
    calls = {}
    for name, job in rivals.items():
        first = seconds_for(job, 1, device)  # it compiles and allocates
        warm = first if device == "cpu" and first > 1 else seconds_for(job, 1, device)
        calls[name] = max(1, round(0.01 / warm))
    samples: dict[str, list[float]] = {name: [] for name in rivals}
    deadline = time.perf_counter() + seconds
    while len(samples["ours"]) < FEWEST_ROUNDS or time.perf_counter() < deadline:
        for name, job in rivals.items():
            samples[name].append(1000 * seconds_for(job, calls[name], device))
    quartiles = {name: statistics.quantiles(times, method="inclusive") for name, times in samples.items()}
    return {name: [float(f"{time:.4g}") for time in times] for name, times in quartiles.items()}


def times_at(sub_keys: int, device: str) -> dict[str, dict[str, Spread]]:
    names = ["ours", "reference", "peer", "feed-forward"]
    if BATCH * jobs.HEADS * sub_keys**2 <= FLAT_SCORES[device]:
        names.append("flat keys")
    everyone = {name: jobs.build(name, sub_keys, device) for name in names}
    chief = {name: everyone[name] for name in ("ours", "peer", "feed-forward")}
    plan = [
        ("one token", jobs.forward, 1, everyone),
        ("forward", jobs.forward, BATCH, everyone),
        ("training step", jobs.training_step, BATCH, everyone),
    ]
    if sub_keys in TARGET_SIZES:
        plan.append(("tenfold forward", jobs.forward, 10 * BATCH, chief))
        plan.append(("tenfold training step", jobs.training_step, 10 * BATCH, chief))
    times = {}
    for title, make_job, tokens, contenders in plan:
        print(f"{sub_keys}² slots: {title}", file=sys.stderr)
        rivals = {name: make_job(contender, tokens, device) for name, contender in contenders.items()}
        if make_job is jobs.forward and tokens > 1:
            rivals["floor"] = jobs.floor(everyone["ours"].module, tokens, device)
            rivals["queries"] = jobs.queries(everyone["ours"].module, tokens, device)
        times[title] = interleaved(rivals, device, SECONDS[device] / (3 if tokens == 1 else 1))
    return times


def peak_gigabytes(name: str, device: str) -> float:
    """Over three training steps at the largest size: the GPU's allocated memory, or that of the whole process."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    step = jobs.training_step(jobs.build(name, SIZES[-1], device), BATCH, device)
    for _ in range(3):
        step()
    if device == "cuda":
        return round(torch.cuda.max_memory_allocated() / 1e9, 2)
    return round(
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024), 2
    )


def compile_seconds() -> float:
    """How much longer the first training step takes than the second, when numba's cache is empty."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NUMBA_CACHE_DIR"] = folder
        step = jobs.training_step(jobs.build("ours", SIZES[0], "cpu"), BATCH, "cpu")
        return round(seconds_for(step, 1, "cpu") - seconds_for(step, 1, "cpu"), 1)


def memory_and_compile_time(device: str) -> dict[str, object]:
    names = ("ours", "peer")
    if device == "cuda":
        return {"peak gigabytes": {name: peak_gigabytes(name, device) for name in names}}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        return {
            "peak gigabytes": {name: fresh.submit(peak_gigabytes, name, device).result() for name in names},
            "compile seconds": fresh.submit(compile_seconds).result(),
        }


def tiny(device: str) -> dict[str, object]:
    print("The tiny model's training step", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        tokens, steps = jobs.tiny_steps(Path(folder), device)
        return {"tokens": tokens, "times": interleaved(steps, device, 3 * SECONDS[device])}


def hardware(device: str) -> str:
    if device == "cuda":
        machine = f"{torch.cuda.get_device_name()}, bfloat16 autocast"
    else:
        details = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
        name = found[1] if (found := re.search(r"model name\s*: (.*)", details)) else platform.processor()
        vectors = torch.backends.cpu.get_cpu_capability()
        machine = f"{name} ({vectors}), threads: {torch.get_num_threads()}, float32"
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "numba", "product_key_memory"))
    return f"{machine}; {platform.system()}, Python {platform.python_version()}, {packages}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=report.DEVICES, default="cpu")
    device = parser.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device")
    torch.manual_seed(0)
    figures = {
        "hardware": hardware(device),
        **memory_and_compile_time(device),  # first, since a child process starts from its parent's peak
        "milliseconds": {str(sub_keys): times_at(sub_keys, device) for sub_keys in SIZES},
        "tiny": tiny(device),
    }
    # One line for each job's quartiles.
    text = re.sub(r"\[[^]]*]", lambda found: json.dumps(json.loads(found[0])), json.dumps(figures, indent=1))
    report.stored(device).write_text(text + "\n", "utf-8")
    report.rewrite_page()
    print(report.tables(figures))


if __name__ == "__main__":
    main()
