"""How well, and how quickly, does `pkm-explore learn` write a table of facts into a pretrained model?"""

import csv
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from random import Random

import pkm_explore as pkm
from experiments.beds.facts import pararel_facts, prose_loss, recall
from experiments.harness import Figures, Harness, name_of
from pkm_explore.analysis.prediction import without_memory
from pkm_explore.errors import UserError
from pkm_explore.models.fast_copy import fast_copy

SIZES = {"distilgpt2": (1000, 10_000), "HuggingFaceTB/SmolLM2-135M": (100,)}
MOST_REWORDINGS = 3000


def measure(pararel: Path, threads: int, harness: Harness, base: str, facts: int, seed: int) -> Figures:
    worded, work = pararel_facts(pararel, facts, seed), harness.work / "learned" / name_of(base, facts, seed)
    shutil.rmtree(work, ignore_errors=True)  # a run that was resumed could not be timed
    work.mkdir(parents=True)
    with (work / "facts.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([pkm.Fact._fields, *(fact.given for fact in worded)])
    command = [sys.executable, "-m", "pkm_explore", "learn", base, work / "facts.csv", "--out", work / "model"]
    began = time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": str(threads)})
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    if status:
        raise UserError("pkm-explore learn failed")

    model = pkm.load(work / "model", "cpu").core
    others = [other for fact in worded for other in fact.others]
    others = Random(seed).sample(others, min(len(others), MOST_REWORDINGS))
    # A larger base is measured on the start of each document only.
    loss = partial(prose_loss, fast_copy(model).model, most_tokens=None if base == "distilgpt2" else 192)
    with without_memory(model):
        before = {"recall_before": recall(model, [fact.given for fact in worded[:1000]])}
        loss_before = loss(harness.valid_documents())
    return before | {
        "count": len(worded),
        "recall": recall(model, (fact.given for fact in worded)),
        "reworded": recall(model, others),
        "loss_rise": loss(harness.valid_documents()) - loss_before,
        "threads": threads,
        "seconds": seconds,
        "command_cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_gb": usage.ru_maxrss / 1e6,  # Linux counts it in kB
    }


def run(harness: Harness, pararel: Path, base: str = "", facts: int = 0, cores: int = 2) -> None:
    """`base` and `facts` pick some of the runs. `cores` is how many the command may use."""
    sizes = harness.size(SIZES, {"distilgpt2": (5,)})
    variants = [
        {"base": name, "facts": count, "text": harness.text_digest}
        for name, counts in sizes.items()
        for count in counts
        if base in ("", name) and facts in (0, count)
    ]
    harness.once(partial(measure, pararel, cores), variants)
