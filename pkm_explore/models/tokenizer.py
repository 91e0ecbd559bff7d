"""Text to tokens and back, so that the pieces always join to exactly what was typed."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, trainers

from pkm_explore.errors import UserError

END_OF_TEXT = "<|endoftext|>"


class Tokens(NamedTuple):
    ids: list[int]
    pieces: list[str]
    """They join to the text. Where a character spans several tokens, the first carries it and the rest are empty."""

    def first(self, count: int) -> "Tokens":
        return Tokens(self.ids[:count], self.pieces[:count])


class Tokenizer:
    def __init__(self, definition: str) -> None:
        """`definition` is the JSON of a Hugging Face `tokenizers.Tokenizer`."""
        self.definition = definition
        self._backend = tokenizers.Tokenizer.from_str(definition)
        self._backend.no_truncation()
        self._backend.no_padding()
        self._backend.post_processor = None  # it would trim spaces off the offsets
        self._backend.encode_special_tokens = True  # a typed "<|endoftext|>" is text like any other

    @classmethod
    def train(
        cls, documents: Iterable[str], vocabulary: int, fewest_uses: int = 0, space_first: bool = False
    ) -> "Tokenizer":
        """A byte-level BPE, which can spell any text. A piece becomes a token only if it occurs `fewest_uses` times.

        `space_first` reads every text as if a space came before it, so a name has the same tokens wherever it stands.
        """
        bpe = tokenizers.Tokenizer(models.BPE())
        bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=space_first)
        bpe.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=vocabulary,
            min_frequency=fewest_uses,
            special_tokens=[END_OF_TEXT],
            initial_alphabet=alphabet,
            show_progress=False,
        )
        bpe.train_from_iterator(documents, trainer)
        return cls(bpe.to_str())

    def __len__(self) -> int:
        return self._backend.get_vocab_size()

    def is_like(self, other: "Tokenizer") -> bool:
        """Whether every id stands for the same token in both."""
        return self.definition == other.definition or self._backend.get_vocab() == other._backend.get_vocab()

    def id_of(self, token: str) -> int | None:
        return self._backend.token_to_id(token)

    def split(self, text: str) -> Tokens:
        encoding = self._backend.encode(_checked(text), add_special_tokens=False)
        # Cut by offsets: decoding tokens one at a time would garble characters that span several.
        pieces, cut = [], 0
        for _, end in encoding.offsets:
            pieces.append(text[cut:end])
            cut = max(cut, end)
        if pieces:
            pieces[-1] += text[cut:]
        return Tokens(encoding.ids, pieces)

    def encode(self, texts: list[str]) -> list[list[int]]:
        encodings = self._backend.encode_batch_fast([_checked(text) for text in texts], add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def decode(self, ids: list[int]) -> str:
        return self._backend.decode(ids, skip_special_tokens=False)

    @cached_property
    def vocabulary(self) -> list[str]:
        """Each token's text, by id. A token that is part of a character reads "�"."""
        # Decoded after a letter, because some tokenizers drop the space that starts a text.
        lead = self.encode(["a"])[0]
        texts = self._backend.decode_batch([[*lead, token] for token in range(len(self))], skip_special_tokens=False)
        skip = len(self.decode(lead))
        return [text[skip:] for text in texts]


def _checked(text: str) -> str:
    if not isinstance(text, str):
        raise UserError(f"Text must be a string, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UserError(f"Character {error.start + 1} of the text is not valid Unicode") from None
    return text
