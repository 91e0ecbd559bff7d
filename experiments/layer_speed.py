"""How fast is the product-key layer beside its rivals, and how much memory does it take?

It takes a few minutes with --threads 2, and up to about 10 GB of memory. Leave the machine idle meanwhile.

The tokens are random and the weights fresh, so reads spread evenly over the table: the worst case for the processor's
cache. A time is a median, and ± is half the distance between the quartiles. Peak memory is that of the whole process on
a CPU, and what PyTorch allocates on a GPU. A CPU works in float32, and a GPU under bfloat16 autocast.
beds/layer_jobs.py describes each contender and job.
"""

import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import count, product
from pathlib import Path
from string import ascii_lowercase
from typing import Any
from unittest.mock import patch

import torch

from experiments.beds import layer_jobs as jobs
from experiments.beds.language import TINY
from experiments.harness import Figures, Harness
from experiments.timing import Work, interleaved, peak_gigabytes, seconds_a_call
from pkm_explore.errors import UserError
from pkm_explore.memory import reference_path
from pkm_explore.models.tokenizer import Tokenizer
from pkm_explore.training.corpus import TokenFile
from pkm_explore.training.pretraining import Pretraining

SIZES = (32, 128, 512, 1024)  # sub-keys
TENFOLD_SIZES = (128, 1024)  # those that are also timed on a batch ten times as large
BATCH = 2048
FLAT_SCORES = {"cpu": 2**27, "cuda": 2**31}  # flat keys are left out where a batch has more scores than this
SECONDS = {"cpu": 4.0, "cuda": 0.5}  # for one comparison, unless its three rounds take longer


def compared(harness: Harness, rivals: dict[str, Work], seconds: float, device: str) -> dict[str, list[float]]:
    return interleaved(rivals, device, harness.size(seconds, 0), fewest_rounds=harness.size(3, 2))


def time_job(harness: Harness, device: str, job: str, sub_keys: int, seed: int) -> Figures:
    tokens, names = harness.size(BATCH, 4), ["ours", "reference", "peer", "feed-forward"]
    if job.startswith("tenfold"):
        tokens, names = 10 * tokens, ["ours", "peer", "feed-forward"]
    elif BATCH * jobs.HEADS * sub_keys**2 <= FLAT_SCORES[device]:
        names.append("flat keys")
    seconds = SECONDS[device]
    if job == "one token":
        tokens, seconds = 1, seconds / 3
    contenders = {name: jobs.build(name, sub_keys, device) for name in names}
    make = jobs.training_step if job.endswith("training step") else jobs.forward
    rivals = {name: make(contender, tokens, device) for name, contender in contenders.items()}
    if job.endswith("forward"):
        rivals["floor"] = jobs.floor(contenders["ours"].module, tokens, device)
        rivals["queries"] = jobs.queries(contenders["ours"].module, tokens, device)
    return {"tokens": tokens, "milliseconds": compared(harness, rivals, seconds, device)}


def tiny_steps(folder: Path, device: str, quick: bool) -> tuple[int, dict[str, Work]]:
    """The tokens in a step of `pkm-explore train --preset tiny`, and that step on random tokens, in three ways."""
    recipe = replace(TINY, batch=1) if quick else TINY
    tokenizer = Tokenizer.train(map("".join, product(ascii_lowercase, repeat=3)), recipe.model.vocabulary)
    assert len(tokenizer) == recipe.model.vocabulary
    torch.randint(len(tokenizer), (2_000_000,), dtype=torch.int32).numpy().tofile(folder / "tokens")

    def step(memory_layers: tuple[int, ...], path: Callable[[], AbstractContextManager]) -> Work:
        variant = replace(recipe, model=replace(recipe.model, memory_layers=memory_layers))
        run, numbers = Pretraining(variant, tokenizer, TokenFile(folder / "tokens"), torch.device(device)), count()

        def job() -> None:
            with path():
                run.step(next(numbers) % run.steps)

        return job

    layers = recipe.model.memory_layers
    ways = {"ours": (layers, nullcontext), "reference": (layers, reference_path), "no memory": ((), nullcontext)}
    return recipe.batch * recipe.model.context, {name: step(*way) for name, way in ways.items()}


def time_tiny(harness: Harness, device: str, job: str, seed: int) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        tokens, steps = tiny_steps(Path(folder), device, harness.quick)
        return {"tokens": tokens, "milliseconds": compared(harness, steps, 2 * SECONDS[device], device)}


def in_new_process(harness: Harness, work: Callable[..., float], *arguments: Any) -> float:
    if harness.quick:  # which has no time to start one
        return work(*arguments)
    context, threads = multiprocessing.get_context("spawn"), (torch.get_num_threads(),)
    with ProcessPoolExecutor(1, context, torch.set_num_threads, threads) as process:
        return process.submit(work, *arguments).result()


def peak_in_training(name: str, sub_keys: int, tokens: int, device: str) -> float:
    """Gigabytes over three training steps: the GPU's allocated memory, or that of the whole process."""
    step = jobs.training_step(jobs.build(name, sub_keys, device), tokens, device)
    seconds_a_call(step, 3, device)
    return torch.cuda.max_memory_allocated() / 1e9 if device == "cuda" else peak_gigabytes()


def measure_memory(harness: Harness, device: str, job: str, seed: int) -> Figures:
    sizes = harness.size((SIZES[-1], BATCH), (SIZES[0], 4))
    peaks = {name: in_new_process(harness, peak_in_training, name, *sizes, device) for name in ("ours", "peer")}
    return {"peak_gigabytes": peaks}


def extra_for_first_step(tokens: int) -> float:
    step = jobs.training_step(jobs.build("ours", SIZES[0], "cpu"), tokens, "cpu")
    return seconds_a_call(step) - seconds_a_call(step)


def time_compiling(harness: Harness, device: str, job: str, seed: int) -> Figures:
    """How much longer the first training step takes than the second, when numba's cache is empty."""
    with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, harness.size({"NUMBA_CACHE_DIR": empty}, {})):
        return {"seconds": in_new_process(harness, extra_for_first_step, harness.size(BATCH, 4))}


def run(harness: Harness, device: str = "cpu") -> None:
    if device not in SECONDS:
        raise UserError("--device must be cpu or cuda")
    if device == "cuda" and not torch.cuda.is_available():
        raise UserError("PyTorch finds no CUDA device")
    # Memory comes first, since a child process starts from its parent's peak.
    harness.once(measure_memory, [{"device": device, "job": "memory"}], "timing")
    if device == "cpu":
        harness.once(time_compiling, [{"device": device, "job": "compiling"}], "timing")
    for sub_keys in harness.size(SIZES, (32, 48)):
        names = ["one token", "forward", "training step"]
        if sub_keys in harness.size(TENFOLD_SIZES, (48,)):
            names += ["tenfold forward", "tenfold training step"]
        harness.once(time_job, [{"device": device, "job": name, "sub_keys": sub_keys} for name in names], "timing")
    harness.once(time_tiny, [{"device": device, "job": "tiny"}], "timing")
