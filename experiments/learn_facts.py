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
from experiments.beds.facts import drawn_by_wrong_openings, pararel_facts, prose_loss, recall
from experiments.harness import Figures, Harness, name_of
from pkm_explore.analysis.prediction import without_memory
from pkm_explore.errors import UserError
from pkm_explore.models.fast_copy import fast_copy

SIZES = (20, 200)
MOST_REWORDINGS = 400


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
    loss = partial(prose_loss, fast_copy(model).model, most_tokens=192)
    with without_memory(model):
        before = {"recall_before": recall(model, [fact.given for fact in worded[:1000]])}
        loss_before = loss(harness.valid_documents())
    return before | {
        "count": len(worded),
        "recall": recall(model, (fact.given for fact in worded)),
        "reworded": recall(model, others),
        "wrong_question": drawn_by_wrong_openings(model, (fact.given for fact in worded), Random(seed)),
        "loss_rise": loss(harness.valid_documents()) - loss_before,
        "threads": threads,
        "seconds": seconds,
        "command_cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_gb": usage.ru_maxrss / 1e6,  # Linux counts it in kB
    }


def run(harness: Harness, pararel: Path, base: str = "distilgpt2", facts: int = 0, cores: int = 2) -> None:
    """`facts` picks one size of table. `cores` is how many the command may use."""
    counts = [facts] if facts else harness.size(SIZES, (5,))
    variants = [{"base": base, "facts": count, "text": harness.text_digest} for count in counts]
    harness.once(partial(measure, pararel, cores), variants)
