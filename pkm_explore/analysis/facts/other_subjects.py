"""The slots that a prompt reads whatever it asks about. They hold its wording, and not its fact."""

import re
from random import Random

import torch
from torch import Tensor

from pkm_explore.analysis.windows import last_window, memory_calls
from pkm_explore.models.language_model import LanguageModel

OTHER_SUBJECTS, FEWEST_READERS = 8, 2


def read_for_other_subjects(model: LanguageModel, prompt: str, answer: str) -> dict[int, Tensor]:
    """For each layer, a mask (slot,). It is all false unless the prompt names a subject of the model's sheets."""
    readers = {layer: torch.zeros(memory.config.slots) for layer, memory in model.memories.items()}
    for other in _about_others(model, prompt, answer.strip()):
        window = last_window(model, model.tokenizer.encode([other])[0])
        for layer, call in memory_calls(model, window[None], model.memories).items():
            readers[layer][call.slots.unique().cpu()] += 1
    return {layer: counts >= FEWEST_READERS for layer, counts in readers.items()}


def _about_others(model: LanguageModel, prompt: str, answer: str) -> list[str]:
    """The same prompt about some subjects that have another answer to it."""
    for sheet in model.knowledge.sheets:
        for cell in (cell for row in sheet.rows_named_in(prompt) for cell in sheet.cells_of(row)):
            names = "|".join(map(re.escape, sorted(cell.row.names, key=len, reverse=True)))
            if cell.value.removeprefix("the ") == answer and (found := re.search(names, prompt, re.IGNORECASE)):
                heading = cell.column.names[0]
                others = [row.names[0] for row in sheet.rows if row.values.get(heading, cell.value) != cell.value]
                chosen = Random(0).sample(others, min(len(others), OTHER_SUBJECTS))
                return [prompt[: found.start()] + name + prompt[found.end() :] for name in chosen]
    return []
