"""The settings of a memory, and which of them are possible."""

from dataclasses import dataclass

from pkm_explore.errors import UserError

QUERY_NORMS = ("none", "causal", "batch", "layer", "sphering")
HEAD_COMBINATIONS = ("sum", "concat")


@dataclass(frozen=True)
class MemoryConfig:
    dim: int
    """Width of the input."""
    sub_keys: int
    """n, the sub-keys for each half of a query. The memory has n² slots."""
    heads: int
    """Each head has its own query and sub-keys. All heads read one table of values."""
    k: int
    """Slots that each head reads."""
    key_dim: int
    """Width of a head's query, both halves together."""
    out_dim: int
    """Width of the output."""
    query_norm: str
    """One of QUERY_NORMS. Normalised queries spread over more of the slots."""
    combine: str
    """"sum" adds the heads' reads. "concat" lays them side by side, so a value is `out_dim / heads` wide."""
    continuous: bool
    """Let a slot's weight fall to zero before it leaves the best k, so that the output never jumps."""
    flat_keys: bool
    """Give every slot a whole key of its own and score them all: the slow baseline."""
    normalise_keys: bool
    """Use keys of unit length, times a learned scale for each head."""
    gate: bool
    """Multiply the read by SiLU of a projection of the input, then project it (Berges et al. 2024)."""

    @property
    def slots(self) -> int:
        return self.sub_keys**2

    @property
    def value_dim(self) -> int:
        return self.out_dim // self.heads if self.combine == "concat" else self.out_dim

    def __post_init__(self) -> None:
        for name in ("dim", "sub_keys", "heads", "k", "key_dim", "out_dim"):
            size = getattr(self, name)
            if isinstance(size, bool) or not isinstance(size, int) or size < 1:
                raise UserError(f"{name} must be a positive whole number, not {size!r}")
        for name, choices in (("query_norm", QUERY_NORMS), ("combine", HEAD_COMBINATIONS)):
            if getattr(self, name) not in choices:
                raise UserError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")
        if self.key_dim % 2:
            raise UserError(f"key_dim must be even, as a query is cut in two halves, not {self.key_dim}")
        if self.query_norm == "layer" and self.key_dim < 4:
            raise UserError('query_norm="layer" needs a key_dim of at least 4: it turns a half of one number into 0')
        if self.k > self.slots:
            raise UserError(f"k = {self.k} is more than the {self.slots} slots of sub_keys = {self.sub_keys}")
        if self.continuous and not 2 <= self.k < self.slots:
            raise UserError(f"continuous top-k needs 2 <= k < {self.slots} (the number of slots), not k = {self.k}")
        if self.combine == "concat" and self.out_dim % self.heads:
            raise UserError(f'combine="concat" needs heads ({self.heads}) to divide out_dim ({self.out_dim})')
