"""Unlimiformer (Bertsch et al. 2023): input of any length for a pretrained encoder-decoder, by top-k search."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pkm_explore.attention.cross_attention import RetrievingAttention, Search, check_supported, retrieving_twin, twin
from pkm_explore.attention.gist import Gist
from pkm_explore.attention.long_text import SourceText, check_text, encode_windows, tokenize
from pkm_explore.attention.state_search import INDEXES, ExactIndex
from pkm_explore.errors import UserError

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerFast

T5_WINDOW = 512  # T5 has no hard limit, but this is what it was trained on


@dataclass(frozen=True)
class Document:
    """A text, encoded once, to generate from any number of times."""

    tokens: SourceText
    index: ExactIndex
    """Holds `states`, one for each token, for all layers and heads."""
    gist: Gist | None


@dataclass(frozen=True)
class Retrieval:
    """What the decoder read for each token that it generated. The tensors are on the CPU."""

    answer: str
    """What `generate` returns."""
    tokens: list[str]
    """The generated tokens, special ones too. Where a character spans several, the first carries it."""
    positions: Tensor
    """(token, layer, head, k) the input tokens retrieved, best first."""
    shares: Tensor
    """(token, layer, head, k) the weight that each would get from a softmax over the whole input."""
    source: SourceText
    """The input: position p is `source.text[slice(*source.spans[p])]`."""

    @property
    def mass(self) -> Tensor:
        """(token, layer, head) the share of the full attention mass that the retrieved states hold."""
        return self.shares.sum(-1).clamp(max=1)


class Unlimiformer:
    """Wraps a Hugging Face T5, mT5, BART or mBART model, which is never changed.

    Each head of each decoder layer attends to its best `k` input tokens. `window` is the number of tokens encoded
    together (default: what the model was trained on). `index` is "exact" or "faiss". `gist` is the rank of a linear
    attention over the tokens that were not retrieved, 0 for none. `progress` shows a bar when encoding takes long.
    """

    def __init__(
        self,
        model: "PreTrainedModel",
        tokenizer: "PreTrainedTokenizerFast",
        k: int = 16,
        window: int | None = None,
        index: str = "exact",
        gist: int = 0,
        progress: bool = True,
    ) -> None:
        check_supported(model)
        if not getattr(tokenizer, "is_fast", False):
            raise UserError(f"Unlimiformer needs a fast tokenizer from AutoTokenizer, not {type(tokenizer).__name__}.")
        if index not in INDEXES:
            raise UserError(f"Unknown index {index!r}: choose from {', '.join(INDEXES)}.")
        self.model, self.tokenizer, self.index, self.progress = model, tokenizer, index, progress
        self.k, self.gist = _whole("k", k, least=1), _whole("gist (a rank, such as 64)", gist, least=0)
        self._longest: int | None = getattr(model.config, "max_position_embeddings", None)
        if window is None:
            window = min(self._longest or T5_WINDOW, tokenizer.model_max_length)
        self.window = _whole("window", window, least=1)
        if self._longest and window > self._longest:
            raise UserError(f"This model has {self._longest} positions, so the window cannot be {window}.")

    def encode(self, text: str, question: str = "") -> Document:
        """Reads `text` in overlapping windows, each of which starts with `question`, and indexes the states."""
        tokens = tokenize(self.tokenizer, text, question)
        states = encode_windows(twin(self.model), tokens, self.window, self.progress)
        return Document(tokens, INDEXES[self.index](states), Gist(states, self.gist) if self.gist else None)

    def generate(
        self, text: str | Document, *, question: str = "", start: str = "", k: int | None = None, **options: Any
    ) -> str:
        """The model's output. It continues from `start`, if given, which is left out of the result.

        `options`, such as `max_new_tokens` and `num_beams`, go to the model's own `generate`.
        """
        opening = self._opening(start, options)
        document = self._document(text, question)
        ids = self._generate(self._reader(document, k), document, opening, options)
        return self._text(ids[len(opening) :])

    @torch.no_grad()
    def trace(
        self, text: str | Document, *, question: str = "", start: str = "", k: int | None = None, **options: Any
    ) -> Retrieval:
        """Generates as `generate` does, and tells what every layer and head retrieved for each token."""
        opening = self._opening(start, options)
        document = self._document(text, question)
        ids = self._generate(self._reader(document, k), document, opening, options)
        # Beams are reordered and dropped as they go. One more pass, over the winner alone, repeats just its searches.
        positions, shares = [], []
        for queries, hits in self.searches(document, ids[:-1], k):
            share = (hits.scores - document.index.log_total(queries)[:, None]).exp()
            positions.append(hits.positions.unflatten(0, (len(ids) - 1, -1))[len(opening) - 1 :].cpu())
            shares.append(share.unflatten(0, (len(ids) - 1, -1))[len(opening) - 1 :].cpu())
        return Retrieval(
            answer=self._text(ids[len(opening) :]),
            tokens=self._pieces(ids[1:])[len(opening) - 1 :],
            positions=torch.stack(positions, dim=1),
            shares=torch.stack(shares, dim=1),
            source=document.tokens,
        )

    def logits(self, document: Document, decoder_ids: list[int], k: int | None = None) -> Tensor:
        """(token, vocabulary) the scores for what follows each of `decoder_ids`, which begin with the start token."""
        return _read(self._reader(document, k), document, decoder_ids)

    def searches(self, document: Document, decoder_ids: list[int], k: int | None = None) -> list[Search]:
        """For each layer, the queries that `decoder_ids` put to the index, and their hits."""
        reader = self._reader(document, k)
        _read(reader, document, decoder_ids)
        return [layer.latest for layer in reader.modules() if isinstance(layer, RetrievingAttention) and layer.latest]

    def _document(self, text: str | Document, question: str) -> Document:
        if not isinstance(text, Document):
            return self.encode(text, question)
        if question:
            raise UserError("The question is encoded with the text: give it to encode(text, question).")
        return text

    def _reader(self, document: Document, k: int | None) -> "PreTrainedModel":
        k = self.k if k is None else _whole("k", k, least=1)
        return retrieving_twin(self.model, document.index, document.gist, k)

    def _opening(self, start: str, options: dict[str, Any]) -> list[int]:
        """The tokens that the decoder starts from."""
        check_text("start", start)
        if options.get("num_return_sequences", 1) != 1:
            raise UserError("Unlimiformer returns one output: leave out num_return_sequences.")
        # An mBART is told which language to write by one of these two tokens, so the caller's choice comes first.
        first, forced = (self._setting(name, options) for name in ("decoder_start_token_id", "forced_bos_token_id"))
        if first is None:
            raise UserError("This model names no first token. Give decoder_start_token_id: for mBART, a language's.")
        opening = [first]
        if start:
            if forced is not None:
                opening.append(forced)
            opening += self.tokenizer(start, add_special_tokens=False)["input_ids"]
        new_tokens = options.get("max_new_tokens")
        new_tokens = 1 if new_tokens is None else _whole("max_new_tokens", new_tokens, least=1)
        if self._longest and len(opening) + new_tokens - 1 > self._longest:
            raise UserError(f"The input may be of any length, but this model writes at most {self._longest} tokens.")
        return opening

    def _setting(self, name: str, options: dict[str, Any]) -> Any:
        """What the model's own `generate` would use."""
        if name in options:
            return options[name]
        given = getattr(options.get("generation_config"), name, None)
        return getattr(self.model.generation_config, name) if given is None else given

    def _generate(
        self, reader: "PreTrainedModel", document: Document, opening: list[int], options: dict[str, Any]
    ) -> list[int]:
        output = reader.generate(  # type: ignore[operator]
            document.tokens.ids[None].to(reader.device),  # for options that keep the output from repeating the input
            decoder_input_ids=torch.tensor([opening], device=reader.device),
            **_placeholder(reader, document),
            **options | {"return_dict_in_generate": False, "num_return_sequences": 1},
        )
        return output[0].tolist()

    def _text(self, ids: list[int]) -> str:
        return str(self.tokenizer.decode(ids, skip_special_tokens=True))

    def _pieces(self, ids: list[int]) -> list[str]:
        from tokenizers.decoders import DecodeStream

        stream, pieces, first = DecodeStream(skip_special_tokens=False), [""] * len(ids), 0
        for position, token in enumerate(ids):
            piece = stream.step(self.tokenizer.backend_tokenizer, token)  # None until a character is complete
            if piece is not None:
                pieces[first], first = piece, position + 1
        return pieces


@torch.no_grad()
def _read(reader: "PreTrainedModel", document: Document, decoder_ids: list[int]) -> Tensor:
    ids = torch.tensor([decoder_ids], device=reader.device)
    return reader(decoder_input_ids=ids, use_cache=False, return_dict=True, **_placeholder(reader, document)).logits[0]


def _placeholder(reader: "PreTrainedModel", document: Document) -> dict[str, Any]:
    """One state that nothing reads. Given all of them, the model would copy them for each beam."""
    from transformers.modeling_outputs import BaseModelOutput

    state = document.index.states[None, :1].to(reader.dtype)
    mask = torch.ones(1, 1, dtype=torch.long, device=reader.device)
    return {"encoder_outputs": BaseModelOutput(last_hidden_state=state), "attention_mask": mask}


def _whole(name: str, value: int, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise UserError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)
