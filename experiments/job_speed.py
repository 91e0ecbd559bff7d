"""How long does each thing that users call take, beside the bare work that it cannot do without?

It takes several minutes with --threads 2. Leave the machine idle meanwhile. --only takes jobs, as in trace,eval.

That bare work is the job's floor, such as one pass of the text through the network. beds/user_jobs.py has each floor,
and a command's also includes starting up. A slow job is timed only once, so read small differences as noise.

Some jobs lie well above their floors. Windows overlap, so many tokens are read twice, and eval scores a text with the
memory and without. A short train, graft or index spends most of its time on what a run of any length does once, such
as the card or the labels. Writing a fact takes many steps, and its floor only checks the fact once.
"""

import os
import statistics
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import torch

from experiments.beds import user_jobs
from experiments.beds.user_jobs import BASE, Inputs, Trial, run_python
from experiments.harness import Figures, Harness
from experiments.timing import Work, seconds_a_call
from pkm_explore.errors import UserError

PYTHON, COMMAND, START = "Python", "command", "start"


class UserJob(NamedTuple):
    prepare: Callable[[Inputs], Trial]
    small: int
    """The size of the small input."""
    unit: str
    in_python: tuple[str, ...]
    """The models that it is timed on."""
    as_command: tuple[str, ...] = ()


BOTH, GRAFT, ATLAS = ("tiny", "distilgpt2"), ("distilgpt2",), ("atlas",)
JOBS = {
    "trace": UserJob(user_jobs.trace, 150, "token", BOTH, ("tiny",)),
    "predict": UserJob(user_jobs.predict, 11, "token", BOTH),
    "generate": UserJob(user_jobs.generate, 7, "token", BOTH),
    "eval": UserJob(user_jobs.evaluate, 150, "token", BOTH, GRAFT),
    "index": UserJob(user_jobs.index, 700, "token", GRAFT, GRAFT),
    "train": UserJob(user_jobs.train, 6_144, "token", ("tiny",), ("tiny",)),
    "graft": UserJob(user_jobs.graft, 1_024, "token", GRAFT, GRAFT),
    "unlimiformer": UserJob(user_jobs.unlimiformer, 300, "token", ("flan-t5-small",)),
    "grade": UserJob(user_jobs.grade, 1, "notebook", (), ("none",)),
    "teach": UserJob(user_jobs.teach, 1, "fact", ATLAS),
    "learn": UserJob(user_jobs.learn, 2, "fact", ATLAS, ATLAS),
}
QUICK_JOBS = (START, "trace", "predict", "generate", "eval")

# What a program must do before it can use each model at all.
_OPEN_BASE = f"import transformers as t; t.AutoModelForCausalLM.from_pretrained({BASE!r}, local_files_only=True)"
BARE_STARTS = {"none": "pass", "tiny": "import torch", "distilgpt2": _OPEN_BASE, "atlas": _OPEN_BASE}


def seconds(work: Work, patience: float) -> float:
    """One call if it takes longer than `patience`. Else that was a warm-up, and this is the median of five more."""
    first = seconds_a_call(work)
    return first if first > patience else statistics.median(seconds_a_call(work) for _ in range(5))


@cache
def bare_start(code: str) -> float:
    return seconds(partial(run_python, "-c", code), patience=0.1)


def time_job(harness: Harness, job: str, way: str, model: str, amount: int, unit: str, seed: int) -> Figures:
    patience = harness.size(0.5, 0)
    if job == START:
        program = ["-c", f"import pkm_explore as pkm; pkm.load({model!r}).trace('Hello')"]
        start = partial(run_python, *(program if way == PYTHON else ["-m", "pkm_explore", "--help"]))
        return {"seconds": seconds(start, patience), "floor": bare_start(BARE_STARTS[model])}
    with tempfile.TemporaryDirectory() as folder:
        floor, python, command = JOBS[job].prepare(Inputs(model, amount, Path(folder)))
        floor()  # the first call reads the weights from the disk
        least = seconds(floor, patience)
        if way == PYTHON:
            assert python is not None
            return {"seconds": seconds(python, patience), "floor": least}
        assert command is not None
        whole = seconds_a_call(lambda: run_python("-m", "pkm_explore", *command()))
        return {"seconds": whole, "floor": bare_start(BARE_STARTS[model]) + least}


def variants(harness: Harness, name: str) -> list[dict[str, str | int]]:
    if name == START:
        ways = [(COMMAND, "none"), *harness.size([(PYTHON, model) for model in (*BOTH, *ATLAS)], [])]
        return [{"job": name, "way": way, "model": model, "amount": 0, "unit": ""} for way, model in ways]
    job = JOBS[name]
    ways = [*((PYTHON, model) for model in job.in_python), *((COMMAND, model) for model in job.as_command)]
    return [
        {"job": name, "way": way, "model": model, "amount": amount, "unit": job.unit}
        for way, model in harness.size(ways, ways[:1])
        for amount in harness.size((job.small, 10 * job.small), (job.small,))
    ]


def run(harness: Harness, only: str = "") -> None:
    known = (START, *JOBS)
    names = only.split(",") if only else harness.size(known, QUICK_JOBS)
    if unknown := set(names) - set(known):
        raise UserError(f"There is no job {min(unknown)!r}: choose from {', '.join(known)}")
    # The commands get as many threads as this process has, and no GPU.
    with patch.dict(os.environ, OMP_NUM_THREADS=str(torch.get_num_threads()), CUDA_VISIBLE_DEVICES=""):
        for name in names:
            harness.once(time_job, variants(harness, name), "timing")
