"""Give a module's tensors their starting values, also when the module was built without any memory for them."""

import sys
from typing import Any

import torch
from torch import nn


class Resettable(nn.Module):
    """A subclass says in `reset_own_tensors` how its own parameters and buffers start."""

    def __init__(self) -> None:
        super().__init__()
        self._awaits_values = torch.empty(0).is_meta

    def reset_own_tensors(self) -> None:
        """Not those of the modules inside it."""

    def reset_parameters(self) -> None:
        """Start afresh: draw new weights and forget all statistics, here and in the modules inside."""
        self._awaits_values = False
        self.reset_own_tensors()
        for child in self.children():
            child.reset_parameters()  # type: ignore[operator]

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._awaits_values = False
        super()._load_from_state_dict(*args, **kwargs)

    # Hugging Face's `from_pretrained` builds a model on the meta device and loads what the checkpoint has. Of the rest
    # it initialises only PyTorch's own kinds of layer, and it has no hook for others. But it then asks every module
    # for this attribute, having set the same one on each tensor that it loaded. So this is where we fill in ours.

    @property
    def _is_hf_initialized(self) -> bool:
        if self._awaits_values and "transformers.initialization" in sys.modules:  # before version 5, none is marked
            self._reset_tensors_not_loaded()
        return vars(self).get("_marked_by_hf", False)

    @_is_hf_initialized.setter
    def _is_hf_initialized(self, value: bool) -> None:
        self._marked_by_hf = value

    @torch.no_grad()
    def _reset_tensors_not_loaded(self) -> None:
        own = [*self.parameters(recurse=False), *self.buffers(recurse=False)]
        if any(tensor.is_meta for tensor in own):
            return
        self._awaits_values = False
        loaded = [tensor for tensor in own if getattr(tensor, "_is_hf_initialized", False)]
        if len(loaded) < len(own):
            kept = [tensor.clone() for tensor in loaded]
            self.reset_own_tensors()
            for tensor, values in zip(loaded, kept, strict=True):
                tensor.copy_(values)
