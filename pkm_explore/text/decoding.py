"""Turn a file's bytes into text, a block at a time, so that no file has to fit in memory."""

import codecs
import gzip
import io
import math
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO, cast

import charset_normalizer

from pkm_explore.errors import UserError

BLOCK = 65_536
LONGEST_LINE = 50_000_000

# In order of preference. Given every code page to choose from, the library misreads short Windows-1252 files.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
GARBLED = 1.0  # nearly any bytes are valid Windows-1252, but Russian or Chinese read that way reach this chaos score
NOT_TEXT = "this is a binary file, or text in an unusual encoding: save it as UTF-8"


def text_blocks(stream: BinaryIO) -> Iterator[str]:
    """The stream's text, unzipped, with no byte-order mark and with every line end as "\\n"."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for text in _decode(_byte_blocks(stream)):
        if "\0" in text:
            raise UserError(NOT_TEXT)
        yield newlines.decode(text)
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


def _byte_blocks(stream: BinaryIO) -> Iterator[bytes]:
    # The content decides, because browsers unzip downloads and leave the name as it was.
    zipped = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    if zipped:
        stream = cast(BinaryIO, gzip.GzipFile(fileobj=stream))
    try:
        first = stream.read(BLOCK)
        if first.startswith(b"%PDF-"):
            raise UserError("this is a PDF: export its text as a .txt file")
        yield first
        yield from iter(partial(stream.read, BLOCK), b"")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError("the gzip file is damaged or cut short") from error


def _decode(blocks: Iterator[bytes]) -> Iterator[str]:
    # ASCII says nothing about the encoding, so the question waits for the first block that holds anything else.
    line = 1
    for block in blocks:
        if not block.isascii():
            break
        line += block.count(b"\n")
        yield block.decode("ascii")
    else:
        return

    sample = block + next(blocks, b"")
    encoding = _encoding(_whole_characters(sample))
    try:
        for text in codecs.iterdecode(chain([sample], blocks), encoding):
            line += text.count("\n")
            yield text
    except UnicodeDecodeError as error:
        line += error.object[: error.start].count(b"\n")
        raise UserError(f"line {line} is not in the encoding of the lines before it: save the file as UTF-8") from error


def _encoding(sample: bytes) -> str:
    # With no threshold, UTF-8 that is full of symbols stays among the matches instead of losing to Windows-1252.
    matches = charset_normalizer.from_bytes(sample, threshold=math.inf, cp_isolation=ENCODINGS)
    match = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    if match is None or (match.encoding == "cp1252" and match.chaos >= GARBLED):
        raise UserError(NOT_TEXT)
    return "utf_8_sig" if match.encoding == "utf_8" else match.encoding


def _whole_characters(sample: bytes) -> bytes:
    """A sample that stops inside a character would rule out its own encoding, so end it before one."""
    if len(sample) == 2 * BLOCK:
        step = 4 if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else 1
        for end in range(len(sample) - 4, BLOCK, -step):
            inside_utf8 = 0x80 <= sample[end] < 0xC0
            inside_utf16 = any(0xDC <= byte < 0xE0 for byte in sample[end : end + 2])
            if not (inside_utf8 or inside_utf16):
                return sample[:end]
    return sample
