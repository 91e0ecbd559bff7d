"""The one reader of users' text: files, folders, uploads and Hugging Face data sets."""

import io
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from pkm_explore.errors import UserError
from pkm_explore.text.decoding import LONGEST_LINE, lines, text_blocks
from pkm_explore.text.records import csv_texts, jsonl_texts, record_text

PLAIN = (".txt", ".md")
KINDS = (*PLAIN, ".jsonl", ".csv")
SUPPORTED = ".txt, .md, .jsonl or .csv files, gzipped or not"
PIECE = 1_000_000  # characters

logger = logging.getLogger(__name__)


def read_documents(paths: Sequence[str | Path], field: str | None = None) -> Iterator[str]:
    """Stream the documents in some files and folders: one for each text file, JSON line or CSV row.

    `field` names the JSON field or CSV column that holds the text, `text` by default. A text file of more than a
    million characters comes in consecutive pieces that join to the whole. Blank rows are left out, as are blank lines
    at the start and end of a text file. Folders are read in sorted order, subfolders included, without hidden files.
    A missing path or an unsupported kind of file is refused before anything is read.
    """
    if not paths:
        raise UserError(f"No text was given: name some {SUPPORTED}")
    sources = [(path, _files(path)) for path in (Path(path).expanduser() for path in paths)]
    return (document for path, files in sources for document in _require_text(_read_files(files, field), str(path)))


def read_text(paths: Sequence[str | Path], field: str | None = None) -> str:
    """All the text in some files and folders as one string, with a blank line between documents."""
    files = [file for path in paths for file in _files(Path(path).expanduser())]
    texts = (("" if _kind(file.name) in PLAIN else "\n\n").join(_read_files([file], field)) for file in files)
    return "\n\n".join(_require_text(filter(None, texts), ", ".join(map(str, paths))))


def read_upload(name: str, data: bytes, field: str | None = None, limit: int | None = None) -> str:
    """The text of an uploaded file, with a blank line between documents. Refused once it passes `limit` characters."""
    kind = _supported_kind(name)
    separator = "" if kind in PLAIN else "\n\n"
    # A small gzip file can unpack to gigabytes of blank lines or other fields, which add nothing to the text.
    unpacked_limit = None if limit is None else limit + LONGEST_LINE
    documents, length = [], -len(separator)
    for document in _require_text(_read(name, io.BytesIO(data), field, unpacked_limit), name):
        length += len(separator) + len(document)
        if limit is not None and length > limit:
            raise UserError(f"{name}: the text is longer than the limit of {limit:,} characters")
        documents.append(document)
    return separator.join(documents)


def read_dataset(name: str, field: str | None = None, config: str | None = None, split: str = "train") -> Iterator[str]:
    """Stream one document for each row of a Hugging Face data set, given by its hub name or its folder."""
    try:
        import datasets
    except ImportError as error:
        raise UserError("Reading a data set needs one more package: pip install datasets") from error

    label = f"Data set {name}"
    # The library reports a wrong name, a broken file and a lost connection with errors of many unrelated types.
    try:
        rows = datasets.load_dataset(name, config, split=split, streaming=True)
    except Exception as error:
        raise UserError(f"{label} cannot be opened: {_one_line(error)}") from error

    def documents() -> Iterator[str]:
        try:
            for number, row in enumerate(rows, start=1):
                if (text := record_text(row, field or "text", f"row {number}")).strip():
                    yield text
        except UserError as error:
            raise error.within(label) from error
        except Exception as error:
            raise UserError(f"{label}: {_one_line(error)}") from error

    return _require_text(documents(), label)


def _kind(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def _supported_kind(name: str) -> str:
    kind = _kind(name)
    if kind == ".pdf":
        raise UserError(f"{name}: this is a PDF: export its text as a .txt file")
    if kind not in KINDS:
        raise UserError(f"{name}: this kind of file cannot be read: use {SUPPORTED}")
    return kind


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"{path}: there is no such file or folder")
    if not path.is_dir():
        _supported_kind(str(path))
        return [path]
    visible = sorted(
        file
        for file in path.rglob("*")
        if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    files = [file for file in visible if _kind(file.name) in KINDS]
    if not files:
        raise UserError(f"{path}: the folder holds no {SUPPORTED}")
    if others := [file for file in visible if _kind(file.name) not in KINDS]:
        logger.warning("%s: left out %d file(s) of other kinds, such as %s", path, len(others), others[0].name)
    return files


def _read_files(files: list[Path], field: str | None) -> Iterator[str]:
    for file in files:
        try:
            with file.open("rb") as stream:
                yield from _read(str(file), stream, field)
        except OSError as error:
            raise UserError(f"{file}: {error.strerror or error}") from error


def _read(name: str, stream: BinaryIO, field: str | None, unpacked_limit: int | None = None) -> Iterator[str]:
    kind = _kind(name)
    blocks = text_blocks(stream)
    if unpacked_limit is not None:
        blocks = _at_most(blocks, unpacked_limit)
    try:
        if kind in PLAIN:
            yield from _pieces(blocks)
        else:
            texts = jsonl_texts if kind == ".jsonl" else csv_texts
            yield from filter(str.strip, texts(lines(blocks), field or "text"))
    except UserError as error:
        raise error.within(name) from error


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


def _at_most(blocks: Iterable[str], limit: int) -> Iterator[str]:
    length = 0
    for block in blocks:
        length += len(block)
        if length > limit:
            raise UserError(f"the file unpacks to more than {limit:,} characters")
        yield block


def _require_text(documents: Iterable[str], name: str) -> Iterator[str]:
    found = False
    for document in documents:
        found = found or not document.isspace()
        yield document
    if not found:
        raise UserError(f"{name}: there is no text in it (it is empty, or all its rows are)")


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__
