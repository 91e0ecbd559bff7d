"""Which tokens' reads, and which slots, give an answer its probability.

The method is integrated gradients (Sundararajan et al. 2017). Turn the memory up from silent to full in a few steps.
At each step, the gradient says how fast each read is adding to the answer's log-probability. The sum over the steps
shares out the whole gain among the reads.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from pkm_explore.analysis.facts.answers import Question, answer_logits, checked_question
from pkm_explore.analysis.facts.other_subjects import read_for_other_subjects
from pkm_explore.analysis.facts.taps import Tap
from pkm_explore.analysis.rows import Rows
from pkm_explore.analysis.slot_index.index import SlotIndex
from pkm_explore.errors import UserError
from pkm_explore.memory.probe import Call, probing
from pkm_explore.models.edits import ChangedRows
from pkm_explore.models.facts import spaced
from pkm_explore.models.language_model import LanguageModel

if TYPE_CHECKING:
    import pandas

STEPS = 12
LEAST_NATS = 0.5  # that a fact's slots add together, if they have been found
SELDOM = 1 / 1000  # of tokens. A slot that more of them read serves other facts too, so silencing it would break those.


@dataclass(frozen=True)
class Attribution:
    """All figures are in nats of the whole answer's log-probability, less the rival's if there is one."""

    slots: Rows[tuple[int, float]]
    """(slot, what it adds over all positions), best first. Empty slots are left out."""
    tokens: list[str]
    """The prompt's tokens and then the answer's."""
    by_token: list[float]
    """What each token's reads add. The reads within a rival are counted at the answer's last token."""
    by_start_token: float
    """What the reads of the token before the text add."""
    with_memory: float
    """The answer's log-probability."""
    silenced: float
    """The same with every slot silenced. The slots' figures add up to about the difference."""
    questions: list[Question] = field(repr=False)
    """The tokens that were scored: the answer's, and then any rival's."""

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each slot, with the columns slot and nats."""
        return self.slots.to_frame()


class Located(NamedTuple):
    layer: int
    slot: int
    nats: float
    """What it adds to the log-probability of the answer's first token."""


def attribute(
    model: LanguageModel, layer: int, prompt: str, answer: str, steps: int = STEPS, versus: str | None = None
) -> Attribution:
    """With a rival answer `versus`, what is shared out is the answer's lead over it."""
    answer, question = _as_meant(model, prompt, answer)
    questions, shares = [question], _shares(model, layer, question, steps)
    by_position = [*shares.by_position, 0.0]  # the last token comes too late to add anything
    if versus is not None:
        _, rival = _as_meant(model, prompt, versus)
        if rival == question:
            raise UserError(f"The answer and its rival are the same, {answer!r}")
        questions.append(rival)
        against, shared = _shares(model, layer, rival, steps), len(by_position) - len(question.answer)
        for position, nats in enumerate(against.by_position):
            by_position[position if position < shared else -1] -= nats
        by_slot = summed([*shares.by_slot, *((slot, -nats) for slot, nats in against.by_slot)])
        shares = Shares(by_slot, by_position, shares.full - against.full, shares.silent - against.silent)
    return Attribution(
        slots=shares.by_slot,
        tokens=token_pieces(model, prompt, answer, question.answer),
        by_token=by_position[0 if model.start_token is None else 1 :],
        by_start_token=0.0 if model.start_token is None else by_position[0],
        with_memory=shares.full,
        silenced=shares.silent,
        questions=questions,
    )


def locate(
    model: LanguageModel, indexes: Mapping[int, SlotIndex], prompt: str, answer: str, count: int
) -> Rows[Located]:
    """The seldom-read slots, of any memory, on which a fact rests most. There may be fewer than `count`."""
    if not indexes:
        raise UserError("To locate a fact takes a slot index, which says how often each slot is read: build one first")
    _, question = _as_meant(model, prompt, answer)
    first_token = Question(question.prompt, question.answer[:1])  # the rest is mostly spelling
    layers_of = defaultdict(list)  # memories may share a table
    for layer, memory in model.memories.items():
        layers_of[memory.values].append(layer)
    of_the_wording = read_for_other_subjects(model, prompt, answer)
    for seldom in SELDOM, 3 * SELDOM:  # the slots of a name as common as France are read more often
        found = []
        for layers in layers_of.values():
            rates = torch.stack([indexes[layer].reads / indexes[layer].tokens for layer in layers]).sum(0)
            is_common = (rates > seldom) | torch.stack([of_the_wording[layer] for layer in layers]).any(0)
            shares = _shares(model, layers[0], first_token, STEPS, ~is_common.to(model.device))
            found += [Located(layers[0], slot, nats) for slot, nats in shares.by_slot if nats > 0]
        if sum(each.nats for each in found) >= LEAST_NATS:
            break
    return Rows(sorted(found, key=lambda each: -each.nats)[: max(count, 0)], Located._fields)


def summed(gains: Iterable[tuple[int, float]]) -> Rows[tuple[int, float]]:
    """Each slot's total, best first. Slots that add nothing at all are left out."""
    totals: defaultdict[int, float] = defaultdict(float)
    for slot, nats in gains:
        totals[slot] += nats
    ranked = sorted(totals.items(), key=lambda total: -total[1])
    return Rows(((slot, nats) for slot, nats in ranked if nats != 0), ("slot", "nats"))


def answer_scores(model: LanguageModel, questions: Sequence[Question]) -> Tensor:
    """The log-probability of each whole answer: (question,)."""
    rows = answer_logits(model, questions)
    by_token = rows.logits.log_softmax(1).gather(1, rows.targets[:, None])[:, 0]
    return rows.total(by_token)


class Shares(NamedTuple):
    by_slot: Rows[tuple[int, float]]
    by_position: list[float]
    full: float
    silent: float


@torch.inference_mode(False)  # which also turns gradients on
def _shares(model: LanguageModel, layer: int, question: Question, steps: int, chosen: Tensor | None = None) -> Shares:
    """Turn up the slots that are `chosen`, a mask (slot,), or by default all. The others stay at full volume."""
    memory = model.memories[layer]
    # Squares put more of the steps near silence, where the answer's probability changes fastest.
    edges = torch.linspace(0, 1, steps + 1, device=model.device) ** 2
    volumes = torch.cat([(edges[:-1] + edges[1:]) / 2, edges[[0, -1]]])
    widths = torch.cat([edges.diff(), torch.zeros_like(edges[:2])])  # the last two trials only measure the ends

    def chosen_rows(reads: Tensor) -> ChangedRows:
        slots = reads.unique()
        values = model.values(layer, slots)
        return ChangedRows(slots, values if chosen is None else values * chosen[slots, None])

    def turn_down(call: Call) -> Tensor | None:
        if call.layer.values is not memory.values:
            return None
        part = call.layer.gated(call.input, chosen_rows(call.slots).read(*call.layer.bags(call.slots, call.weights)))
        return call.output - part * (1 - volumes).repeat_interleave(len(part) // len(volumes))[:, None].to(part)

    tap = Tap(memory)
    with probing(turn_down, tap):
        by_trial = answer_scores(model, [question] * len(volumes))
        reads = tap.sensitivity((by_trial * widths).sum())

    slots, values = chosen_rows(reads.slots)
    places = torch.searchsorted(slots, reads.slots)
    gains = reads.weights * (reads.gradients @ values.float().T).gather(1, places)  # (bag, read)
    by_slot = gains.new_zeros(len(slots)).index_add(0, places.flatten(), gains.flatten())
    length = (int(reads.tokens.max()) + 1) // len(volumes)
    by_position = gains.new_zeros(length).index_add(0, reads.tokens % length, gains.sum(1))
    silent, full = by_trial[-2:].tolist()
    return Shares(summed(zip(slots.tolist(), by_slot.tolist(), strict=True)), by_position.tolist(), full, silent)


@torch.no_grad()
def _as_meant(model: LanguageModel, prompt: str, answer: str) -> tuple[str, Question]:
    """The space before an answer may be left out. Of "than" and " than", the one that the model finds likelier."""
    typed = checked_question(model, prompt, answer)
    if answer[0].isspace() or (with_space := spaced(prompt, answer)) == answer:
        return answer, typed
    other = checked_question(model, prompt, with_space)
    as_typed, as_spaced = answer_scores(model, [typed, other])
    return (answer, typed) if as_typed > as_spaced else (with_space, other)


def token_pieces(model: LanguageModel, prompt: str, answer: str, answer_ids: list[int]) -> list[str]:
    alone, together = model.tokenizer.split(prompt), model.tokenizer.split(prompt + answer)
    if together.ids == alone.ids + answer_ids:
        return together.pieces
    return alone.pieces + [model.tokenizer.vocabulary[token] for token in answer_ids]
