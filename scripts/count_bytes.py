"""Count the bytes that a process sends in one training step, with `distribute` and with `DistributedDataParallel`.

    torchrun --master-addr 127.0.0.1 --nproc-per-node 2 -m scripts.count_bytes

The count is Linux's own, of all that the process wrote to its sockets.
"""

import psutil
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from pkm_explore.memory import ProductKeyMemory, distribute, make_optimizer, reference_path
from pkm_explore.training.presets import TRAIN_PRESETS


def bytes_in_a_step(wrap, tokens: int, width: int, **settings) -> int:
    layer = ProductKeyMemory(width, **settings)
    parallel, optimizer = wrap(layer), make_optimizer(layer)
    for _ in range(3):  # the first two also settle how the gradients are grouped for sending
        before = psutil.Process().io_counters().write_chars
        optimizer.zero_grad()
        parallel(torch.randn(tokens, width)).square().mean().backward()
        optimizer.step()
        dist.barrier()
    return psutil.Process().io_counters().write_chars - before


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for name in ("quick", "tiny"):
        recipe = TRAIN_PRESETS[name]
        model = recipe.model
        tokens = recipe.batch * model.context // dist.get_world_size()
        with reference_path():
            ours, dense = (
                bytes_in_a_step(wrap, tokens, model.width, **model.memory) / 1e6
                for wrap in (distribute, DistributedDataParallel)
            )
        if dist.get_rank() == 0:
            print(f"{name}: {tokens:,} tokens a process, {ours:.2f} MB with distribute, {dense:.2f} MB without")
    dist.destroy_process_group()
