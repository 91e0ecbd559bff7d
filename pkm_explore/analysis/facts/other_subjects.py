"""The slots that a prompt reads whatever it asks about. They hold its wording, and not its fact."""

import re
from random import Random

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pkm_explore.analysis.windows import last_window, memory_calls
from pkm_explore.models.language_model import LanguageModel

OTHER_SUBJECTS, FEWEST_READERS = 8, 2
DRAWN = 200  # cells among which to find them, since a column may have tens of thousands


def read_for_other_subjects(model: LanguageModel, prompt: str, answer: str) -> dict[int, Tensor]:
    """For each layer, a mask (slot,). It is all false unless the prompt names a subject of the model's sheets."""
    readers = {layer: torch.zeros(memory.config.slots) for layer, memory in model.memories.items()}
    if others := _about_others(model, prompt, answer.strip()):
        windows = [last_window(model, ids) for ids in model.tokenizer.encode(others)]
        for layer, call in memory_calls(model, pad_sequence(windows, batch_first=True), model.memories).items():
            for window, slots in zip(windows, call.slots.cpu().chunk(len(windows)), strict=True):
                readers[layer][slots[: len(window)].unique()] += 1
    return {layer: counts >= FEWEST_READERS for layer, counts in readers.items()}


def _about_others(model: LanguageModel, prompt: str, answer: str) -> list[str]:
    """The same prompt about some subjects that have another answer to it."""
    for sheet in model.knowledge.sheets:
        cells = [cell for row in sheet.rows_named_in(prompt) for cell in sheet.cells_of(row)]
        asked = sheet.find(prompt)  # an edit may have given it an answer that the sheet does not have
        for cell in sorted(cells, key=lambda cell: (cell.answer != answer, cell != asked)):
            names = "|".join(map(re.escape, sorted(cell.row.names, key=len, reverse=True)))
            if found := re.search(names, prompt, re.IGNORECASE):
                column = sheet.cells_by_column[cell.column]
                drawn = Random(0).sample(column, min(len(column), DRAWN))
                others = [other.row.names[0] for other in drawn if other.value != cell.value][:OTHER_SUBJECTS]
                return [prompt[: found.start()] + name + prompt[found.end() :] for name in others]
    return []
