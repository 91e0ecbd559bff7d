"""`load`, `wrap` and the model that users hold: a thin front for models/, analysis/ and views/."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from pkm_explore.analysis import interventions, prediction, teaching
from pkm_explore.analysis.evaluation import Evaluation, evaluate
from pkm_explore.analysis.index import SlotIndex, load_indexes
from pkm_explore.analysis.indexing import build_indexes
from pkm_explore.analysis.slots import SlotReport, Slots
from pkm_explore.analysis.snapshots import Snapshots, load_snapshots
from pkm_explore.analysis.token_report import PAGE, report_token, telling_token
from pkm_explore.analysis.trace import Trace, lookup_steps, trace_tokens
from pkm_explore.errors import UserError
from pkm_explore.memory import LookupSteps, MemoryConfig
from pkm_explore.models.edit_file import edits_from_bytes, edits_to_bytes
from pkm_explore.models.files import write_atomically
from pkm_explore.models.folder import CARD, find_folder, load_model
from pkm_explore.models.graft import Graft
from pkm_explore.models.language_model import LanguageModel, pick_device
from pkm_explore.models.wrapping import wrap_module
from pkm_explore.views.picture import note
from pkm_explore.views.token_view import page_turner, reading_strip, token_panel

if TYPE_CHECKING:
    from pkm_explore.views.token_widget import TokenWidget


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained model with its slot index. It never changes: an edit returns a new one that shares its weights.

    Wherever there is a `layer` argument, it picks one of several memories, by default the first.
    """

    name: str
    core: LanguageModel
    indexes: dict[int, SlotIndex] = field(default_factory=dict)
    folder: Path | None = None

    def __repr__(self) -> str:
        memories = [f"{memory.config.sub_keys}² slots in layer {layer}" for layer, memory in self.core.memories.items()]
        return f"<Model {self.name}: {'; '.join([*memories, *self.edits]) or 'no memory'}>"

    @property
    def layers(self) -> list[int]:
        return list(self.core.memories)

    @property
    def edits(self) -> tuple[str, ...]:
        """What has been changed, in words."""
        return self.core.edits.history

    @property
    def notice(self) -> str | None:
        """For a graft, the sentence to show beside it."""
        return self.core.network.config.notice if isinstance(self.core.network, Graft) else None

    @property
    def card(self) -> str | None:
        if self.folder is None or not (self.folder / CARD).exists():
            return None
        return (self.folder / CARD).read_text(encoding="utf-8", errors="replace")

    def config(self, layer: int | None = None) -> MemoryConfig:
        return self.core.memories[self.core.layer(layer)].config

    def trace(self, text: str, layer: int | None = None) -> Trace:
        """The slots that each token reads, and their weights."""
        return trace_tokens(self.core, self.core.tokenizer.split(text), self.core.layer(layer))

    def lookup(self, text: str, token: int = -1, head: int = 0, layer: int | None = None) -> LookupSteps:
        """Every step by which one head finds its slots for one token."""
        ids = self._ids(text)
        if not -len(ids) <= token < len(ids):
            raise UserError(f"There is no token {token}: the text has {len(ids)}")
        return lookup_steps(self.core, ids[: token % len(ids) + 1], self.core.layer(layer), head)

    def predict(self, text: str, top: int = 10) -> list[tuple[str, float]]:
        """The likeliest next tokens, as (text, probability)."""
        return prediction.top_tokens(
            self.core, prediction.next_log_probabilities(self.core, self._ids(text)).exp(), top
        )

    def generate(self, text: str, tokens: int = 20, temperature: float = 0.7, seed: int = 0) -> str:
        """A continuation of the text. At temperature 0, always the likeliest token."""
        return prediction.generate(self.core, self._ids(text), tokens, temperature, seed)

    def loss(self, text: str) -> float:
        """Mean nats a token."""
        return prediction.mean_loss(self.core, self._ids(text))

    def evaluate(self, texts: str | Iterable[str]) -> Evaluation:
        return evaluate(self.core, [texts] if isinstance(texts, str) else texts)

    def slot(self, slot: int, layer: int | None = None) -> SlotReport:
        """What a slot fires on and promotes."""
        return self.slots(layer).report(_slot_number(slot))

    def slots(self, layer: int | None = None) -> Slots:
        """Ways to label, search and relate the slots of a memory."""
        layer = self.core.layer(layer)
        return Slots(self.core, layer, self.indexes.get(layer))

    def snapshots(self, layer: int | None = None) -> Snapshots | None:
        return None if self.folder is None else load_snapshots(self.folder, self.core.layer(layer))

    def index(self, texts: str | Iterable[str], source: str = "the text it was given") -> "Model":
        """This model with a new slot index, built from some documents."""
        indexes = build_indexes(self.core, [texts] if isinstance(texts, str) else texts, source)
        sample = self._ids(next(iter(indexes.values())).text[:100_000].replace("\0", "\n"))
        return replace(self, core=prediction.with_mean_outputs(self.core, [sample]), indexes=indexes)

    def silence(self, slots: Iterable[int], layer: int | None = None) -> "Model":
        """A model in which these slots' values are zero."""
        return self.boost(slots, 0, layer)

    def boost(self, slots: Iterable[int], factor: float, layer: int | None = None) -> "Model":
        """A model in which these slots' values are multiplied by `factor`."""
        rows = [_slot_number(slot) for slot in (slots if isinstance(slots, Iterable) else [slots])]
        return replace(self, core=interventions.scale_slots(self.core, self.core.layer(layer), rows, factor))

    def teach(self, prompt: str, answer: str, keep: Sequence[str] = (), layer: int | None = None) -> "Model":
        """A model that continues `prompt` with `answer`, while the prompts in `keep` predict what they did.

        The answer is taken as typed, so a new word needs its space: " Rome". At most 16 rows change for each token.
        """
        layer = self.core.layer(layer)
        return replace(self, core=teaching.teach(self.core, layer, self.indexes.get(layer), prompt, answer, keep))

    def save_edits(self, path: str | Path) -> None:
        if not Path(path).parent.is_dir():
            raise UserError(f"There is no folder {Path(path).parent}")
        write_atomically(Path(path), edits_to_bytes(self.core))

    def load_edits(self, source: str | Path | bytes) -> "Model":
        """This model with the edits of a file, or of a file's bytes, in place of its own."""
        content = source if isinstance(source, bytes) else Path(source).read_bytes()
        return replace(self, core=replace(self.core, edits=edits_from_bytes(self.core, content)))

    def _ids(self, text: str) -> list[int]:
        return self.core.tokenizer.encode([text])[0]


def _slot_number(slot: Any) -> int:
    try:
        return operator.index(slot)
    except TypeError:
        raise UserError(f"A slot is a whole number, not {slot!r}") from None


def load(model: str | Path = "tiny", device: str = "auto") -> Model:
    """Open "tiny", "distilgpt2" (its base model is downloaded on first use) or a model folder."""
    folder = find_folder(model)
    core = load_model(folder, pick_device(device))
    return Model(folder.resolve().name, core, load_indexes(core, folder), folder)


def wrap(
    module: nn.Module,
    tokenizer: Any,
    *,
    context: int = 128,
    start_token: int | None = None,
    unembedding: Tensor | None = None,
    name: str = "mine",
) -> Model:
    """Look inside a copy of your own causal model, which holds `ProductKeyMemory` layers (numbered 0, 1, ... here).

    `module(ids)` must give logits (batch, length, vocabulary), or something with `.logits`. `tokenizer` comes from
    `tokenizers` or `transformers`. The module is never given more than `context` tokens at once, and `start_token`
    is put before every text. `unembedding` (vocabulary, width) is looked for in the module unless it is given.
    """
    return Model(name, wrap_module(module, tokenizer, context, start_token, unembedding))


def explore(model: Model, text: str, layer: int | None = None) -> "TokenWidget":
    """The app's token view as a notebook widget: click a token, then a slot."""
    from pkm_explore.views.token_widget import TokenWidget

    if not isinstance(model, Model):
        raise UserError("explore takes a model from pkm.load or pkm.wrap")
    slots, tokens = model.slots(layer), model.core.tokenizer.split(text)
    if not (total := len(tokens.ids)):
        raise UserError("The text is empty")

    def page_at(token: int) -> Trace:
        if not 0 <= token < total:
            raise UserError(f"There is no token {token}: the text has {total}")
        return trace_tokens(model.core, tokens, slots.layer, token // PAGE * PAGE, (token // PAGE + 1) * PAGE)

    def draw(token: int, slot: int | None) -> str:
        trace, preview = page_at(token), None if slot is None else slots.report(slot)
        parts = [
            note(model.notice) if model.notice else "",
            reading_strip(trace, token, total, slot).html,
            page_turner(trace, total),
            token_panel(report_token(slots, tokens.ids, trace, token, bool(model.notice)), preview),
        ]
        return "".join(parts)

    return TokenWidget(draw, telling_token(page_at(0)))
