"""The heart of `layer_speed`, for a machine that has little but PyTorch: python -m experiments.layer_times DEVICE FILE

It writes the quartiles of each contender's milliseconds to FILE, as JSON. `make gpu` runs it.
"""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

from experiments.beds import layer_jobs
from experiments.timing import interleaved, machine

# Sub-keys, tokens in a batch, and seconds for one comparison. A CPU only rehearses.
SIZES = {"cuda": ((128, 512, 1024), 8192, 0.5), "cpu": ((32,), 4, 0)}


def main(device: str, file: Path) -> None:
    sizes, tokens, seconds = SIZES[device]
    names = ["ours", "feed-forward", *(["peer"] if find_spec("product_key_memory") else [])]
    times = {}
    for sub_keys in sizes:
        contenders = {name: layer_jobs.build(name, sub_keys, device) for name in names}
        for job in (layer_jobs.forward, layer_jobs.training_step):
            rivals = {name: job(contender, tokens, device) for name, contender in contenders.items()}
            times[f"{job.__name__}, {sub_keys}² slots"] = interleaved(rivals, device, seconds, fewest_rounds=3)
            figures = {"machine": machine(device), "tokens": tokens, "milliseconds": times}
            file.write_text(json.dumps(figures, indent=2))
    print(f"Timed: {', '.join(names)}.")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
