"""Names that are very like a subject's. An edit is trained to leave them alone."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from heapq import nlargest
from itertools import takewhile
from operator import eq
from random import Random

import torch.nn.functional as F
from torch import Tensor

from pkm_explore.editing import prose
from pkm_explore.models.facts import phrase_of
from pkm_explore.models.language_model import LanguageModel

NEAREST = 48  # tokens


def near_misses(model: LanguageModel, name: str, count: int, chance: Random, others: Sequence[str] = ()) -> list[str]:
    """Up to `count` made-up names. Half have one token swapped for a similar one, which teaches the most.

    The rest are spliced with one of `others`, or with a name from prose, as "Karzistan" is with Pakistan.
    """
    (ids, pieces), misses = model.tokenizer.split(f" {name}"), []
    for _ in range(count):
        other = chance.choice(others) if others and chance.random() < 0.5 else prose.some_name(chance)
        letter = chance.choice(name)
        if not letter.isascii():  # a token is then often only part of a letter, so we swap in a nearby letter
            misses.append(name.replace(letter, chr(ord(letter) ^ chance.randrange(1, 64)), 1))
        elif len(ids) == 1 or chance.random() < 0.5:
            place = chance.randrange(len(ids))
            swapped = chance.choice(similar_tokens(model, ids[place]) or [f" {other}"])
            misses.append("".join([*pieces[:place], swapped, *pieces[place + 1 :]]))
        else:
            first, second = chance.sample([name, other], 2)
            misses.append(first[: chance.randint(1, len(first))] + second[chance.randrange(len(second)) :])
    return [miss.strip() for miss in misses if miss.strip() and not phrase_of(miss).endswith(phrase_of(name))]


def most_alike(name: str, known: Iterable[str], count: int) -> list[str]:
    """The other known names that share the longest beginning and ending with this one."""

    def shared(other: str) -> int:
        return sum(sum(takewhile(bool, map(eq, name[::step], other[::step]))) for step in (1, -1))

    return nlargest(count, (other for other in known if other != name), key=shared)


def similar_tokens(model: LanguageModel, token: int) -> list[str]:
    """Nearest first, by their embeddings. Like the token, each starts a word or goes on with one."""
    vocabulary = model.tokenizer.vocabulary
    nearest = [] if model.unembedding is None else _nearest(model.unembedding, token, len(vocabulary))
    texts = [vocabulary[other] for other in nearest if phrase_of(vocabulary[other]) != phrase_of(vocabulary[token])]
    return [text for text in texts if text.strip().isalnum() and text[0].isspace() == vocabulary[token][:1].isspace()]


@lru_cache(maxsize=4096)
def _nearest(unembedding: Tensor, token: int, vocabulary: int) -> list[int]:
    rows = unembedding.detach()[:vocabulary]
    cosines = rows @ F.normalize(rows[token], dim=0) / _lengths(unembedding)[:vocabulary]
    return cosines.topk(min(NEAREST, vocabulary)).indices.tolist()


@lru_cache(maxsize=2)
def _lengths(unembedding: Tensor) -> Tensor:
    return unembedding.detach().norm(dim=1).clamp(min=1e-12)
