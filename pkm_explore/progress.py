"""Progress bars, on standard error."""

import sys

from tqdm import tqdm


def progress_bar(description: str, unit: str, total: int | None = None, done: int = 0) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else 5  # a log file keeps every update
    # The delay keeps a quick job, and the message about a bad file, free of a bar.
    return tqdm(desc=description, unit=f" {unit}s", total=total, initial=done, mininterval=interval, delay=1)
