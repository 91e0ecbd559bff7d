"""The endless supply of sentences in which training shows a table's facts."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from random import Random
from typing import NamedTuple

import numpy as np

from pkm_explore.analysis.facts.learning_record import with_full_stop
from pkm_explore.models.facts import Knowledge
from pkm_explore.sheets.forms import words_of
from pkm_explore.sheets.typing_habits import carelessly, with_greeting, with_stray_words
from pkm_explore.sheets.unanswerable import NO_ANSWER, Unanswerable

# How many of each come with one sentence that states a fact.
UNANSWERABLE, MADE_UP, SMALL_TALK = 0.07, 0.16, 0.02
STRAY_WORDS, STRAY_SHARE = 5000, 0.3
GOLDEN_RATIO = (5**0.5 - 1) / 2


class Sentence(NamedTuple):
    prompt: str
    ending: str
    """The answer with its full stop. Empty in small talk, which only stands between the facts."""

    @classmethod
    def of(cls, prompt: str, answer: str) -> "Sentence":
        return cls(prompt, with_full_stop(answer))

    @property
    def text(self) -> str:
        return self.prompt + self.ending


class FactText:
    def __init__(self, knowledge: Knowledge, prose: Iterable[str]) -> None:
        """If the knowledge has a sheet, its facts are that sheet's cells. `prose` gives stray words and small talk."""
        facts, sheet = knowledge.facts, next(iter(knowledge.sheets), None)
        self.knowledge, self.sheet = knowledge, sheet
        text = " ".join(prose)
        self.names = {word for column in (sheet.columns if sheet else ()) for word in words_of(" ".join(column.names))}
        commonest = Counter(re.findall(r"\b[a-z]{2,}\b", text)).most_common(STRAY_WORDS)
        self.words = [word for word, _ in commonest if word not in self.names] or ["well"]
        # People pad a question mostly with common words, so those come more often.
        self.strays = [word for rank, word in enumerate(self.words) for _ in range(1 + 300 // (rank + 20))]
        self.small_talk = re.findall(r"(?<=[.!?] )[A-Z][^.!?\n]{10,70}[.!?]", text) or ["Hello."]
        self.unanswerable = Unanswerable(sheet, self.words) if sheet else None
        emphasis = np.array([cell.row.emphasis for cell in sheet.cells] if sheet else [1.0] * len(facts))
        self.shares = emphasis / emphasis.sum()
        self._order = np.random.default_rng(0).permutation(len(facts))
        self._limits = self.shares[self._order].cumsum()[:-1]

    def sentences(self, first: int, count: int, seed: int) -> list[Sentence]:
        """Sightings `first` to `first + count` of facts, and shuffled among them the other kinds of sentence."""
        chance = Random(f"{seed} {first}")
        # Steps of the golden ratio round a circle bring each fact back at even intervals, as chance would not.
        places = (np.arange(first, first + count) + seed) * GOLDEN_RATIO % 1
        found = []
        for number in self._order[self._limits.searchsorted(places)].tolist():
            found.append(self._stating(number, chance))
            if self.unanswerable:
                found += self._refusals(self.unanswerable, number, chance)
            if chance.random() < SMALL_TALK:
                found.append(Sentence(chance.choice(self.small_talk), ""))
        chance.shuffle(found)
        return found

    def mixed_with(self, prose: Callable[[int], Iterable[str]]) -> Iterator[str]:
        """A sample to make the tokenizer from, so that it spends some tokens on names. `prose` takes a length."""
        sentences = [sentence.text for sentence in self.sentences(0, min(20 * len(self.shares), 100_000), seed=0)]
        yield from sentences
        yield from prose(max(sum(map(len, sentences)) // 2, 500_000))

    def _stating(self, number: int, chance: Random) -> Sentence:
        if self.sheet is None:
            prompt, answer, subject = self.knowledge.facts[number]
        else:
            cell = self.sheet.cells[number]
            prompt, answer, subject = cell.any_wording(chance)
            if answer != f" {cell.value}" and prompt.endswith(" the"):  # a model has to learn when to say it, too
                prompt, answer = prompt.removesuffix(" the"), f" {cell.value}"
        return self._typed(prompt, answer, subject or "", chance)

    def _refusals(self, unanswerable: Unanswerable, number: int, chance: Random) -> Iterator[Sentence]:
        """Some are spread evenly over the columns, or a long column would take nearly all."""
        own = unanswerable.sheet.cells[number]
        if chance.random() < UNANSWERABLE:
            prompt, subject = unanswerable.about(
                (own if chance.random() < 0.4 else unanswerable.sheet.any_cell(chance)).row, chance
            )
            yield self._typed(prompt, NO_ANSWER, subject, chance)
        if chance.random() < MADE_UP:
            column = (own if chance.random() < 0.9 else unanswerable.sheet.any_cell(chance)).column
            prompt, subject = unanswerable.about_nobody(column, chance)
            yield self._typed(prompt, NO_ANSWER, subject, chance)

    def _typed(self, prompt: str, answer: str, subject: str, chance: Random) -> Sentence:
        if subject and chance.random() < STRAY_SHARE:
            prompt = with_stray_words(prompt, subject, self.names, self.strays, chance)
        return Sentence.of(carelessly(with_greeting(prompt, subject, chance), chance), answer)
