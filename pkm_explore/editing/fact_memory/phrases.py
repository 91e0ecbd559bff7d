"""The phrases that get slots of their own, in many contexts, and the texts that must stay away from those slots."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from random import Random

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pkm_explore.analysis.facts.answers import as_question
from pkm_explore.analysis.windows import by_length, last_window, memory_calls
from pkm_explore.editing import prose
from pkm_explore.editing.fact_memory.stretching import stretched
from pkm_explore.editing.wordings import subject_span
from pkm_explore.memory.probe import Call
from pkm_explore.models.facts import Fact, phrase_of
from pkm_explore.models.language_model import LanguageModel

Ids = tuple[int, ...]
_BEFORE_A_SPACE = [" of", " in", " the", " to", " is", " that", " and", ".", ","]
_BEFORE_NO_SPACE = ["\n", ' "', " ("]


@dataclass
class Phrase:
    """A subject, or the beginning of an answer of several tokens. Its last token is the one that reads its slots."""

    name: str
    spellings: list[Ids] = field(default_factory=list)
    """Its tokens, after a space and without one."""
    uses: list[Ids] = field(default_factory=list)
    """The facts' own prompts, up to the end of the phrase."""

    @property
    def text(self) -> str:
        return phrase_of(self.name)


def phrases_of(model: LanguageModel, facts: Sequence[Fact], common: Container[int]) -> list[Phrase]:
    """The beginning of an answer is left out if all its tokens are `common`, as " New" is."""
    found: dict[str, Phrase] = {}

    def note(text: str, spellings: list[list[int]], use: list[int]) -> None:
        phrase = found.setdefault(phrase_of(text), Phrase(text.strip()))
        phrase.spellings += [tuple(ids) for ids in spellings if tuple(ids) not in phrase.spellings]
        phrase.uses.append(tuple(use))

    for fact in facts:
        subject = fact.subject or ""
        note(subject, model.tokenizer.encode([subject, f" {subject}"]), through_subject(model, fact))
        prompt, answer = as_question(model, fact.prompt, fact.answer)
        for length in range(1, len(answer)):
            if not all(token in common for token in answer[:length]):
                note(model.tokenizer.decode(answer[:length]), [answer[:length]], prompt + answer[:length])
    return list(found.values())


def beginnings_of(model: LanguageModel, fact: Fact) -> list[str]:
    """Of its answer, as phrases: its first token, its first two, and so on, but not the whole."""
    answer = as_question(model, fact.prompt, fact.answer).answer
    return [phrase_of(model.tokenizer.decode(answer[:length])) for length in range(1, len(answer))]


def through_subject(model: LanguageModel, fact: Fact) -> list[int]:
    """The prompt's tokens, up to the one in which the subject ends."""
    tokens, end, length = model.tokenizer.split(fact.prompt), subject_span(fact)[1], 0
    for count, piece in enumerate(tokens.pieces):
        if length >= end and piece:  # an empty piece is the rest of a character
            return tokens.ids[:count]
        length += len(piece)
    return tokens.ids


def phrase_named(model: LanguageModel, name: str) -> Phrase:
    return Phrase(name, [tuple(ids) for ids in model.tokenizer.encode([name, f" {name}"])])


def near_miss_texts(model: LanguageModel, phrase: Phrase, names: list[str], chance: Random) -> list[Ids]:
    """The names in the same kinds of context as the phrase, its own prompts included, so that context tells nothing."""
    starts = [use[: -len(ids)] for use in phrase.uses for ids in phrase.spellings if use[-len(ids) :] == ids]
    spellings = map(tuple, model.tokenizer.encode([f" {name}" for name in names]))
    return [in_context(model, Phrase("", [ids], [start + ids for start in starts]), chance) for ids in spellings]


def in_context(model: LanguageModel, phrase: Phrase, chance: Random) -> Ids:
    """The phrase behind one of its own prompts, or behind a few words of prose."""
    if phrase.uses and chance.random() < min(0.15 * len(phrase.uses), 0.35):
        return chance.choice(phrase.uses)
    ids = chance.choice(phrase.spellings)
    words = prose.some_words(chance, chance.randint(0, 3))
    if model.tokenizer.vocabulary[ids[0]].startswith(" "):
        words += chance.choice(_BEFORE_A_SPACE)
    elif words:
        words += chance.choice(_BEFORE_NO_SPACE)
    return (*model.tokenizer.encode([words])[0], *ids)


def prose_inputs(model: LanguageModel, layer: int, passages: list[list[int]], phrases: list[Phrase]) -> Tensor:
    """What the memory is given for the passages' first tokens, but for those at which they say one of the phrases."""
    spellings = {ids for phrase in phrases for ids in phrase.spellings}
    length = min(24, model.context - 1)
    windows = torch.stack([last_window(model, ids[:length]) for ids in passages if len(ids) >= length])
    calls = (memory_calls(stretched(model, seed), part, [layer])[layer] for seed, part in enumerate(windows.split(48)))
    inputs = torch.cat([call.input for call in calls])
    is_other = [
        not any(tuple(window[start:end]) in spellings for start in range(end))
        for window in windows.tolist()
        for end in range(1, len(window) + 1)
    ]
    return inputs[torch.tensor(is_other)].float()


def last_inputs(model: LanguageModel, layer: int, texts: Sequence[Ids]) -> Tensor:
    """What the memory is given for the last token of each text, wherever in a longer one it stands: (text, dim)."""
    inputs = torch.empty(len(texts), model.memories[layer].config.dim, device=model.device)
    for numbers in by_length([len(text) for text in texts]):
        for part in torch.tensor(numbers).split(128):
            call = last_calls(stretched(model, seed=int(part[0])), layer, [texts[number] for number in part])
            inputs[part] = call.input.float()
    return inputs


def last_calls(model: LanguageModel, layer: int, texts: Sequence[Sequence[int]]) -> Call:
    """The memory's call, with only the last token of each text."""
    windows = [last_window(model, list(text)) for text in texts]
    ids = pad_sequence(windows, batch_first=True)
    memory, *parts = memory_calls(model, ids, [layer])[layer]
    lasts = [number * ids.shape[1] + len(window) - 1 for number, window in enumerate(windows)]
    return Call(memory, *(part[lasts] for part in parts))
