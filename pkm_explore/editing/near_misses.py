"""Names that are very like a subject's. An edit is trained to leave them alone."""

from bisect import bisect
from collections.abc import Iterable, Sequence
from functools import lru_cache
from random import Random

import torch.nn.functional as F
from torch import Tensor

from pkm_explore.editing import prose
from pkm_explore.models.facts import phrase_of
from pkm_explore.models.language_model import LanguageModel

NEAREST = 48  # tokens


def near_misses(model: LanguageModel, name: str, count: int, chance: Random, others: Sequence[str] = ()) -> list[str]:
    """Up to `count`. Each has one token swapped for a similar one, or the start or the end of another name.

    That name is one of `others`, or comes from prose. Without such mixtures, "Karzistan" would read as Pakistan.
    """
    (ids, pieces), misses = model.tokenizer.split(f" {name}"), []
    for _ in range(count):
        if len(ids) == 1 or chance.random() < 1 / 3:
            place = chance.randrange(len(ids))
            swapped = chance.choice(similar_tokens(model, ids[place]) or [f" {prose.some_name(chance)}"])
            misses.append("".join([*pieces[:place], swapped, *pieces[place + 1 :]]))
        else:
            cut = chance.choice([chance.randrange(1, len(ids)), len(ids) - 1])
            other = chance.choice(others) if others and chance.random() < 0.5 else prose.some_name(chance)
            first, last, middle = other.split()[0], other.split()[-1], chance.randint(2, 4)
            start, end = (first, f" {last}") if pieces[cut].startswith(" ") else (first[:middle], last[-middle:])
            misses.append(chance.choice(["".join(pieces[:cut]) + end, start + "".join(pieces[cut:])]))
    return [miss.strip() for miss in misses if miss.strip() and not phrase_of(miss).endswith(phrase_of(name))]


class Rivals:
    """Finds the known names that begin or end most like a name."""

    def __init__(self, names: Iterable[str]) -> None:
        self._forwards = sorted(set(names))
        self._backwards = sorted(name[::-1] for name in self._forwards)

    def of(self, name: str, reach: int) -> list[str]:
        """Those within `reach` of it in either order of the alphabet."""
        found = []
        for names, step in ((self._forwards, 1), (self._backwards, -1)):
            place = bisect(names, name[::step])
            found += [other[::step] for other in names[max(place - reach - 1, 0) : place + reach]]
        return [other for other in dict.fromkeys(found) if other != name]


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
