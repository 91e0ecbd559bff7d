"""The model that users hold."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, overload

import torch
from torch import Tensor, nn

from pkm_explore.analysis import generation, interventions, prediction
from pkm_explore.analysis.behaviour import Behaviour, study
from pkm_explore.analysis.evaluation import Evaluation, evaluate
from pkm_explore.analysis.facts.answers import checked_question, holding
from pkm_explore.analysis.facts.attribution import Attribution, Located, attribute, locate
from pkm_explore.analysis.facts.learning_record import LearningRecord
from pkm_explore.analysis.reading.trace import Trace, lookup_steps, trace_tokens
from pkm_explore.analysis.rows import Rows
from pkm_explore.analysis.slot_index.index import SlotIndex
from pkm_explore.analysis.slot_index.indexing import build_indexes
from pkm_explore.analysis.slot_index.slots import SlotReport, Slots
from pkm_explore.analysis.snapshots import Snapshots, load_learning_record, load_snapshots
from pkm_explore.analysis.windows import batched, memory_calls, windows_of
from pkm_explore.api import saving
from pkm_explore.api.arguments import as_facts, as_list, as_texts, is_many, one_for_each, whole_number
from pkm_explore.editing import teaching
from pkm_explore.editing.fact_tables import FactTable, as_fact_table, prose_in
from pkm_explore.editing.practice import Target
from pkm_explore.editing.review import TeachingReview, review_teaching
from pkm_explore.errors import UserError
from pkm_explore.memory import LookupSteps, MemoryConfig, ProductKeyMemory
from pkm_explore.models.edit_file import edits_from_bytes, edits_to_bytes, write_edits
from pkm_explore.models.facts import Fact, spaced
from pkm_explore.models.fingerprints import fingerprint
from pkm_explore.models.folder import CARD, load_twin
from pkm_explore.models.graft import Graft
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.tokenizer import Tokenizer, Tokens
from pkm_explore.progress import StageBars

Text = str | Tokens
"""A text, or what `model.tokenizer.split` made of one, which spares splitting a long text again."""
NextTokens = Rows[tuple[str, float]]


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
    def facts(self) -> Rows[Fact]:
        """What it has been taught, with the facts that it came with. A fact has a row for each of its wordings."""
        return Rows(self.core.knowledge.facts, Fact._fields)

    @cached_property
    def twin(self) -> "Model | None":
        """The same model trained without memories, if its folder has one. Edits do not touch it."""
        core = None if self.folder is None else load_twin(self.folder, self.core)
        return None if core is None else Model(f"{self.name}'s twin", core)

    @property
    def notice(self) -> str | None:
        """For a graft, the sentence to show beside it."""
        return self.core.network.config.notice if isinstance(self.core.network, Graft) else None

    @property
    def card(self) -> str | None:
        if self.folder is None or not (self.folder / CARD).exists():
            return None
        return (self.folder / CARD).read_text(encoding="utf-8", errors="replace")

    @property
    def fingerprint(self) -> str:
        """Tells this model's stored weights from another's. Edits do not change it."""
        return fingerprint(self.core)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.core.tokenizer

    @property
    def network(self) -> nn.Module:
        """The PyTorch module. It knows nothing of edits, and must not be changed: copy it first."""
        return self.core.network

    @property
    def device(self) -> torch.device:
        return self.core.device

    @property
    def context(self) -> int:
        """Most tokens that the network is given at once."""
        return self.core.context

    @property
    def start_token(self) -> int | None:
        """Put before every text, so that the first token has a prediction too."""
        return self.core.start_token

    @property
    def unembedding(self) -> Tensor | None:
        """(vocabulary, width), or None if it is not known."""
        return self.core.unembedding

    @property
    def final_norm(self) -> nn.Module | None:
        return self.core.final_norm

    def memory(self, layer: int | None = None) -> ProductKeyMemory:
        return self.core.memories[self.core.layer(layer)]

    def config(self, layer: int | None = None) -> MemoryConfig:
        return self.memory(layer).config

    def values(self, slots: Iterable[int] | None = None, layer: int | None = None) -> Tensor:
        """Rows of the value table with the edits, by default all of them: (slot, value_dim)."""
        rows = range(self.config(layer).slots) if slots is None else self._slot_numbers(slots, layer)
        return self.core.values(self.core.layer(layer), torch.tensor(rows, dtype=torch.long))

    def memory_inputs(self, text: Text, layer: int | None = None) -> Tensor:
        """What the memory is given for each token: (token, dim)."""
        layer, inputs = self.core.layer(layer), [torch.zeros(0, self.config(layer).dim, device=self.device)]
        for batch in batched(self.core, windows_of(self.core, self._ids(text))):
            inputs.append(memory_calls(self.core, batch.ids, [layer])[layer].input[batch.served.flatten()])
        return torch.cat(inputs)

    @overload
    def trace(  # type: ignore[overload-overlap]
        self, text: Text, layer: int | None = None, start: int = 0, stop: int | None = None
    ) -> Trace: ...
    @overload
    def trace(
        self, text: Iterable[str], layer: int | None = None, start: int = 0, stop: int | None = None
    ) -> list[Trace]: ...
    def trace(self, text: Any, layer: int | None = None, start: int = 0, stop: int | None = None) -> Any:
        """The slots that tokens `start` to `stop` read, and their weights. A list of texts gives a list."""
        if is_many(text):
            return [self.trace(each, layer, start, stop) for each in text]
        tokens = text if isinstance(text, Tokens) else self.tokenizer.split(text)
        return trace_tokens(self.core, tokens, self.core.layer(layer), start, stop)

    def lookup(self, text: Text, token: int = -1, head: int = 0, layer: int | None = None) -> LookupSteps:
        """Every step by which one head finds its slots for one token."""
        ids = self._ids(text)
        if not -len(ids) <= token < len(ids):
            raise UserError(f"There is no token {token}: the text has {len(ids)}")
        return lookup_steps(self.core, ids[: token % len(ids) + 1], self.core.layer(layer), head)

    def log_probabilities(self, text: Text) -> Tensor:
        """Of the token after the text: (vocabulary,)."""
        return prediction.next_log_probabilities(self.core, self._ids(text))

    def top_tokens(self, scores: Tensor, top: int = 10) -> NextTokens:
        """The tokens with the highest of `scores` (vocabulary,), as (text, score)."""
        return prediction.top_tokens(self.core, scores, top)

    @overload
    def predict(self, text: Text, top: int = 10) -> NextTokens: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, text: Iterable[str], top: int = 10) -> list[NextTokens]: ...
    def predict(self, text: Any, top: int = 10) -> Any:
        """The likeliest next tokens, as (text, probability). A list of texts gives a list."""
        if is_many(text):
            return [self.predict(each, top) for each in text]
        return Rows(self.top_tokens(self.log_probabilities(text).exp(), top), ("token", "probability"))

    def contrast(self, baseline: "Model", text: Text, top: int = 6) -> Rows[prediction.Contrast]:
        """The likeliest next tokens, each with its probability under this model and under `baseline`."""
        if not isinstance(baseline, Model) or not self.tokenizer.is_like(baseline.tokenizer):
            raise UserError("The baseline must be a model with the same tokenizer, or its tokens mean other things")
        return prediction.contrasts(self.core, self.log_probabilities(text), baseline.log_probabilities(text), top)

    def generate(self, text: Text, tokens: int = 20, temperature: float = 0.7, seed: int = 0) -> str:
        """A continuation of the text. At temperature 0, always the likeliest token."""
        return generation.generate(self.core, self._ids(text), tokens, temperature, seed)

    @overload
    def loss(self, text: Text) -> float: ...  # type: ignore[overload-overlap]
    @overload
    def loss(self, text: Iterable[str]) -> list[float]: ...
    def loss(self, text: Any) -> Any:
        """Mean nats a token. A list of texts gives a list."""
        if is_many(text):
            return [self.loss(each) for each in text]
        return prediction.mean_loss(self.core, self._ids(text))

    def token_losses(self, text: Text) -> Tensor:
        """The loss of each token: (token,). A first token that nothing predicts gets NaN."""
        return prediction.token_losses(self.core, self._ids(text))

    def memory_help(self, text: Text, layer: int | None = None, start: int = 0, stop: int | None = None) -> Tensor:
        """For tokens `start` to `stop`, by how many nats the memory raises the log-probability of the next token."""
        ids = self._ids(text)
        return prediction.memory_help(self.core, self.core.layer(layer), ids, start, len(ids) if stop is None else stop)

    def slot_effects(
        self, text: Text, target: int, slots: Iterable[int], layer: int | None = None
    ) -> Rows[interventions.SlotEffect]:
        """How much the token `target` owes to each of these slots, as the text's last token reads them."""
        rows, target = self._slot_numbers(slots, layer), whole_number(target, "token's id")
        return interventions.slot_effects(self.core, self.core.layer(layer), self._ids(text), target, rows)

    def evaluate(self, texts: str | Iterable[str]) -> Evaluation:
        return evaluate(self.core, as_texts(texts))

    def slot(self, slot: int, layer: int | None = None) -> SlotReport:
        """What a slot fires on and promotes."""
        return self.slots(layer).report(whole_number(slot, "slot"))

    def slots(self, layer: int | None = None) -> Slots:
        """Ways to label, search and relate the slots of a memory."""
        layer = self.core.layer(layer)
        return Slots(self.core, layer, self.indexes.get(layer))

    def snapshots(self, layer: int | None = None) -> Snapshots | None:
        return None if self.folder is None else load_snapshots(self.folder, self.core.layer(layer))

    def learning(self) -> LearningRecord | None:
        """For a model that was trained on facts, when each became known to it and to its twin."""
        return None if self.folder is None else load_learning_record(self.folder, self.core)

    def index(self, texts: str | Iterable[str], source: str = "the text it was given") -> "Model":
        """This model with a new slot index, built from some documents."""
        layouts = {layer: index.layout for layer, index in self.indexes.items()}
        indexes = build_indexes(self.core, as_texts(texts), source, layouts=layouts)
        sample = self._ids(next(iter(indexes.values())).text[:100_000].replace("\0", "\n"))
        return replace(self, core=prediction.with_mean_outputs(self.core, [sample]), indexes=indexes)

    def silence(self, slots: Iterable[int] | Iterable[Located], layer: int | None = None) -> "Model":
        """A model in which these slots' values are zero. Those from `locate` know their own layers."""
        return self.boost(slots, 0, layer)

    def boost(self, slots: Iterable[int] | Iterable[Located], factor: float, layer: int | None = None) -> "Model":
        """A model in which these slots' values are multiplied by `factor`."""
        core, by_layer = self.core, defaultdict(list)
        for slot in [slots] if isinstance(slots, Located) else as_list(slots):
            own, number = (slot.layer, slot.slot) if isinstance(slot, Located) else (layer, slot)
            by_layer[own].append(number)
        for own, numbers in by_layer.items():
            core = interventions.scale_slots(core, core.layer(own), self._slot_numbers(numbers, own), factor)
        return replace(self, core=core)

    def add_to_values(self, slots: Iterable[int], changes: Tensor, layer: int | None = None) -> "Model":
        """A model in which `changes` (slot, value_dim) is added to these slots' values."""
        rows = self._slot_numbers(slots, layer)
        return replace(self, core=interventions.add_to_slots(self.core, self.core.layer(layer), rows, changes))

    @overload
    def attribute(  # type: ignore[overload-overlap]
        self, prompt: str, answer: str, layer: int | None = None, *, versus: str | None = None
    ) -> Attribution: ...
    @overload
    def attribute(
        self, prompt: Iterable[str], answer: Iterable[str], layer: int | None = None, *, versus: Any = None
    ) -> Behaviour: ...
    def attribute(self, prompt: Any, answer: Any, layer: int | None = None, *, versus: Any = None) -> Any:
        """How much each slot adds to the log-probability of `answer`, or to its lead over the rival answer `versus`.

        With a list of prompts, the figures are means, and `check` tries the best slots on prompts that were held out.
        `answer` and `versus` may then be lists too. A space before an answer may be left out.
        """
        layer = self.core.layer(layer)
        if not is_many(prompt):
            return attribute(self.core, layer, prompt, answer, versus=versus)
        prompts = list(prompt)
        answers, rivals = one_for_each(answer, len(prompts), "answer"), one_for_each(versus, len(prompts), "versus")
        return study(self.core, layer, prompts, answers, rivals)

    def locate(self, prompt: str, answer: str, count: int = 16) -> Rows[Located]:
        """The slots on which a fact rests most, of all memories, leaving out those that many tokens read."""
        return locate(self.core, self.indexes, prompt, answer, count)

    def knows(self, facts: Iterable[Fact]) -> list[bool]:
        """For each fact, whether the model gives its answer and then ends it. A leading space may be left out."""
        typed = as_facts(facts)
        for fact in typed:
            checked_question(self.core, fact.prompt, fact.answer)
        with_space = [fact._replace(answer=spaced(fact.prompt, fact.answer)) for fact in typed]
        asked = list(dict.fromkeys(typed + with_space))
        holds = dict(zip(asked, holding(self.core, asked), strict=True))
        return [holds[one] or holds[other] for one, other in zip(typed, with_space, strict=True)]

    def teach(
        self,
        prompt: str,
        answer: str,
        keep: Sequence[str] = (),
        layer: int | None = None,
        subject: str | None = None,
        replace: Fact | str | Iterable[Fact | str] | None = None,
    ) -> "Model":
        """A model that continues `prompt` with `answer`. Earlier facts, and the prompts in `keep`, keep their answers.

        The answer is taken as typed, so a new word needs its space: " Rome". `subject` is the part of the prompt that
        the fact is about, and is worked out if it is not given. The fact takes the place of a stored one only if it
        has that one's prompt, or if `replace` names it. A fact that cannot be taught raises an error.
        """
        keep, fact = list(keep) if is_many(keep) else keep, Fact(prompt, answer, subject)
        replaced = [] if replace is None else [replace] if isinstance(replace, Fact) else as_list(replace)
        return self._with_core(teaching.teach(self._target(layer), fact, keep, replaced))

    def learn(
        self,
        facts: Iterable[Fact] | FactTable | str | Path,
        layer: int | None = None,
        progress: Callable[[float], Any] | None = None,
    ) -> "Model":
        """A model that has learned a list of facts, a table or sheet at a path, or some prose, as one edit.

        `progress` is told the share of the work that is done, and may raise an error to stop it. By default a bar
        shows it. Answers need no leading space.
        """
        with StageBars() as bars:
            target = replace(self._target(layer), progress=progress or partial(bars.show, "Learning"))
            if (text := prose_in(facts)) is not None:
                return self._with_core(teaching.learn_prose(target, text))
            table = as_fact_table(as_facts(facts) if hasattr(facts, "to_records") else facts)
            return self._with_core(teaching.learn(target, table))

    def forget(self, prompt: str | Fact, layer: int | None = None) -> "Model":
        """A model without the stored fact that has this prompt, in any of its wordings. The subject's others stay."""
        return self._with_core(teaching.forget(self._target(layer), prompt))

    def save(self, folder: str | Path, quote_text: bool = False) -> None:
        """Write a new model folder that `load` opens with the same index and edits. Nothing is ever overwritten.

        The index's passages quote its text, so they go into a file beside the folder unless `quote_text` is set.
        """
        saving.save(self.core, self.indexes, self.folder, folder, quote_text)

    def review_teaching(
        self,
        before: "Model",
        prompt: str,
        answer: str,
        keep: Sequence[str] = (),
        check: Sequence[str] = (),
        text: str = "",
        layer: int | None = None,
    ) -> TeachingReview:
        """What teaching `before` this fact changed. `text` serves as ordinary prose if the index has none."""
        return review_teaching(before.slots(layer), self.core, prompt, answer, as_list(keep), as_list(check), text)

    def save_index(self, path: str | Path) -> None:
        """Write the index to a new file, which quotes the indexed text. This works for a wrapped model too."""
        saving.save_index(self.core, self.indexes, Path(path).expanduser())

    def load_index(self, path: str | Path) -> "Model":
        """This model with the index of a file from `save_index`."""
        core, indexes = saving.load_index(self.core, Path(path).expanduser())
        return replace(self, core=core, indexes=indexes)

    def edits_as_bytes(self) -> bytes:
        """What `save_edits` writes."""
        return edits_to_bytes(self.core)

    def save_edits(self, path: str | Path) -> None:
        """Write the edits to a new file, or in place of an earlier file of edits."""
        write_edits(self.core, Path(path).expanduser())

    def load_edits(self, source: str | Path | bytes) -> "Model":
        """This model with the edits of a file, or of a file's bytes, in place of its own."""
        content = source if isinstance(source, bytes) else Path(source).expanduser().read_bytes()
        return replace(self, core=replace(self.core, edits=edits_from_bytes(self.core, content)))

    def _target(self, layer: int | None) -> Target:
        """An edit may use every memory, unless it is told one."""
        first = self.core.layer(layer)
        return Target(self.core, self.layers if layer is None else [first], self.indexes)

    def _with_core(self, core: LanguageModel) -> "Model":
        return self if core is self.core else replace(self, core=core)

    def _ids(self, text: Text) -> list[int]:
        return text.ids if isinstance(text, Tokens) else self.tokenizer.encode([text])[0]

    def _slot_numbers(self, slots: Any, layer: int | None) -> list[int]:
        numbers = [whole_number(slot, "slot") for slot in as_list(slots)]
        self.core.check_slots(numbers, self.core.layer(layer))
        return numbers
