"""The text of a run, kept on disk: no more than the run can use, with a part held out."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor

from pkm_explore.analysis.slot_index.indexing import in_groups
from pkm_explore.errors import UserError
from pkm_explore.models.tokenizer import Tokenizer

FEWEST_CHARACTERS = 20_000
MOST_HELD_OUT = 1_000_000  # characters
CHARACTERS_PER_TOKEN = 6  # more than any tokenizer here averages, so that enough text is read


class Corpus:
    def __init__(self, documents: Iterable[str], valid: Iterable[str] | None, tokens: int, file: IO[bytes]) -> None:
        """`file` is an empty one to keep the text in. Without `valid`, the last 2% of the text is held out."""
        self._file, digest, self.characters = file, hashlib.sha256(), 0
        given = None if valid is None else list(first_characters(valid, MOST_HELD_OUT))
        self.valid_digest = None if given is None else hashlib.sha256(json.dumps(given).encode()).hexdigest()
        for document in first_characters(documents, max(tokens * CHARACTERS_PER_TOKEN, 10 * FEWEST_CHARACTERS)):
            file.write(line := json.dumps(document).encode() + b"\n")
            digest.update(line)
            self.characters += len(document)
        file.flush()
        if self.characters < FEWEST_CHARACTERS:
            raise UserError(
                f"There is too little text to train on: {self.characters:,} characters, and at least "
                f"{FEWEST_CHARACTERS:,} are needed"
            )
        self.digest = digest.hexdigest()
        if given is None:
            self.characters -= min(self.characters // 50, MOST_HELD_OUT)
        self.held_out = given or list(self._after_training_text())

    def training_text(self, most: int | None = None) -> Iterator[str]:
        return first_characters(self._documents(), min(self.characters, most or self.characters))

    def _documents(self) -> Iterator[str]:
        """From the start. All these iterators share one file, so use one at a time."""
        self._file.seek(0)
        for line in self._file:
            yield json.loads(line)

    def _after_training_text(self) -> Iterator[str]:
        skip = self.characters
        for document in self._documents():
            if skip < len(document):
                yield document[max(skip, 0) :]
            skip -= len(document)


def first_characters(documents: Iterable[str], count: int) -> Iterator[str]:
    for document in documents:
        yield document[:count]
        count -= len(document)
        if count <= 0:
            return


class TokenFile:
    """Documents' tokens end to end on disk, served as windows in an order that depends on the seed alone."""

    def __init__(self, source: Path | IO[bytes]) -> None:
        size = source.stat().st_size if isinstance(source, Path) else source.seek(0, os.SEEK_END)
        self.path, self.count = source, size // 4

    @classmethod
    def write(
        cls, documents: Iterable[str], tokenizer: Tokenizer, start_token: int | None, target: Path | IO[bytes]
    ) -> "TokenFile":
        """`target` is a path, or a file that is open and is left open."""
        lead = [] if start_token is None else [start_token]
        with target.open("wb") if isinstance(target, Path) else nullcontext(target) as file:
            for group in in_groups(documents, 2_000_000):
                for ids in tokenizer.encode(group):
                    file.write(np.array(lead + ids, dtype=np.int32).tobytes())
            file.flush()
        return cls(target)

    def windows(self, first: int, count: int, length: int, seed: int) -> Tensor:
        """Windows `first` to `first + count` of an endless series of shuffled passes: (count, length)."""
        per_pass = self.count // length - 1
        if per_pass < 1:
            raise UserError(f"There is too little text to train on: it makes only {self.count:,} tokens")
        numbers = range(first, first + count)
        starts = np.array([_window_starts(per_pass, length, seed, n // per_pass)[n % per_pass] for n in numbers])
        tokens = np.memmap(self.path, dtype=np.int32, mode="r")
        return torch.from_numpy(tokens[starts[:, None] + np.arange(length)].astype(np.int64))


@lru_cache(maxsize=2)
def _window_starts(count: int, length: int, seed: int, pass_number: int) -> np.ndarray:
    chance = np.random.default_rng([seed, pass_number])
    return chance.permutation(count) * length + chance.integers(length)  # each pass cuts the text in other places
