"""Fast kernels that give the answers of the readable PyTorch code, and the choice between the two."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_use_reference: ContextVar[bool] = ContextVar("use_reference", default=False)


@contextmanager
def reference_path() -> Iterator[None]:
    """Inside the block, this thread runs the readable PyTorch code: it loads no kernel and waits for no compiler."""
    token = _use_reference.set(True)
    try:
        yield
    finally:
        _use_reference.reset(token)
