"""Run a kernel on PyTorch's own threads.

After each operation those threads spin for a while, so a second pool would have to fight them for the cores. numba's
pool would also ignore `torch.set_num_threads`, and its default kind aborts when two threads call it at once.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

WORK_FOR_A_THREAD = 2_000_000  # in multiply-adds; less is done sooner than a thread wakes

_Worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_openmp_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)  # absent on Windows


def in_parallel(kernel: Callable[..., None], items: int, work: int, *args: Any) -> None:
    """Call `kernel(start, stop, *args)` on ranges that cover `range(items)`. No result may depend on the cuts."""
    threads = min(torch.get_num_threads(), items, work // WORK_FOR_A_THREAD)
    if threads <= 1:
        kernel(0, items, *args)
        return
    if not getattr(kernel, "signatures", True):
        kernel(0, 0, *args)  # compile here, where Ctrl-C can be heard
    parts = min(items, 4 * threads)
    waiting, errors = iter(range(parts)), []

    def worker(_: object = None) -> None:
        try:
            for part in waiting:
                kernel(items * part // parts, items * (part + 1) // parts, *args)
        except BaseException as error:  # it cannot cross the C call
            errors.append(error)

    if _openmp_parallel is None:
        with ThreadPoolExecutor(threads) as pool:
            pool.map(worker, range(threads))
    else:
        _openmp_parallel(_Worker(worker), None, torch.get_num_threads(), 0)
    if errors:
        raise errors[0]
