"""Keep the server's memory from growing, and its idle threads out of the way."""

import ctypes
import gc
import os
import platform

import torch

KEPT_ROUTINES = 64
MB = 2**20
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
OMP_PAUSE_SOFT = 1  # from omp.h


def spare_memory() -> None:
    """Call it before any model has run. It holds for the whole process."""
    # PyTorch's library oneDNN compiles a routine for each shape of matrix, and by default keeps 1,024 in each of two
    # caches. Teaching meets a new shape at nearly every step, and would fill them with over 300 MB.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(KEPT_ROUTINES))
    if platform.libc_ver()[0] != "glibc":  # the C library of most Linux systems
        return
    set_heap_option = ctypes.CDLL(None).mallopt
    set_heap_option(M_ARENA_MAX, 1)  # or each thread would have a heap of its own, which stays as large as it ever was
    set_heap_option(M_MMAP_THRESHOLD, 4 * MB)  # a larger tensor goes back to the system when it is freed
    set_heap_option(M_TRIM_THRESHOLD, 32 * MB)  # so much may lie free at the heap's end, for the next click


def collect_only_new_garbage() -> None:
    """Call it once the first models are ready. A search of them and of PyTorch would stall a click for 0.4 s."""
    gc.freeze()
    gc.enable()  # the launch may have turned it off


def dismiss_workers() -> None:
    """End the workers that PyTorch keeps for the calling thread. They come back if it needs them.

    Each click runs on a new thread, with workers of its own. While there are more workers than cores, idle ones
    included, OpenMP puts them to sleep between any two operations, and a click takes a fifth longer.
    """
    if pause := getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None):  # absent on Windows
        pause(OMP_PAUSE_SOFT)
