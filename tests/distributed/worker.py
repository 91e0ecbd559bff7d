"""What each of the two processes in test_processes.py does. Starting them is slow, so one start serves every test."""

import copy
import faulthandler
import os
import pickle
import re
import signal
import sys
from contextlib import nullcontext
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import pkm_explore as pkm
from pkm_explore.cli import main
from pkm_explore.memory import distribute, share_statistics
from pkm_explore.training import presets, processes
from scripts.count_bytes import bytes_in_a_step

OUT, RANK = Path(sys.argv[1]), int(os.environ["RANK"])
SIZES = {"sub_keys": 32, "heads": 2, "k": 4, "key_dim": 8}
CASES = {
    **{norm: {"query_norm": norm} for norm in ("causal", "batch", "sphering", "layer")},
    "accumulated": {"passes": 2},
    "accumulated without sending": {"passes": 2, "no_sync": True},
    "checkpointed": {"checkpointed": True},
    "one process has only padding": {"padding": True},
    "one process fills its gradient in": {"filled": True},
    "a table smaller than its reads": {"sub_keys": 3},
    "an optimiser of torch's": {"sgd": True},
    "plain DistributedDataParallel": {"wrap": DistributedDataParallel, "query_norm": "layer"},
}


class TwoMemories(nn.Module):
    """They share a table and differ in k."""

    def __init__(self, checkpointed=False, **settings):
        super().__init__()
        self.checkpointed = checkpointed
        self.first = pkm.ProductKeyMemory(8, **SIZES | settings)
        self.second = pkm.ProductKeyMemory(8, **SIZES | settings | {"k": 2}, values=self.first.values)
        self.double()  # so that rounding does not change which slots are read

    def forward(self, x, mask):
        x = x + (checkpoint(self.first, x, mask, use_reentrant=False) if self.checkpointed else self.first(x, mask))
        return x + self.second(x, mask)


def batch(number, shared, padding=False):
    """Of 24 tokens, one process has 10 and the other 14. The mean of their losses is the loss of the whole."""
    x = torch.randn(24, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(number)) + 1
    mask = torch.arange(24) < 10 if padding else None
    own = [slice(10), slice(10, 24)][RANK] if shared else slice(24)
    return x[own], None if mask is None else mask[own], 12 if shared else 24


def take_steps(model, optimizer, numbers, shared, passes=1, no_sync=False, padding=False):
    for number in numbers:
        optimizer.zero_grad()
        for turn in range(passes):
            x, mask, tokens = batch(number * passes + turn, shared, padding)
            with model.no_sync() if shared and no_sync and turn == 0 else nullcontext():
                (model(x, mask).sin().sum() / tokens).backward()
        optimizer.step()


def optimizer_for(model):
    optimizer = pkm.make_optimizer(model, lr=0.01, max_grad_norm=0.5, weight_decay=0.1)
    for group in optimizer.param_groups:
        group["eps"] = 1e-4  # or a weight whose gradient is only rounding, as a bias before a norm, takes full steps
    return optimizer


def own_loop(wrap=distribute, passes=1, no_sync=False, padding=False, filled=False, sgd=False, **settings):
    def trained(shared):
        torch.manual_seed(RANK if shared else 0)  # the first process's weights must win
        model = TwoMemories(**settings)
        if filled and RANK == 1:
            model.first.values.weight.register_hook(lambda gradient: gradient.to_dense())
        parallel = wrap(model) if shared else model
        optimizer = torch.optim.SGD(model.parameters(), 0.1) if sgd else optimizer_for(model)
        take_steps(parallel, optimizer, range(3), shared, passes, no_sync, padding)
        return model.state_dict()

    return {"shared": trained(True), "alone": trained(False)}


def resumed_own_loop():
    def fresh():
        model = TwoMemories()
        return model, distribute(model), optimizer_for(model)

    model, parallel, optimizer = fresh()
    take_steps(parallel, optimizer, range(2), True)
    if RANK == 0:
        torch.save((model.state_dict(), optimizer.state_dict()), OUT / "own.pt")
    take_steps(parallel, optimizer, range(2, 4), True)
    again, parallel, optimizer = fresh()
    for part, state in zip((again, optimizer), torch.load(OUT / "own.pt"), strict=True):
        part.load_state_dict(state)
    take_steps(parallel, optimizer, range(2, 4), True)
    return {"unbroken": model.state_dict(), "resumed": again.state_dict()}


def sharded():
    """Two steps, then a checkpoint that a new model loads, then a third step."""

    def fresh():
        torch.manual_seed(0)
        model = TwoMemories(sub_keys=5)  # 25 rows do not divide evenly
        alone = copy.deepcopy(model)
        share_statistics(model)
        fully_shard(model)
        return model, optimizer_for(model), alone

    whole = StateDictOptions(full_state_dict=True)
    model, optimizer, alone = fresh()
    take_steps(alone, optimizer_for(alone), range(3), False)
    take_steps(model, optimizer, range(2), True)
    weights, state = get_state_dict(model, optimizer, options=whole)
    model, optimizer, _ = fresh()
    set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=state, options=whole)
    take_steps(model, optimizer, [2], True)
    rows = len(model.first.values.weight.to_local())
    return {"shared": get_state_dict(model, optimizer, options=whole)[0], "alone": alone.state_dict(), "rows": rows}


def command(out, *more, interrupt_at=None):
    """The exit code of `pkm-explore train`, and this process's weights after its last step."""
    learn, weights = processes.Share.learn, {}

    def watched(share, batch, number):
        if number == interrupt_at:
            signal.raise_signal(signal.SIGINT)  # in both processes, as Ctrl-C does
        loss = learn(share, batch, number)
        weights.update(share.loss_on.module.network.state_dict())
        return loss

    processes.Share.learn = watched
    text = OUT / "text.txt" if RANK == 0 else OUT / "only-the-first-machine-has-the-text"
    sys.argv = ["pkm-explore", "train", str(text), "--out", str(OUT / out), "--no-index", "--device", "cpu", *more]
    try:
        main()
    except SystemExit as ended:
        return {"code": ended.code, "weights": weights}
    finally:
        processes.Share.learn = learn


def example_in_the_manual():
    page = Path(__file__).parents[2] / "docs/gpu.md"
    example = {}
    exec(re.search(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)[1], example)
    return example


if __name__ == "__main__":
    faulthandler.dump_traceback_later(120, exit=True)  # processes that wait for each other would never end
    presets.TRAIN_PRESETS["quick"] = pickle.loads((OUT / "recipe").read_bytes())
    found = {"unbroken": command("unbroken")}  # this one makes its own connection
    os.environ["TORCHELASTIC_USE_AGENT_STORE"] = "False"
    os.environ["MASTER_PORT"] = (OUT / "second port").read_text()  # as the first connection's names are taken
    dist.init_process_group("gloo")
    found["interrupted"] = command("broken", interrupt_at=2)
    found["resumed"] = command("broken", "--resume")
    found["refused"] = command("broken")
    command("finished alone", interrupt_at=2)
    found |= {name: own_loop(**case) for name, case in CASES.items()}
    found |= {"resumed own loop": resumed_own_loop(), "sharded": sharded()}
    wraps = distribute, DistributedDataParallel
    found["bytes"] = [bytes_in_a_step(wrap, 256, 32, **SIZES | {"sub_keys": 128}) for wrap in wraps]
    dist.destroy_process_group()
    os.environ["MASTER_PORT"] = (OUT / "third port").read_text()
    example = example_in_the_manual()
    found["example"] = example["model"].state_dict()
    torch.save(found, OUT / f"{RANK}.pt")
