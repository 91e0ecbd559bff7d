"""Test bed: pretrained models that read a long text through Unlimiformer."""

from dataclasses import replace
from functools import cache
from itertools import islice

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from experiments.harness import Harness
from pkm_explore.attention import Document, Unlimiformer
from pkm_explore.attention.gist import Gist
from pkm_explore.errors import UserError

SMALL, BASE, BART = "google/flan-t5-small", "google/flan-t5-base", "facebook/bart-large-cnn"
EVERY = 10**9  # a k that retrieves every state


@cache
def reader_of(name: str) -> Unlimiformer:
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    return Unlimiformer(model, tokenizer, progress=False)


def first_tokens(reader: Unlimiformer, text: str, count: int) -> str:
    """The start of `text` that makes `count` tokens, the added ones included."""
    encoding = reader.tokenizer(text, truncation=True, max_length=count, return_offsets_mapping=True)
    return text[: max(stop for _, stop in encoding["offset_mapping"])]


def with_gist(document: Document, rank: int) -> Document:
    """As if it had been encoded with `gist=rank`."""
    return replace(document, gist=Gist(document.index.states, rank) if rank else None)


@cache
def case(harness: Harness, seed: int) -> tuple[Document, list[int]]:
    """The seed picks a long held-out document. With it come the tokens written about it under full attention."""
    reader, length, written = reader_of(SMALL), harness.size(4000, 64), harness.size(32, 2)
    texts = (
        reader.tokenizer.encode(text, add_special_tokens=False, verbose=False) for text in harness.valid_documents()
    )
    ids = next(islice((ids for ids in texts if len(ids) >= length), seed, None), None)
    if ids is None:
        raise UserError(f"--valid needs {len(harness.seeds)} documents of at least {length:,} tokens")
    document = reader.encode(reader.tokenizer.decode(ids[:length]), "summarize:")
    summary = reader.generate(document, k=EVERY, min_new_tokens=written, max_new_tokens=written)
    summary_ids = reader.tokenizer.encode(summary, add_special_tokens=False)
    return document, [reader.model.config.decoder_start_token_id, *summary_ids[: written - 1]]
