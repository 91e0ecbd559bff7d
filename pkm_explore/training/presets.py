"""Named recipes for `pkm-explore train` and `pkm-explore graft`."""

from dataclasses import dataclass, replace
from typing import Any

from pkm_explore.models.facts import Knowledge
from pkm_explore.models.transformer import TransformerConfig


@dataclass(frozen=True)
class TrainRecipe:
    model: TransformerConfig
    tokens: int
    """How many to train on, repeats included."""
    most_passes: int
    """A short text ends the run sooner, before the model has learned it by heart."""
    batch: int
    """Windows in a step."""
    matrix_lr: float
    """Muon's rate, for the matrices of attention and feed-forward blocks."""
    adam_lr: float
    """For embeddings and the other small weights."""
    weight_decay: float
    """Of the matrices."""
    key_lr: float
    """For the memory's queries and sub-keys."""
    value_lr: float
    seed: int = 0


@dataclass(frozen=True)
class GraftRecipe:
    memory: dict[str, Any]
    """Arguments of the `ProductKeyMemory`."""
    tokens: int
    """How many to run through the base model while the memory learns to imitate the block."""
    round_tokens: int
    """The block's inputs and outputs are collected for this many at a time, which bounds the memory needed."""
    passes: int
    """Over each round. Collecting costs far more than learning."""
    batch_tokens: int
    distil_tokens: int
    """How many to spend afterwards on matching the original model's predictions."""
    distil_windows: int
    """Windows in a step of that stage."""
    key_lr: float = 5e-3
    value_lr: float = 7e-2
    """In units of the standard deviation of the block's output."""
    distil_rate: float = 0.1
    """The second stage's learning rates as a share of the first's."""
    most_passes: int = 4
    """Over a short text, in each stage."""
    context: int = 256
    seed: int = 0


_TINY = TrainRecipe(
    TransformerConfig(
        vocabulary=4096,
        context=128,
        layers=4,
        width=64,
        heads=2,
        memory_layers=(2,),
        memory={"sub_keys": 128, "heads": 4, "k": 8, "key_dim": 64, "query_norm": "batch"},
    ),
    tokens=20_000_000,
    most_passes=6,
    batch=32,
    matrix_lr=0.03,
    adam_lr=0.03,
    weight_decay=0.02,
    key_lr=0.003,
    value_lr=0.15,
)

TRAIN_PRESETS = {
    "quick": replace(
        _TINY,
        model=replace(_TINY.model, vocabulary=2048, memory={**_TINY.model.memory, "sub_keys": 64}),
        tokens=1_200_000,
        batch=16,
    ),
    "tiny": _TINY,
    "gpu": TrainRecipe(
        TransformerConfig(
            vocabulary=16_384,
            context=512,
            layers=8,
            width=512,
            heads=8,
            memory_layers=(5,),
            memory={"sub_keys": 512, "heads": 4, "k": 32, "key_dim": 256},
        ),
        tokens=500_000_000,
        most_passes=3,
        batch=32,
        matrix_lr=0.01,
        adam_lr=0.004,
        weight_decay=0.1,
        key_lr=0.001,
        value_lr=0.03,
    ),
}

TOKENS_PER_FACT = 1100  # about 50 sightings, with their share of the prose


def recipe_for_facts(knowledge: Knowledge) -> TrainRecipe:
    """The preset `facts`, whose memories and length grow with the table."""
    facts = len(knowledge.facts)
    emphasis = sum(cell.row.emphasis for sheet in knowledge.sheets for cell in sheet.cells) or facts
    sub_keys = min(max(16 * round((0.72 * facts) ** 0.5 / 16), 64), 512)
    model = TransformerConfig(
        vocabulary=4096,
        context=64,
        layers=4,
        width=64,
        heads=4,
        memory_layers=(0, 2),
        memory={"sub_keys": sub_keys, "heads": 4, "k": 4, "key_dim": 64, "query_norm": "batch"},
        memory_beside=False,
    )
    tokens = max(round(TOKENS_PER_FACT * emphasis), 1_500_000)
    batch = min(32 * max(round((tokens / 5_000_000) ** 0.5), 1), 256)  # a short run needs its steps
    return replace(
        _TINY, model=model, tokens=tokens, batch=batch, matrix_lr=0.025, adam_lr=0.02, key_lr=0.002, value_lr=0.07
    )


_STANDARD = GraftRecipe(
    memory={"sub_keys": 128, "heads": 4, "k": 16, "key_dim": 128, "normalise_keys": True, "query_norm": "batch"},
    tokens=786_432,
    round_tokens=393_216,
    passes=3,
    batch_tokens=1024,
    distil_tokens=0,
    distil_windows=4,
)

GRAFT_PRESETS = {
    "quick": replace(_STANDARD, memory={**_STANDARD.memory, "sub_keys": 64}, tokens=49_152, passes=8),
    "standard": _STANDARD,
    "best": replace(
        _STANDARD,
        memory={**_STANDARD.memory, "heads": 8},
        tokens=1_572_864,
        round_tokens=1_572_864,
        passes=5,
        batch_tokens=2048,
    ),
    "gpu": replace(
        _STANDARD,
        memory={**_STANDARD.memory, "heads": 8},
        tokens=12_582_912,
        round_tokens=1_048_576,
        passes=2,
        batch_tokens=8192,
        distil_tokens=20_000_000,
        distil_windows=32,
    ),
}
