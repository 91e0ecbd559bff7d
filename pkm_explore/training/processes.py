"""Training from scratch in the several processes that torchrun starts, on one machine or on many.

The first process leads. It alone reads the text, writes the folder and decides when to stop, just as it does when it
works alone. Before each step it sends out the batch, and every process learns from its own share of that. So the other
machines need neither the text nor the folder, and a run can be resumed by any number of processes.
"""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_map_only

from pkm_explore.errors import UserError
from pkm_explore.memory import distribute
from pkm_explore.models.language_model import pick_device
from pkm_explore.models.transformer import Transformer
from pkm_explore.training.loop import descend
from pkm_explore.training.presets import TrainRecipe
from pkm_explore.training.pretraining import NextTokenLoss, Pretraining, optimizers_for

PATIENCE = timedelta(hours=12)  # the others wait while the first reads the text, and while it builds the index


def count() -> int:
    """How many processes torchrun has started, or 1 without it."""
    return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def is_first() -> bool:
    return count() == 1 or os.environ["RANK"] == "0"


class Share:
    """What one process does in each step. Making it gives every process the weights of the first."""

    def __init__(self, network: Transformer, optimizers: list[torch.optim.Optimizer], steps: int) -> None:
        self.loss_on, self.optimizers, self.steps = distribute(NextTokenLoss(network, False)), optimizers, steps

    def learn(self, batch: Tensor, number: int) -> Tensor:
        own = batch.tensor_split(count())[dist.get_rank()]
        weight = len(own) * count() / len(batch)  # 1, unless the batch does not divide evenly
        return descend(self.optimizers, weight * self.loss_on(own), number, self.steps) / weight


class LeadingPretraining(Pretraining):
    share: Share | None = None
    in_step = False

    def step(self, number: int) -> Tensor:
        batch, self.in_step = self.batch(number), True
        if self.share is None:  # only now, since a checkpoint may have been restored in the meantime
            states = tree_map_only(Tensor, Tensor.cpu, [optimizer.state_dict() for optimizer in self.optimizers])
            _from_first((self.recipe, self.network.config, states, self.steps))
            self.share = Share(self.network, self.optimizers, self.steps)
        _from_first((batch, number))
        loss, self.in_step = self.share.learn(batch, number), False
        return loss


@contextmanager
def leading(device_name: str, recipe: TrainRecipe) -> Iterator[tuple[torch.device, Callable[..., Pretraining]]]:
    """Gives this process's device, and what to call in place of `Pretraining`. The others end with the block."""
    jobs: list[LeadingPretraining] = []

    def make_job(*arguments: Any) -> Pretraining:
        jobs.append(LeadingPretraining(*arguments))
        return jobs[-1]

    with _connected(device_name) as device:
        try:
            if count() > recipe.batch:
                raise UserError(f"A batch has {recipe.batch} windows, which is too few for {count()} processes")
            yield device, make_job
        finally:
            if not any(job.in_step for job in jobs):  # in the middle of a step, no one is listening for this
                _from_first(None)
            for job in jobs:
                job.share = None  # before the connection ends: see `_connected`


def follow(device_name: str) -> None:
    """Take the steps that the first process sends, until it says that there are no more."""
    with _connected(device_name) as device, _interrupt_ignored():
        if (start := _from_first()) is None:
            return
        recipe, config, states, steps = start
        network = Transformer(config).to(device)
        optimizers = optimizers_for(network, recipe)
        for optimizer, state in zip(optimizers, states, strict=True):
            optimizer.load_state_dict(state)
        share = Share(network, optimizers, steps)
        while (order := _from_first()) is not None:
            share.learn(*order)
        del share  # before the connection ends: see `_connected`


def _from_first(message: Any = None) -> Any:
    """The first process gives the message, and every process gets it."""
    box = [message]
    dist.broadcast_object_list(box, src=0)
    return box[0]


@contextmanager
def _connected(device_name: str) -> Iterator[torch.device]:
    """Gives this process's device. On a machine with GPUs, each process takes one of its own.

    Let go of any `DistributedDataParallel` inside the block. If it is the last to hold the connection, it waits for
    the connection's threads while it holds Python's lock, which one of them may be waiting for.
    """
    device = pick_device(device_name)
    if device.type == "cuda":
        if (processes := int(os.environ["LOCAL_WORLD_SIZE"])) > torch.cuda.device_count():
            raise UserError(f"{processes} processes need a GPU each, and there are {torch.cuda.device_count()}")
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    if dist.is_initialized():  # by the program that called us, which will also end it
        yield device
        return
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    try:
        yield device
    finally:
        dist.destroy_process_group()


@contextmanager
def _interrupt_ignored() -> Iterator[None]:
    """Ctrl-C reaches every process, and the first needs the others to finish the step that it is going to save."""
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
