"""The phrases that get slots of their own, and what the memory is given for them and for all other text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from random import Random

import torch
from torch import Tensor

from pkm_explore.analysis.facts.answers import as_question
from pkm_explore.analysis.windows import Windows, batched, last_window, memory_calls, windows_of
from pkm_explore.editing import prose
from pkm_explore.editing.wordings import subject_span
from pkm_explore.models.facts import Fact, phrase_of
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.tokenizer import Tokenizer

COMMON = 4e-5  # a token's share of prose
PASSAGE_TOKENS = 24

Ids = list[int]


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


def phrases_of(model: LanguageModel, facts: Sequence[Fact]) -> list[Phrase]:
    """A beginning such as " New" is left out, as it has only common tokens, and much prose would read its slots."""
    found: dict[str, Phrase] = {}

    def note(text: str, spellings: list[Ids], use: Ids) -> None:
        phrase = found.setdefault(phrase_of(text), Phrase(text.strip()))
        phrase.spellings += [ids for ids in spellings if ids not in phrase.spellings]
        phrase.uses.append(use)

    for fact in facts:
        subject = fact.subject or ""
        note(subject, phrase_named(model, subject).spellings, _through_subject(model, fact))
        prompt, answer = as_question(model, fact.prompt, fact.answer)
        for length in range(1, len(answer)):
            if not _common_tokens(model.tokenizer).issuperset(answer[:length]):
                note(model.tokenizer.decode(answer[:length]), [answer[:length]], prompt + answer[:length])
    return list(found.values())


def phrase_named(model: LanguageModel, name: str) -> Phrase:
    return Phrase(name, model.tokenizer.encode([name, f" {name}"]))


def beginnings_of(model: LanguageModel, fact: Fact) -> list[str]:
    """Of its answer, as phrases: its first token, its first two, and so on, but not the whole."""
    answer = as_question(model, fact.prompt, fact.answer).answer
    return [phrase_of(model.tokenizer.decode(answer[:length])) for length in range(1, len(answer))]


def phrase_inputs(model: LanguageModel, layer: int, phrases: Sequence[Phrase], chance: Random) -> Tensor:
    """What the memory is given at the end of each phrase, in a random context: (phrase, dim).

    Half of these short texts stand alone, as a prompt does. The rest follow one another in long passages, without which
    a phrase would find its slots only near the start of a text.
    """
    texts, (line_break,) = [_in_context(model, phrase, chance) for phrase in phrases], model.tokenizer.encode(["\n"])
    order, half, together = chance.sample(range(len(texts)), len(texts)), len(texts) // 2, model.context // 8
    groups = [[number] for number in sorted(order[:half], key=lambda number: len(texts[number]))]
    groups += [order[start : start + together] for start in range(half, len(order), together)]
    windows, ends = list[Windows](), list[bool]()
    for first, *rest in groups:
        parts = [texts[first], *(line_break + texts[number] for number in rest)]
        windows += windows_of(model, [token for part in parts for token in part])
        ends += [place == len(part) - 1 for part in parts for place in range(len(part))]
    found, is_end = [], iter(ends)
    for ids, served, _ in batched(model, windows):
        inputs = memory_calls(model, ids, [layer])[layer].input[served.flatten()]
        found.append(inputs[list(islice(is_end, len(inputs)))])
    return torch.cat(found)[torch.tensor([number for group in groups for number in group]).argsort()].float()


def prose_inputs(model: LanguageModel, layer: int, passages: int, phrases: Sequence[Phrase], chance: Random) -> Tensor:
    """What the memory is given for each token of some prose, but for those that end one of the phrases."""
    spellings = {tuple(ids) for phrase in phrases for ids in phrase.spellings}
    length = min(PASSAGE_TOKENS, model.context - 1)
    texts = model.tokenizer.encode([prose.passage(chance) for _ in range(passages)])
    windows = torch.stack([last_window(model, ids[:length]) for ids in texts if len(ids) >= length])
    inputs = torch.cat([memory_calls(model, part, [layer])[layer].input for part in windows.split(48)])
    is_other = [
        not any(tuple(window[start:end]) in spellings for start in range(end))
        for window in windows.tolist()
        for end in range(1, len(window) + 1)
    ]
    return inputs[is_other].float()


def _in_context(model: LanguageModel, phrase: Phrase, chance: Random) -> Ids:
    """The phrase in one of its own prompts, or behind a few words of prose."""
    if phrase.uses and chance.random() < 0.25:
        return chance.choice(phrase.uses)
    ids, words = chance.choice(phrase.spellings), prose.some_words(chance, chance.randint(0, 4))
    if words and not model.tokenizer.vocabulary[ids[0]].startswith(" "):
        words += chance.choice(["\n", ' "', " ("])
    return model.tokenizer.encode([words])[0] + ids


@lru_cache(maxsize=2)
def _common_tokens(tokenizer: Tokenizer) -> set[int]:
    chance = Random(0)
    counts = Counter(token for ids in tokenizer.encode([prose.passage(chance) for _ in range(1000)]) for token in ids)
    least = COMMON * counts.total()
    return {token for token, count in counts.items() if count > least}


def _through_subject(model: LanguageModel, fact: Fact) -> Ids:
    """The prompt's tokens, up to the one in which the subject ends."""
    tokens, end, length = model.tokenizer.split(fact.prompt), subject_span(fact)[1], 0
    for count, piece in enumerate(tokens.pieces):
        if length >= end and piece:  # an empty piece is the rest of a character
            return tokens.ids[:count]
        length += len(piece)
    return tokens.ids
