"""The loop that `train` and `graft` share: steps, snapshots, and checkpoints from which a run resumes exactly."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from pkm_explore.analysis.snapshots import take_snapshot
from pkm_explore.errors import UserError
from pkm_explore.models.files import pack, unpack, write_atomically
from pkm_explore.models.folder import trained_part
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.manifest import reading
from pkm_explore.models.output_folder import CheckpointClock
from pkm_explore.progress import progress_bar

logger = logging.getLogger(__name__)

SNAPSHOT_COUNT = 10

Snapshot = dict[str, Tensor]


class Job(Protocol):
    model: LanguageModel
    optimizers: list[torch.optim.Optimizer]
    steps: int

    def step(self, number: int) -> Tensor:
        """Take one step and return its loss. It may depend on the weights, the optimisers and `number` only."""

    def tokens_after(self, steps: int) -> int: ...

    @property
    def passes(self) -> float: ...


def run_steps(
    job: Job, held_out: list[int], checkpoint: Path, keep: Callable[[int], None] | None = None
) -> list[Snapshot]:
    """Train from the checkpoint, or from the start if there is none, and return the run's snapshots.

    `keep` is called at each snapshot between the first and the last, and is told how many tokens have been trained on.
    """
    done, snapshots = _restore(job, checkpoint) if checkpoint.exists() else (0, [])
    if done:
        logger.info(f"Resuming at step {done:,} of {job.steps:,}")
    # Closer together early on, when most changes.
    snapshot_steps = {round(job.steps * (count / SNAPSHOT_COUNT) ** 2) for count in range(SNAPSHOT_COUNT + 1)}

    def snapshot() -> None:
        job.model.network.eval()
        snapshots.append(take_snapshot(job.model, held_out, job.tokens_after(done)))

    if not snapshots:
        snapshot()
    clock = CheckpointClock()
    with _interrupt_deferred() as interrupted, progress_bar("Training", "step", job.steps, done) as bar:
        while done < job.steps:
            if keep and done and done in snapshot_steps:
                job.model.network.eval()
                keep(job.tokens_after(done))
            loss = job.step(done)
            done += 1
            if done in snapshot_steps:
                snapshot()
            saving = interrupted.is_set() or done in snapshot_steps or clock.is_due
            if saving or done % 10 == 1:  # reading the loss makes a GPU wait
                if not loss.isfinite():
                    raise UserError(f"Training diverged at step {done}: the loss is {loss.item()}")
                bar.set_postfix(loss=f"{loss.item():.3f}", held_out=f"{snapshots[-1]['loss']:.3f}", refresh=False)
            bar.update()
            if saving:
                with clock.saving():
                    _save(job, done, snapshots, checkpoint)
            if interrupted.is_set():
                raise KeyboardInterrupt
    job.model.network.eval()
    return snapshots


def descend(optimizers: list[torch.optim.Optimizer], loss: Tensor, step: int, steps: int) -> Tensor:
    """One update. Rates rise over the first 2% of `steps`, hold, and fall to zero over the last 70%."""
    rate = min((step + 1) / max(1, 0.02 * steps), 1, (steps - step) / (0.7 * steps))
    loss.backward()
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = rate * group.setdefault("peak_lr", group["lr"])
        optimizer.step()
        optimizer.zero_grad()
    return loss.detach()


@contextmanager
def _interrupt_deferred() -> Iterator[threading.Event]:
    """Let Ctrl-C wait for the end of the step, since half a step cannot be saved. A second one stops at once."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def note(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, previous)

    previous = signal.signal(signal.SIGINT, note)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)


def _save(job: Job, done: int, snapshots: list[Snapshot], path: Path) -> None:
    tensors = {f"weights/{name}": weight for name, weight in trained_part(job.model).state_dict().items()}
    for number, optimizer in enumerate(job.optimizers):
        for weight, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{number}/{weight}/{name}": part for name, part in state.items()}
    for number, snapshot in enumerate(snapshots):
        tensors |= {f"snapshot/{number}/{name}": part for name, part in snapshot.items()}
    write_atomically(path, pack(tensors, {"done": done, "snapshots": len(snapshots)}))


def _restore(job: Job, path: Path) -> tuple[int, list[Snapshot]]:
    def under(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): part for name, part in tensors.items() if name.startswith(prefix)}

    with reading(path) as content:
        tensors, facts = unpack(content)
        trained_part(job.model).load_state_dict(under("weights/"))
        for number, optimizer in enumerate(job.optimizers):
            weights = {int(name.partition("/")[0]) for name in under(f"optimizer/{number}/")}
            state = {weight: under(f"optimizer/{number}/{weight}/") for weight in weights}
            optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
        return facts["done"], [under(f"snapshot/{number}/") for number in range(facts["snapshots"])]
