"""What the analysis needs of a causal model, whether it is ours, a graft or a user's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor, nn

from pkm_explore.errors import UserError
from pkm_explore.memory import ProductKeyMemory, reference_path
from pkm_explore.memory.probe import probing, using_keys
from pkm_explore.models.edits import Edits
from pkm_explore.models.facts import Knowledge
from pkm_explore.models.tokenizer import END_OF_TEXT, Tokenizer
from pkm_explore.models.transformer import Transformer
from pkm_explore.models.written_table import WrittenTable


@dataclass(frozen=True, eq=False, repr=False)
class LanguageModel:
    """Read-only, so threads may share one. An edited model is a copy of this record around the same network."""

    network: nn.Module
    tokenizer: Tokenizer
    memories: dict[int, ProductKeyMemory]
    """By the number of the layer that holds each."""
    context: int
    """Most tokens that the network is given at once."""
    start_token: int | None
    """Put before every text, so that the first token has a prediction too."""
    body: Callable[[Tensor], Tensor]
    """ids (batch, length) -> (batch, length, ...), what `head` takes."""
    head: Callable[[Tensor], Tensor]
    """To logits. Apart from the body, since it is costly and often wanted at one position only."""
    unembedding: Tensor | None
    """(vocabulary, width), or None if it is not known."""
    final_norm: nn.Module | None
    mean_outputs: dict[int, Tensor] = field(default_factory=dict)
    """Each memory's mean output on training text. "Without the memory" means with this in its place."""
    edits: Edits = field(default_factory=Edits)
    stored_knowledge: Knowledge = field(default_factory=Knowledge)
    """The facts that are in the weights. Those taught since are in the edits."""
    remembering_body: Callable[[], Callable[[Tensor], Tensor]] | None = None
    """Makes a `body` that goes on from the tokens it was given before, which speeds up generation."""
    repeating_body: Callable[[], Callable[[Tensor], Tensor]] | None = None
    """Makes a `body` for running the same ids under several probes. It runs the layers below the memories once."""
    head_losses: Callable[[Tensor, Tensor], Tensor] | None = None
    """(token, width) and targets (token,) -> the losses under `head`, without holding all the logits at once."""

    @classmethod
    def of_transformer(cls, network: Transformer, tokenizer: Tokenizer) -> "LanguageModel":
        return cls(
            network=network,
            tokenizer=tokenizer,
            memories=network.memories(),
            context=network.config.context,
            start_token=tokenizer.id_of(END_OF_TEXT),
            body=network.hidden,
            head=network.unembedding,
            unembedding=network.unembedding.weight,
            final_norm=network.final_norm,
        )

    def with_parts(self, body: Callable[[Tensor], Tensor], head: Callable[[Tensor], Tensor]) -> "LanguageModel":
        """With another body and head, and without the shortcuts that were made for the old ones."""
        return replace(self, body=body, head=head, remembering_body=None, repeating_body=None, head_losses=None)

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @cached_property
    def knowledge(self) -> Knowledge:
        return self.stored_knowledge.followed_by(self.edits.knowledge)

    def holds_facts(self, layer: int) -> bool:
        """Whether this is a fact memory: one that began empty, and whose slots were dealt out to subjects."""
        return isinstance(self.memories[layer].values, WrittenTable)

    def filled_slots(self, layer: int) -> Tensor:
        """The slots that hold a value or were written for a fact, ascending. In a trained memory, all of them."""
        table = self.memories[layer].values
        if not isinstance(table, WrittenTable):
            return torch.arange(table.shape[0])
        edited = self.edits.edited_slots(self.memories, layer).to(self.device)
        taught = torch.tensor(list(self.edits.knowledge.readers), dtype=torch.long, device=self.device)
        written = edited[self.values(layer, edited).any(1) | torch.isin(edited, taught)]
        return torch.cat([table.slots, written]).unique().cpu()

    def hidden(self, ids: Tensor, body: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        with self.as_edited():
            return (body or self.body)(ids.to(self.device))

    @contextmanager
    def as_edited(self) -> Iterator[None]:
        """Inside the block, the memories act with the edits."""
        keys = self.edits.edited_keys(self.memories)
        with reference_path(), using_keys(keys), probing(self.edits.probe(self.memories)):  # no kernel to wait for
            yield

    def logits(self, hidden: Tensor) -> Tensor:
        return self.head(hidden)[..., : len(self.tokenizer)].float()  # some models pad their vocabulary

    def layer(self, layer: int | None) -> int:
        """Check the number of a layer with a memory. None means the first."""
        if not self.memories:
            raise UserError("This model has no memory")
        if layer is not None and (isinstance(layer, bool) or layer not in self.memories):
            raise UserError(f"Layer {layer} has no memory: choose from {', '.join(map(str, self.memories))}")
        return next(iter(self.memories)) if layer is None else layer

    def layer_of(self, memory: ProductKeyMemory) -> int:
        return next(layer for layer, own in self.memories.items() if own is memory)

    def check_slots(self, slots: list[int], layer: int) -> None:
        count = self.memories[layer].config.slots
        for slot in slots:
            if isinstance(slot, bool) or not 0 <= slot < count:
                raise UserError(f"There is no slot {slot}: this memory's slots are 0 to {count - 1}")

    def check_token(self, token: int) -> None:
        if not 0 <= token < len(self.tokenizer):
            raise UserError(f"There is no token with the id {token}: the ids are 0 to {len(self.tokenizer) - 1}")

    def values(self, layer: int, slots: Tensor) -> Tensor:
        """Rows of a memory's table, with the edits: (slot,) -> (slot, value_dim)."""
        slots = slots.to(self.device)
        return self.memories[layer].values.rows_at(slots).detach() + self.edits.changes_of(self.memories, layer, slots)


def pick_device(name: str) -> torch.device:
    """The name "auto" means CUDA if there is one, else the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"The device {name!r} cannot be used: {str(error).splitlines()[0]}") from None
