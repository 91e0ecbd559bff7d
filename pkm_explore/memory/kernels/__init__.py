"""Fast kernels that give the answers of the readable PyTorch code, and the choice between the two.

`cpu` (numba) and `cuda` (Triton) offer the same five names, and each is imported only when a call needs it.
"""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

DTYPES = {"cpu": (torch.float32,), "cuda": (torch.float32, torch.bfloat16, torch.float16)}

_use_reference: ContextVar[bool] = ContextVar("use_reference", default=False)


@contextmanager
def reference_path() -> Iterator[None]:
    """Inside the block, this thread runs the readable PyTorch code: it loads no kernel and waits for no compiler."""
    token = _use_reference.set(True)
    try:
        yield
    finally:
        _use_reference.reset(token)


def kernels_for(first: Tensor, *others: Tensor) -> ModuleType | None:
    """The kernels that serve these tensors, or None for the reference path."""
    # Compilers, tracers, torch.func and modes such as the FLOP counter have to see PyTorch's own operations.
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return None
    if torch._C._are_functorch_transforms_active() or torch._C._len_torch_dispatch_stack():
        return None
    device = first.device
    if _use_reference.get() or first.numel() == 0 or any(other.device != device for other in others):
        return None
    dtypes = DTYPES.get(device.type, ())
    if any(part.is_floating_point() and part.dtype not in dtypes for part in (first, *others)):
        return None
    return _load(device)


@cache
def _load(device: torch.device) -> ModuleType | None:
    if device.type == "cpu":
        return None if sys.platform == "darwin" else import_module(f"{__name__}.cpu")  # not yet tried on macOS
    if device.type != "cuda" or torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return None
    try:  # Triton is missing on Windows, and elsewhere it needs a C compiler and Python's headers
        import_module("triton.runtime").driver.active.get_current_device()
    except Exception as error:
        warnings.warn(f"Triton cannot run here, so memories use slower PyTorch code: {error}", stacklevel=2)
        return None
    return import_module(f"{__name__}.cuda")
