"""A model as it is saved once a fact that its weights held has gone. Dropping its edits must not bring that back."""

import copy
import re
from dataclasses import replace

import torch

from pkm_explore.analysis.slot_index.index import SlotIndex
from pkm_explore.errors import UserError
from pkm_explore.models.edits import Edits
from pkm_explore.models.extended import Extended
from pkm_explore.models.facts import Knowledge, phrase_of
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.written_table import WrittenTable

REACH = 80  # characters from a subject to its answer


@torch.no_grad()
def with_edits_merged(model: LanguageModel) -> LanguageModel:
    """The edits' changes are in its weights, and their facts in its record. It can be saved, but not run."""
    if isinstance(model.network, Extended):
        raise UserError("A copy would still hold the forgotten fact, since this model's weights stay with its base")
    own = {id(weight) for memory in model.memories.values() for weight in memory.parameters()}
    # deepcopy takes whatever `copies` holds for an object in place of a copy of it, and adds those that it makes.
    copies: dict = {id(weight): weight for weight in model.network.parameters() if id(weight) not in own}
    network = copy.deepcopy(model.network, copies)
    for memory, keys in model.edits.edited_keys(model.memories).items():
        copies[id(memory)].keys.copy_(keys)
    for layer in model.edits.rows:
        table, slots = copies[id(model.memories[layer])].values, model.filled_slots(layer).to(model.device)
        if isinstance(table, WrittenTable):
            table.slots, table.rows = slots, model.values(layer, slots)
        else:
            table.weight.copy_(model.values(layer, slots))
    return replace(
        model,
        network=network,
        memories={layer: copies[id(memory)] for layer, memory in model.memories.items()},
        stored_knowledge=replace(model.knowledge.within(model.knowledge), retired=frozenset(), erased=True),
        edits=Edits(history=model.edits.history),
    )


def with_facts_blanked(index: SlotIndex, stored: Knowledge, now: Knowledge) -> SlotIndex:
    """Without the words of the stored facts that have gone. An answer that others share goes only after its subject."""
    patterns = set()
    for fact in stored.facts:
        if now.by_prompt.get(fact.prompt) != fact:
            subject, answer = (
                rf"(?<!\w){re.escape((part or '').strip())}(?!\w)" for part in (fact.subject, fact.answer)
            )
            is_shared = phrase_of(fact.answer) in now.by_answer
            patterns.add(rf"{subject}[^\0]{{0,{REACH}}}?{answer}" if is_shared else answer)
            if phrase_of(fact.subject) not in now.by_subject:
                patterns.add(subject)
    if not patterns:
        return index
    gone = re.compile("|".join(sorted(patterns, key=len, reverse=True)), re.IGNORECASE)

    def blanked(text: str) -> str:
        return gone.sub(lambda found: "_" * len(found[0]), text)  # the contexts' places stay right

    names = [name._replace(fires_on=blanked(name.fires_on)) for name in index.names]
    return replace(index, text=blanked(index.text), names=names, regions=list(map(blanked, index.regions)))
