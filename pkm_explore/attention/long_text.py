"""Reading a long text with an encoder that sees only a short window at a time."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm

from pkm_explore.errors import UserError

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerFast

TOKENS_PER_BATCH = 2048
SMALLEST_ROOM = 4  # a quarter of context either side of the half that is kept


class Window(NamedTuple):
    read: range
    """The tokens that the encoder sees together."""
    keep: range
    """Those of them whose states are kept."""


@dataclass(frozen=True)
class SourceText:
    text: str
    """The question, if there is one, then the document."""
    ids: Tensor
    """(token,)"""
    spans: list[tuple[int, int]]
    """Where each token lies in `text`. Empty for tokens that the tokenizer adds."""
    body: range
    """The document's own tokens. Those before (start token, question) and after (end token) frame every window."""


def check_text(name: str, text: str) -> None:
    if not isinstance(text, str):
        raise UserError(f"The {name} must be one string, not {type(text).__name__}.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UserError(f"The {name} is not valid Unicode at character {error.start:,}.") from None


def tokenize(tokenizer: "PreTrainedTokenizerFast", text: str, question: str = "") -> SourceText:
    check_text("text", text)
    check_text("question", question)
    whole = f"{question} {text}" if question else text
    encoding = tokenizer(whole, return_offsets_mapping=True, verbose=False)
    spans = encoding["offset_mapping"]
    body = [
        position
        for position, sequence in enumerate(encoding.sequence_ids())
        if sequence is not None and (not question or spans[position][1] > len(question))
    ]
    if not body or not text.strip():
        raise UserError("The text is empty: there is nothing to retrieve from.")
    return SourceText(whole, torch.tensor(encoding["input_ids"]), spans, range(body[0], body[-1] + 1))


def plan_windows(body: range, room: int) -> list[Window]:
    """Windows of `room` tokens that overlap by half. Each keeps its middle half, and the outer two their outer ends."""
    if len(body) <= room:
        return [Window(body, body)]
    last = body.stop - room  # moved back to be full, so that no window needs padding
    starts = [*range(body.start, last, room // 2), last]
    cuts = [body.start, *((left + room + right) // 2 for left, right in pairwise(starts)), body.stop]
    return [Window(range(start, start + room), range(*cut)) for start, cut in zip(starts, pairwise(cuts), strict=True)]


@torch.no_grad()
def encode_windows(model: "PreTrainedModel", tokens: SourceText, window: int, progress: bool = True) -> Tensor:
    """One float32 state for each token, (token, dim). The frame's states come from the first and last windows."""
    ids, body = tokens.ids.to(model.device), tokens.body
    before, after = ids[: body.start], ids[body.stop :]
    room = window - len(before) - len(after)
    if room < min(SMALLEST_ROOM, len(body)):
        raise UserError(
            f"The question and special tokens take {window - room} tokens, which leaves no room for the text "
            f"in a window of {window}."
        )
    windows = plan_windows(body, room)
    states = torch.empty(len(ids), model.config.d_model, dtype=torch.float32, device=model.device)
    batch_size = max(1, TOKENS_PER_BATCH // window)
    with tqdm(total=len(body), desc="Encoding", unit=" tokens", delay=2, disable=not progress) as bar:
        for first in range(0, len(windows), batch_size):
            batch = windows[first : first + batch_size]
            framed = torch.stack([torch.cat([before, ids[read.start : read.stop], after]) for read, _ in batch])
            encoded = model.get_encoder()(input_ids=framed, return_dict=True).last_hidden_state
            for (read, keep), window_states in zip(batch, encoded, strict=True):
                start = 0 if keep.start == body.start else keep.start
                stop = len(ids) if keep.stop == body.stop else keep.stop
                shift = read.start - body.start
                states[start:stop] = window_states[start - shift : stop - shift]
                bar.update(len(keep))
    return states
