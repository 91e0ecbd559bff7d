"""The one reader of users' text: files, folders, uploads and Hugging Face data sets."""

import io
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pkm_explore.errors import UserError
from pkm_explore.text.csv_records import csv_records
from pkm_explore.text.decoding import LONGEST_LINE, at_most, check_encoding, guess_notice, lines, text_blocks
from pkm_explore.text.finding import JSON, KINDS, PLAIN, SUPPORTED, check_kind, kind_of, text_files
from pkm_explore.text.json_records import json_records
from pkm_explore.text.records import Record, no_text_field, position_of

__all__ = ["KINDS", "DocumentPart", "Documents", "read_dataset", "read_documents", "read_upload"]

PIECE = 1_000_000  # characters
OFTEN_NOT_TEXT = (".json", ".tsv")  # beside a folder's text, these tend to hold settings or a catalogue

logger = logging.getLogger(__name__)


class DocumentPart(NamedTuple):
    """A document, or a part of a long one."""

    source: str
    """The document's file, and its place there if the file holds several: "reviews.csv, row 7"."""
    text: str
    starts_document: bool


class Documents(Iterator[str]):
    """What `read_documents` returns: an iterator of texts, which reads each file when its turn comes."""

    def __init__(self, files: list[tuple[Path, list[Path]]], field: str | None, encoding: str | None) -> None:
        self.field, self.encoding = field, encoding
        self.opened: list[Path] = []
        """The files that have given text so far."""
        self.pieces = chain.from_iterable(self._read_path(path, found) for path, found in files)
        """The same stream, with the source of each text."""

    def __next__(self) -> str:
        return next(self.pieces).text

    def _read_path(self, path: Path, files: list[Path]) -> Iterator[DocumentPart]:
        has_text, refusals = False, []
        for file in files:
            started = False
            try:
                for piece in self._read_file(file):
                    if not started:
                        self.opened.append(file)
                    started, has_text = True, has_text or not piece.text.isspace()
                    yield piece
            except UserError as error:
                if started or len(files) == 1 or kind_of(file.name) not in OFTEN_NOT_TEXT:
                    raise
                logger.warning("Left out %s", error)
                refusals.append(error)
        if not has_text:
            raise refusals[0] if refusals else _no_text(str(path))

    def _read_file(self, file: Path) -> Iterator[DocumentPart]:
        try:
            with file.open("rb") as stream:
                yield from _read(str(file), stream, self.field, self.encoding, logger.warning)
        except OSError as error:
            raise UserError(f"{file}: {error.strerror or error}") from error


def read_documents(
    paths: Sequence[str | Path],
    field: str | None = None,
    encoding: str | None = None,
    exclude: Sequence[str | Path] = (),
) -> Documents:
    """Stream the documents in some files and folders: one for each text file, JSON record or table row.

    `field` names the JSON field or the column that holds the text, `text` by default. Each file's encoding is guessed
    unless `encoding` names it, and a guess that is not Unicode is logged. A text file of more than a million characters
    comes in consecutive pieces that join to the whole. Blank rows are left out, as are blank lines at the start and end
    of a text file. Folders are read in sorted order, with their subfolders, linked or not, but without hidden files
    and without the files and folders in `exclude`. A missing path or an unsupported kind of file is refused before
    anything is read.
    """
    if not paths:
        raise UserError(f"No text was given: name some {SUPPORTED}")
    check_encoding(encoding)
    expanded = [Path(path).expanduser() for path in paths]
    return Documents([(path, text_files(path, exclude)) for path in expanded], field, encoding)


def read_upload(
    name: str,
    data: bytes,
    field: str | None = None,
    limit: int | None = None,
    encoding: str | None = None,
    notify: Callable[[str], object] = logger.warning,
) -> str:
    """The text of an uploaded file, with a blank line between documents. Refused once it passes `limit` characters.

    `notify` is given a sentence for the user if the encoding had to be guessed and is not Unicode.
    """
    check_kind(name)
    check_encoding(encoding)
    # A small gzip file can unpack to gigabytes of blank lines or other fields, which add nothing to the text.
    unpacked_limit = None if limit is None else limit + LONGEST_LINE
    text = io.StringIO()
    for part in _separated(_read(name, io.BytesIO(data), field, encoding, notify, unpacked_limit)):
        text.write(part)
        if limit is not None and text.tell() > limit:
            raise UserError(f"{name}: the text is longer than the limit of {limit:,} characters")
    if not text.getvalue().strip():
        raise _no_text(name)
    return text.getvalue()


def read_dataset(name: str, field: str | None = None, config: str | None = None) -> Iterator[str]:
    """Stream one document for each training row of a Hugging Face data set, given by its hub name or its folder."""
    try:
        import datasets
    except ImportError as error:
        raise UserError("Reading a data set needs one more package: pip install datasets") from error

    label = f"Data set {name}"
    # The library reports a wrong name, a broken file and a lost connection with errors of many unrelated types.
    try:
        rows = datasets.load_dataset(name, config, split="train", streaming=True)
    except Exception as error:
        raise UserError(f"{label} cannot be opened: {_one_line(error)}") from error

    def documents() -> Iterator[str]:
        found = False
        try:
            for number, row in enumerate(rows, start=1):
                if (text := Record(f"row {number}", list(row), list(row.values())).text(field or "text")).strip():
                    found = True
                    yield text
        except UserError as error:
            raise error.within(label) from error
        except Exception as error:
            raise UserError(f"{label}: {_one_line(error)}") from error
        if not found:
            raise _no_text(label)

    return documents()


def _read(
    name: str,
    stream: BinaryIO,
    field: str | None,
    encoding: str | None,
    notify: Callable[[str], object],
    unpacked_limit: int | None = None,
) -> Iterator[DocumentPart]:
    blocks = text_blocks(stream, encoding, on_guess=lambda guess: notify(guess_notice(name, guess)))
    if unpacked_limit is not None:
        blocks = at_most(blocks, unpacked_limit)
    try:
        if kind_of(name) in PLAIN:
            for number, text in enumerate(_pieces(blocks)):
                yield DocumentPart(name, text, starts_document=number == 0)
        else:
            read_records = _json_texts if kind_of(name) in JSON else _csv_texts
            for place, text in read_records(lines(blocks), field or "text"):
                if text.strip():
                    yield DocumentPart(f"{name}, {place}", text, starts_document=True)
    except UserError as error:
        raise error.within(name) from error


def _json_texts(lines: Iterator[str], field: str) -> Iterator[tuple[str, str]]:
    return ((record.place, record.text(field)) for record in json_records(lines))


def _csv_texts(lines: Iterator[str], field: str) -> Iterator[tuple[str, str]]:
    names, records = csv_records(lines, [field])
    if names and position_of(field, names, "the header") is None:
        raise no_text_field(field, names, "the header")
    return ((record.place, record.text(field).strip(" \t")) for record in records)


def _pieces(blocks: Iterable[str]) -> Iterator[str]:
    """A text without the blank lines before and after it, in pieces of at most PIECE characters."""
    text, started = "", False
    for block in blocks:
        text += block
        if not started:
            text = text[text.rfind("\n", 0, len(text) - len(text.lstrip())) + 1 :]
            started = bool(text.strip())
        while len(text) > PIECE:
            # Tokenizers attach a space to the word after it, so the space goes with the next piece.
            cut = text.rfind("\n", PIECE // 2, PIECE) + 1 or max(text.rfind(" ", PIECE // 2, PIECE), 0) or PIECE
            yield text[:cut]
            text = text[cut:]
    if started:
        yield text[: text.find("\n", len(text.rstrip())) + 1 or None]


def _separated(pieces: Iterable[DocumentPart]) -> Iterator[str]:
    for number, piece in enumerate(pieces):
        yield f"\n\n{piece.text}" if number and piece.starts_document else piece.text


def _no_text(name: str) -> UserError:
    return UserError(f"{name}: there is no text in it (it is empty, or all its rows are)")


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__
