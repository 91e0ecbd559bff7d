"""A model's twin is the same model without memories, trained on the same batches. It shows what the memories add."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from pkm_explore.models.files import write_atomically
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.manifest import reading
from pkm_explore.progress import progress_bar
from pkm_explore.training.loop import Snapshot, run_steps
from pkm_explore.training.presets import TrainRecipe
from pkm_explore.training.pretraining import Pretraining

logger = logging.getLogger(__name__)

RATE_FACTORS = (0.5, 1.0, 2.0, 4.0)  # of the model's own rates
TRIAL_SHARE, SHORTEST_TRIAL = 1 / 30, 100  # of the run's steps, and in steps
LENGTH_POWER = 0.25  # a longer run does best at a lower rate: this halves it for a run 16 times as long


class Twin(NamedTuple):
    model: LanguageModel
    snapshots: list[Snapshot]
    rate: float
    """Its `matrix_lr`."""
    trials: dict[float, float]
    """The loss of a short run at each rate that was tried."""


def train_twin(job: Pretraining, held_out: list[int], work: Path) -> Twin:
    """`work` is a folder for the checkpoints from which this resumes."""
    work.mkdir(exist_ok=True)
    steps = min(max(round(TRIAL_SHARE * job.steps), SHORTEST_TRIAL), job.steps)
    losses = {factor: _trial_loss(job, factor, steps, work / f"trial-{factor}.json") for factor in RATE_FACTORS}
    best = min(losses, key=losses.__getitem__)
    twin = job.with_recipe(_twin_recipe(job.recipe, best * (steps / job.steps) ** LENGTH_POWER))
    logger.info(f"Training the twin without memories, at the rate {twin.recipe.matrix_lr:.2g}")
    snapshots = run_steps(twin, held_out, work / "twin.safetensors")
    trials = {factor * job.recipe.matrix_lr: loss for factor, loss in losses.items()}
    return Twin(twin.model, snapshots, twin.recipe.matrix_lr, trials)


def _twin_recipe(recipe: TrainRecipe, factor: float) -> TrainRecipe:
    model = recipe.model.without_memories()
    return replace(recipe, model=model, matrix_lr=factor * recipe.matrix_lr, adam_lr=factor * recipe.adam_lr)


def _trial_loss(job: Pretraining, factor: float, steps: int, record: Path) -> float:
    """The mean loss over the last fifth of a short run. Each batch is scored before it is learned from."""
    if not record.exists():
        trial = job.with_recipe(_twin_recipe(job.recipe, factor))
        trial.steps, losses = steps, []
        with progress_bar(f"Trying the rate {trial.recipe.matrix_lr:g} for the twin", "step", trial.steps) as bar:
            for number in range(trial.steps):
                losses.append(trial.step(number))
                bar.update()
        loss = torch.stack(losses[-trial.steps // 5 :]).mean().nan_to_num(torch.inf)
        write_atomically(record, json.dumps(loss.item()))
    with reading(record) as content:
        return float(json.loads(content))
