"""Clocks, peak memory, and the name of the machine that they were read on."""

import platform
import re
import statistics
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import torch

Work = Callable[[], object]
LIBRARIES = ("torch", "numba", "transformers", "product_key_memory")


def seconds_a_call(work: Work, calls: int = 1, device: str = "cpu") -> float:
    began = time.perf_counter()
    for _ in range(calls):
        work()
    if device == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - began) / calls


def median_seconds(work: Work, repeats: int = 7) -> float:
    """The median time of a call, after two that warm the caches up."""
    times = [seconds_a_call(work) for _ in range(2 + repeats)]
    return statistics.median(times[2:])


def interleaved(rivals: dict[str, Work], device: str, seconds: float, fewest_rounds: int) -> dict[str, list[float]]:
    """Quartiles of each rival's milliseconds. They take turns, so that a slow spell of the machine hits them all."""
    calls = {}
    for name, work in rivals.items():
        first = seconds_a_call(work, 1, device)  # it compiles and allocates
        warm = first if device == "cpu" and first > 1 else seconds_a_call(work, 1, device)
        calls[name] = max(1, round(0.01 / warm))
    rounds: list[dict[str, float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < fewest_rounds or time.perf_counter() < deadline:
        rounds.append({name: 1000 * seconds_a_call(work, calls[name], device) for name, work in rivals.items()})
    return {name: statistics.quantiles([times[name] for times in rounds], method="inclusive") for name in rivals}


def peak_gigabytes() -> float:
    """The most memory that this process has held."""
    import resource  # Windows lacks it, and most experiments do without

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def machine(device: str | None = None) -> str:
    if device == "cuda":
        hardware = torch.cuda.get_device_name()
    else:
        details = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
        name = found[1] if (found := re.search(r"model name\s*: (.*)", details)) else platform.processor()
        hardware = f"{name} ({torch.backends.cpu.get_cpu_capability()}), threads: {torch.get_num_threads()}"
    loaded = ", ".join(f"{name} {version(name)}" for name in LIBRARIES if name in sys.modules)
    return f"{hardware}; {platform.system()}, Python {platform.python_version()}, {loaded}"
