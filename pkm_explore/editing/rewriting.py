"""Write facts into a memory as an edit, while guarding what the model already knows. No key changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from pkm_explore.analysis.facts.answers import Question, answer_logits, leads
from pkm_explore.analysis.interventions import with_changes
from pkm_explore.analysis.slot_index.index import SlotIndex
from pkm_explore.editing.fact_plan import FactPlan
from pkm_explore.editing.practice import practise_once, share_done
from pkm_explore.editing.trained_plan import TrainedPlan
from pkm_explore.editing.writer import Goal, Writer, quiet_directions
from pkm_explore.models.edits import Edits
from pkm_explore.models.facts import Fact, Knowledge
from pkm_explore.models.language_model import LanguageModel

STRIDE = 2.0  # longer than when a memory is filled, since someone is waiting
ROUNDS = 7  # each round of visits ends with a check by the model itself
ROUNDS_FOR_LOOK_ALIKES = 2

_directions: WeakKeyDictionary[torch.nn.Module, Tensor] = WeakKeyDictionary()


@dataclass(frozen=True)
class Rewriting:
    model: LanguageModel
    """With the changes, and with a record of the facts that hold."""
    failed: list[Fact]
    broken: list[str]
    """Prompts that were to keep their answers and did not."""


def rewrite(
    model: LanguageModel,
    layer: int,
    index: SlotIndex | None,
    facts: Sequence[Fact],
    keep: Sequence[str],
    describe: Callable[[list[Fact]], str],
    progress: Callable[[float], Any] = lambda share: None,
    stride: float = STRIDE,
    hold_prose: bool = True,
) -> Rewriting:
    """`describe` words the edit from the facts that were learned. `progress` is told the share that is done."""
    plan = (FactPlan if model.holds_facts(layer) else TrainedPlan)(model, layer, index, facts)
    model, topics, slots, first = plan.model, plan.topics, sorted(plan.freedom), plan.topics[0]
    for topic in [] if hold_prose else topics:
        topic.calm_wanted, topic.passage_chance = 0, 0
    freedom = torch.tensor([plan.freedom[slot] for slot in slots], dtype=torch.float32)
    writer = Writer(model, layer, torch.tensor(slots), freedom, _quiet_directions(model, layer), stride)
    first.kept = kept = _as_they_are(plan.before, model.tokenizer.encode(list(keep)))
    spared = _as_they_are(model, first.look_alikes if len(topics) == 1 else [])

    for number in range(ROUNDS):
        for _ in range(plan.visits):
            practise_once(writer, topics, plan.chance, lambda: progress(share_done(topics, plan.visits)))
        edited = with_changes(model, layer, *writer.rows, "")
        failed, broken = plan.check(edited)
        lost = _missed(edited, kept)
        # Our own look-alikes are worth a second try, but not worth failing for.
        spilled = _missed(edited, spared) if number < ROUNDS_FOR_LOOK_ALIKES else []
        if not (failed or broken or lost or spilled):
            break
        plan.insist_on(failed + broken)
        first.kept = [*first.kept, *spilled] if number < ROUNDS_FOR_LOOK_ALIKES else kept
        first.kept_hold = not (lost or spilled)
        if failed or broken or lost:
            writer.passage_slack *= 5  # the facts come first
            writer.stride *= 0.7  # in case the steps have been overshooting

    learned, changed = [fact for fact in facts if fact not in failed], writer.rows.changes.any(1)
    if learned and changed.any():
        model = with_changes(model, layer, writer.rows.slots[changed], writer.rows.changes[changed], describe(learned))
    knowledge = plan.knowledge(model, learned, broken)
    prompts = [fact.prompt for fact in broken] + [keep[kept.index(goal)] for goal in lost]
    return Rewriting(recording(model, knowledge), failed, prompts)


def recording(model: LanguageModel, knowledge: Knowledge) -> LanguageModel:
    return replace(model, edits=replace(model.edits, knowledge=model.edits.knowledge.followed_by(knowledge)))


@torch.no_grad()
def _as_they_are(model: LanguageModel, prompts: list[list[int]]) -> list[Goal]:
    """Goals that each prompt's first choice keep about half of its lead."""
    prompts = [ids for ids in prompts if 0 < len(ids) < model.context]
    if not prompts:
        return []
    scores, tokens = answer_logits(model, [Question(ids, [0]) for ids in prompts]).logits.topk(2)
    margins = ((scores[:, 0] - scores[:, 1]) / 2).clamp(0.2, 1).tolist()
    choices = zip(prompts, tokens[:, :1].tolist(), margins, strict=True)
    return [Goal(Question(ids, choice), margin, softness=0.02) for ids, choice, margin in choices]


def _missed(model: LanguageModel, goals: list[Goal]) -> list[Goal]:
    found = leads(model, [goal.question for goal in goals])
    return [goal for goal, lead in zip(goals, found, strict=True) if lead <= 0]


def _quiet_directions(model: LanguageModel, layer: int) -> Tensor:
    """Measured once for each memory, and without the edits, so that it does not depend on what was taught first."""
    memory = model.memories[layer]
    if memory not in _directions:
        _directions[memory] = quiet_directions(replace(model, edits=Edits()), layer, passages=10)
    return _directions[memory]
