"""A Hugging Face model that `add_memory` has extended, and that `save_pretrained` has saved."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pkm_explore.models.adding import memories_in
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.manifest import CONFIG
from pkm_explore.models.pretrained import Base
from pkm_explore.models.pretrained_network import PretrainedNetwork
from pkm_explore.models.tokenizer import Tokenizer


@dataclass(frozen=True)
class ExtendedConfig:
    base: Base
    """It holds all the weights, the memories' too."""
    context: int = 256
    """Most tokens that the model is given at once."""


class Extended(PretrainedNetwork):
    def __init__(self, config: ExtendedConfig, pretrained: Any) -> None:
        super().__init__(pretrained)
        self.config = config
        self.eval()

    def language_model(self, tokenizer: Tokenizer) -> LanguageModel:
        return self.described(tokenizer, memories_in(self.pretrained), self.config.context)


def names_hugging_face_model(model: str | Path) -> bool:
    """Whether it is a folder from `save_pretrained`, or looks like owner/name and not like a mistyped path."""
    folder = Path(model).expanduser()
    if not folder.exists():
        return isinstance(model, str) and bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", model)) and not folder.parent.exists()
    try:
        return "model_type" in json.loads((folder / CONFIG).read_bytes())
    except (OSError, ValueError, TypeError):
        return False


def load_extended(model: str | Path, device: torch.device) -> LanguageModel:
    base = Base.find(str(model), with_memories=True)
    with torch.random.fork_rng(devices=[]):  # building a memory draws weights, which must not disturb a user's seed
        pretrained, tokenizer = base.load()
    return Extended(ExtendedConfig(base), pretrained).to(device).language_model(tokenizer)
