"""The stages of `make gpu`. Each returns one line that sums it up, and leaves its figures in a JSON file."""

import copy
import json
import logging
import os
import sys
import time
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

import psutil
import torch

from experiments.beds import layer_jobs
from experiments.timing import interleaved, machine, seconds_a_call
from pkm_explore.errors import UserError
from pkm_explore.memory import ProductKeyMemory, make_optimizer
from pkm_explore.memory.config import QUERY_NORMS
from pkm_explore.models.folder import load_model
from pkm_explore.models.transformer import TransformerConfig
from pkm_explore.text.reading import read_documents
from pkm_explore.training.corpus import first_characters
from pkm_explore.training.presets import TRAIN_PRESETS, TrainRecipe
from pkm_explore.training.pretraining import Pretraining
from pkm_explore.training.runs import Run, index_into, train_with
from scripts.gpu.__main__ import SKIPPED

LARGEST_FILE = 15_000_000
MOST_CHARACTERS = 200_000_000  # more would leave too little of a stage's time after tokenizing
TRAINING_ENDS = 0.75  # at this share of its stage's time. The rest is for snapshots, saving and measuring.


@dataclass(frozen=True)
class Size:
    device: str
    tests: str
    timed_sub_keys: tuple[int, ...]
    timed_tokens: int
    seconds_a_timing: float
    recipe: TrainRecipe
    indexed_characters: int


# LARGEST_FILE leaves little choice: the values take 8.7 MB of it, and the embeddings 4.2 MB.
_SMALL = replace(
    TRAIN_PRESETS["tiny"],
    model=TransformerConfig(
        vocabulary=8192,
        context=256,
        layers=4,
        width=128,
        heads=4,
        memory_layers=(2,),
        memory={"sub_keys": 256, "heads": 4, "k": 16, "key_dim": 64},
    ),
    tokens=200_000_000,
    most_passes=4,
    matrix_lr=0.02,
    adam_lr=0.015,
    value_lr=0.1,
)
_TOY_MODEL = replace(_SMALL.model, context=16, width=16, memory={"sub_keys": 3, "heads": 2, "k": 2, "key_dim": 8})
SIZES = {
    "full": Size("cuda", "tests", (128, 512, 1024), 8192, 0.5, _SMALL, 2_000_000),
    "toy": Size(
        "cpu", "tests/memory/test_search.py", (32,), 4, 0, replace(_SMALL, model=_TOY_MODEL, tokens=3072), 2000
    ),
}


@dataclass(frozen=True)
class Stage:
    size: Size
    seconds: float
    out: Path
    text: list[Path]

    def store(self, name: str, figures: dict[str, Any]) -> None:
        figures = {"machine": machine(self.size.device), **figures}
        (self.out / f"{name}.json").write_text(json.dumps(figures, indent=2))

    def figures_of(self, name: str) -> dict[str, Any]:
        if not (self.out / f"{name}.json").exists():
            skip(f"It needs the stage {name}, which did not finish.")
        return json.loads((self.out / f"{name}.json").read_text())

    def documents(self, characters: int) -> Any:
        return first_characters(read_documents(self.text, exclude=[self.out]), characters)


def skip(reason: str) -> NoReturn:
    print(reason)
    sys.exit(SKIPPED)


def tests(stage: Stage) -> str:
    if not (find_spec("pytest") and find_spec("hypothesis")):
        skip("It needs pytest and hypothesis. The next stage checks the layer without them.")
    import pytest

    sys.exit(pytest.main([stage.size.tests, "-v", "-m", "cuda and not hub", "--continue-on-collection-errors"]))


def layer(stage: Stage) -> str:
    size, device = stage.size, stage.size.device
    figures: dict[str, Any] = {"difference_from_cpu": {norm: difference_from_cpu(norm, device) for norm in QUERY_NORMS}}
    stage.store("layer", figures)
    if not all(difference < 1e-6 for difference in figures["difference_from_cpu"].values()):
        sys.exit(f"The layer does not train as it does on the CPU: {figures['difference_from_cpu']}")
    names = ["ours", "feed-forward", *(["peer"] if find_spec("product_key_memory") else [])]
    figures |= {"tokens": size.timed_tokens, "milliseconds": {}}
    for sub_keys in size.timed_sub_keys:
        contenders = {name: layer_jobs.build(name, sub_keys, device) for name in names}
        for job in (layer_jobs.forward, layer_jobs.training_step):
            rivals = {name: job(contender, size.timed_tokens, device) for name, contender in contenders.items()}
            quartiles = interleaved(rivals, device, size.seconds_a_timing, fewest_rounds=3)
            figures["milliseconds"][f"{job.__name__}, {sub_keys}² slots"] = quartiles
            stage.store("layer", figures)
    return f"It trains as on the CPU. Timed: {', '.join(names)}."


def difference_from_cpu(query_norm: str, device: str) -> float:
    """The largest in any output, over three training steps. In float64, so that rounding picks no other slots."""
    torch.manual_seed(0)
    start, batches = ProductKeyMemory(16, 16, 2, 4, 8, query_norm=query_norm).double(), torch.randn(3, 64, 16).double()

    def outputs(device: str) -> torch.Tensor:
        trained, found = copy.deepcopy(start).to(device), []
        optimizer = make_optimizer(trained, max_grad_norm=1)
        for x in batches.to(device):
            optimizer.zero_grad()
            found.append(trained(x))
            (found[-1] - x).square().mean().backward()
            optimizer.step()
        return torch.stack(found).cpu()

    return (outputs(device) - outputs("cpu")).abs().max().item()


def model(stage: Stage) -> str:
    """As many steps as the time allows, judged from a few that are thrown away."""

    def steps_that_fit(*arguments: Any) -> int:
        trial = Pretraining(*arguments)
        _, seconds_a_step = (seconds_a_call(lambda: trial.step(0), calls, stage.size.device) for calls in (2, 8))
        seconds_used = time.time() - psutil.Process().create_time()
        return max(1, min(trial.steps, int((TRAINING_ENDS * stage.seconds - seconds_used) / seconds_a_step)))

    figures = trained(stage, "model", stage.size.recipe, steps_that_fit)
    return f"Held-out loss {figures['loss']:.3f} after {figures['steps']:,} steps."


def twin(stage: Stage) -> str:
    """The same model without a memory, on the same batches."""
    first, recipe = stage.figures_of("model"), stage.size.recipe
    recipe = replace(recipe, model=replace(recipe.model, memory_layers=()))
    figures = trained(stage, "twin", recipe, lambda *_: first["steps"])
    return f"Held-out loss {figures['loss']:.3f}, against {first['loss']:.3f} with the memory."


def trained(stage: Stage, name: str, recipe: TrainRecipe, choose_steps: Any) -> dict[str, Any]:
    figures: dict[str, Any] = {}

    def make_job(*arguments: Any) -> Pretraining:
        figures["steps"] = choose_steps(*arguments)
        job = Pretraining(*arguments)
        job.steps = figures["steps"]
        return job

    command = f'make gpu TEXT="{" ".join(path.name for path in stage.text)}"'
    options = {"device": stage.size.device, "index": False, "int8": True, "half": True, "command": command}
    evaluation = train_with(recipe, Run(stage.documents(MOST_CHARACTERS), stage.out / name, **options), make_job)
    assert evaluation is not None
    stage.store(name, figures := figures | evaluation.as_dict())
    check_sizes(stage.out)
    return figures


def index(stage: Stage) -> str:
    stage.figures_of("model")
    folder, source = stage.out / "model", ", ".join(path.name for path in stage.text)
    core = load_model(folder, torch.device(stage.size.device))
    index_into(folder, core, stage.documents(stage.size.indexed_characters), source)
    check_sizes(stage.out)
    return f"To look inside it: pkm-explore --model {folder}"


def check_sizes(out: Path) -> None:
    for file in out.rglob("*"):
        if file.stat().st_size > LARGEST_FILE:
            sys.exit(f"{file} has {file.stat().st_size:,} bytes, which is more than {LARGEST_FILE:,}")


if __name__ == "__main__":
    name, size, seconds, out, *text = sys.argv[1:]
    os.environ["HF_HUB_OFFLINE"] = "1"
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pkm_explore").setLevel(logging.INFO)
    work = {stage.__name__: stage for stage in (tests, layer, model, twin, index)}[name]
    try:
        print(work(Stage(SIZES[size], float(seconds), Path(out), [Path(path) for path in text])))
    except UserError as error:
        sys.exit(f"Error: {error}")
