"""Tune `tiny` and its twin without a memory, with the same number of runs for each.

    python experiments/tune_tiny.py TRAINING_FILE... --out experiments/results/tune_tiny.json

Each round tries a few changes to the best settings so far and keeps every change that helped. Runs are scored on the
last 2% of the training text, so the validation text plays no part. Runs that are already in --out are not repeated.
"""

import argparse
import json
import tempfile
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from threading import Lock
from typing import Any

from pkm_explore.analysis.evaluation import evaluate
from pkm_explore.models.files import write_atomically
from pkm_explore.models.language_model import pick_device
from pkm_explore.models.tokenizer import END_OF_TEXT, Tokenizer
from pkm_explore.training.corpus import Corpus, TokenFile
from pkm_explore.training.presets import TRAIN_PRESETS
from pkm_explore.training.pretraining import Pretraining
from pkm_explore.training.reading import read_documents
from pkm_explore.training.runs import TOKENIZER_CHARACTERS

Settings = dict[str, Any]

SHARED: Settings = {"matrix_lr": 0.02, "adam_lr": 0.02, "weight_decay": 0.02}
START = {"twin": SHARED, "memory": {**SHARED, "key_lr": 0.005, "value_lr": 0.1}}
# Each change is (setting, factor). The twin has fewer settings, so it spends its runs on a finer search of them.
ROUNDS = {
    "twin": [
        [("matrix_lr", 0.5), ("matrix_lr", 2), ("adam_lr", 0.4), ("weight_decay", 3), ("adam_lr", 2.5)],
        [("matrix_lr", 0.7), ("adam_lr", 0.6), ("weight_decay", 2), ("weight_decay", 0.5)],
    ],
    "memory": [
        [("matrix_lr", 0.5), ("value_lr", 3), ("adam_lr", 0.4), ("weight_decay", 3), ("value_lr", 0.3)],
        [("key_lr", 0.4), ("key_lr", 2.5), ("value_lr", 2), ("weight_decay", 2)],
    ],
}


def score(arm: str, settings: Settings, tokens: int, folder: Path) -> dict[str, Any]:
    recipe = replace(TRAIN_PRESETS["tiny"], tokens=tokens, **settings)
    if arm == "twin":
        recipe = replace(recipe, model=replace(recipe.model, memory_layers=()))
    tokenizer = Tokenizer((folder / "tokenizer.json").read_text(encoding="utf-8"))
    job = Pretraining(recipe, tokenizer, TokenFile(folder / "tokens.bin"), pick_device("auto"))
    for step in range(job.steps):
        job.step(step)
    job.model.network.eval()
    figures = evaluate(job.model, json.loads((folder / "held_out.json").read_bytes()))
    return {"arm": arm, "settings": settings, "tokens_trained": tokens, **figures.as_dict()}


class Search:
    def __init__(self, pool: Executor, tokens: int, folder: Path, out: Path) -> None:
        self.pool, self.tokens, self.folder, self.out, self.lock = pool, tokens, folder, out, Lock()
        self.runs = json.loads(out.read_bytes()) if out.exists() else []

    def loss(self, arm: str, settings: Settings) -> float:
        for run in self.runs:
            if (run["arm"], run["settings"], run["tokens_trained"]) == (arm, settings, self.tokens):
                return run["loss"]
        run = self.pool.submit(score, arm, settings, self.tokens, self.folder).result()
        with self.lock:
            self.runs.append(run)
            write_atomically(self.out, "[\n" + ",\n".join(map(json.dumps, self.runs)) + "\n]\n")
        print(json.dumps(run), flush=True)
        return run["loss"]

    def best_settings(self, arm: str) -> Settings:
        best = START[arm]
        for changes in ROUNDS[arm]:
            trials = [best, *({**best, name: float(f"{best[name] * factor:.3g}")} for name, factor in changes)]
            with ThreadPoolExecutor(len(trials)) as threads:
                baseline, *losses = threads.map(lambda settings: self.loss(arm, settings), trials)
            # From the worst to the best, so that of two changes to one setting the better stays.
            for loss, (name, _), trial in sorted(zip(losses, changes, trials[1:], strict=True), reverse=True):
                if loss < baseline:
                    best = {**best, name: trial[name]}
        return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tokens", type=int, default=36_000_000, help="for each run")
    parser.add_argument("--workers", type=int, default=1, help="runs at a time; one does not fill a large GPU")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        folder = Path(scratch)
        corpus = Corpus(read_documents(options.files), None, options.tokens, folder)
        tokenizer = Tokenizer.train(corpus.training_text(TOKENIZER_CHARACTERS), TRAIN_PRESETS["tiny"].model.vocabulary)
        TokenFile.write(corpus.training_text(), tokenizer, tokenizer.id_of(END_OF_TEXT), folder / "tokens.bin")
        write_atomically(folder / "tokenizer.json", tokenizer.definition)
        write_atomically(folder / "held_out.json", json.dumps(corpus.held_out))
        with ThreadPoolExecutor(len(START)) as arms:
            best = arms.map(Search(pool, options.tokens, folder, options.out).best_settings, START)
            print(json.dumps(dict(zip(START, best, strict=True))))


if __name__ == "__main__":
    main()
