"""Turn a file's bytes into text, a block at a time, so that no file has to fit in memory."""

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import BinaryIO, cast

from pkm_explore.errors import UserError

BLOCK = 65_536
LONGEST_LINE = 50_000_000

# What editors and spreadsheets really write. Offered every code page that ever was, chardet misreads short files.
USUAL_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1259))),
    *("gb18030", "big5", "euc-jp", "koi8-r", "mac-roman", "iso8859-2"),
]
OTHER_FORMATS = {
    b"%PDF-": "this is a PDF: export its text as a .txt file",
    b"PK\x03\x04": "this is a zip archive or an Office file: unpack it, or save it as CSV or plain text",
}
ADVICE = "save the file as UTF-8, or name its encoding"


def check_encoding(encoding: str | None) -> None:
    try:
        "text".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        message = f"There is no encoding called {encoding!r:.40}: name one such as utf-8, cp1252 or shift_jis"
        raise UserError(message, settings=["encoding"]) from None


def guess_notice(name: str, encoding: str) -> str:
    return f"{name} is not Unicode, and was read as {encoding}. If letters come out wrong, name its encoding."


def text_blocks(
    stream: BinaryIO, encoding: str | None = None, on_guess: Callable[[str], object] | None = None
) -> Iterator[str]:
    """The stream's text, unzipped, with no byte-order mark and with every line end as "\\n".

    Without an `encoding` it is guessed. `on_guess` is given the name of any guess that is not Unicode.
    """
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for number, text in enumerate(_decode(_byte_blocks(stream), encoding, on_guess)):
        if "\0" in text:
            raise UserError(f"this is a binary file, or text in another encoding: {ADVICE}", settings=["encoding"])
        yield newlines.decode(text if number else text.removeprefix("\ufeff"))
    yield newlines.decode("", final=True)


def lines(blocks: Iterable[str]) -> Iterator[str]:
    """The same text line by line, each line with its end."""
    unfinished = io.StringIO()
    for block in blocks:
        for part in io.StringIO(block):
            unfinished.write(part)
            if part.endswith("\n"):
                yield unfinished.getvalue()
                unfinished = io.StringIO()
        if unfinished.tell() > LONGEST_LINE:
            raise UserError(f"a line is longer than {LONGEST_LINE:,} characters")
    if unfinished.tell():
        yield unfinished.getvalue()


def at_most(parts: Iterable[str], limit: int, advice: str = "use a smaller file") -> Iterator[str]:
    """The same parts of a text, refused as soon as they come to more than `limit` characters."""
    length = 0
    for part in parts:
        length += len(part)
        if length > limit:
            raise UserError(f"the file holds more than {limit:,} characters: {advice}")
        yield part


def _byte_blocks(stream: BinaryIO) -> Iterator[bytes]:
    # The content decides, because browsers unzip downloads and leave the name as it was.
    zipped = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    if zipped:
        stream = cast(BinaryIO, gzip.GzipFile(fileobj=stream))
    try:
        first = stream.read(BLOCK)
        for start, message in OTHER_FORMATS.items():
            if first.startswith(start):
                raise UserError(message)
        yield first
        yield from iter(partial(stream.read, BLOCK), b"")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError("the gzip file is damaged or cut short") from error


def _decode(blocks: Iterator[bytes], encoding: str | None, on_guess: Callable[[str], object] | None) -> Iterator[str]:
    line = 1
    if not encoding:
        # ASCII says nothing about the encoding, so the question waits for the first block that holds anything else.
        for block in blocks:
            if not block.isascii() or b"\0" in block:
                break
            line += block.count(b"\n")
            yield block.decode("ascii")
        else:
            return
        sample = block + next(blocks, b"")
        blocks = chain([sample], blocks)
        encoding = _guess_encoding(sample, reaches_the_end=len(sample) < 2 * BLOCK)
        if on_guess and not encoding.startswith("utf"):
            on_guess(encoding)
    try:
        for text in codecs.iterdecode(blocks, encoding):
            line += text.count("\n")
            yield text
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object[: error.start].count(b"\n")
        message = f"line {line} is not {encoding} text: unless this is a binary file, {ADVICE}"
        raise UserError(message, settings=["encoding"]) from error


def _guess_encoding(sample: bytes, reaches_the_end: bool) -> str:
    with suppress(UnicodeDecodeError):
        # Other encodings are hardly ever valid UTF-8, except UTF-16 and UTF-32, which give themselves away by zeros.
        if "\0" not in codecs.getincrementaldecoder("utf-8")().decode(sample, final=reaches_the_end):
            return "utf-8"
    import chardet

    guess = chardet.detect(sample, include_encodings=USUAL_ENCODINGS, compat_names=False, no_match_encoding=None)
    return guess["encoding"] or "utf-8"
