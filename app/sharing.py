"""How visitors share the server: they take turns at the processor, and a result that is anyone's is made once."""

import os
from collections.abc import Callable
from functools import cache, lru_cache
from threading import BoundedSemaphore
from typing import Any, TypeVar

import streamlit as st
import torch

from pkm_explore.api import Model

from .address import LINK_CHARACTERS
from .catalog import CATALOG
from .reading import Reading

Result = TypeVar("Result")
SHARED_RESULTS = 32  # of each function

# More work at once than there are cores would be no faster, and each piece of it holds activations.
TURNS = BoundedSemaphore(min(max((os.cpu_count() or 1) // torch.get_num_threads(), 1), 4))
"""Held while a model runs for a click."""
LONG_TURN = BoundedSemaphore(1)
"""Held for work of some seconds, such as teaching. It has a queue of its own, so that it holds up no click."""


def remembered(function: Callable[..., Result], *arguments: Any, keep: int = 4, is_long: bool = False) -> Result:
    """`function(*arguments)`, from this visitor's own last `keep` results or from the shared ones, if it is there.

    The function must depend on nothing but its arguments, and must not call `remembered` itself.
    """
    caches = st.session_state.setdefault("caches", {})
    if function not in caches:

        def in_turn(*arguments: Any) -> Result:
            with LONG_TURN if is_long else TURNS:
                return (_shared(function) if all(map(_is_anyones, arguments)) else function)(*arguments)

        caches[function] = lru_cache(keep)(in_turn)
    return caches[function](*arguments)


@cache
def _shared(function: Callable[..., Result]) -> Callable[..., Result]:
    return lru_cache(SHARED_RESULTS)(function)


def _is_anyones(argument: Any) -> bool:
    """Whether another visitor could come with the same. Not so an edited model, or a text too long for a link."""
    match argument:
        case Model():
            return CATALOG.offers(argument) or not argument.layers  # a twin has no memory to edit
        case Reading():
            return _is_anyones(argument.model) and _is_anyones(argument.text)
        case str():
            return len(argument) <= LINK_CHARACTERS
    return True
