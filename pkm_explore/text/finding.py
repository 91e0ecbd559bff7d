"""Which files a user means by a path, and what kind each is."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

from pkm_explore.errors import UserError
from pkm_explore.wording import counted

PLAIN, CSV, JSON = (".txt", ".md"), (".csv", ".tsv"), (".jsonl", ".json")
KINDS = (*PLAIN, *JSON, *CSV)
SUPPORTED = ".txt, .md, .jsonl, .json, .csv or .tsv files, gzipped or not"
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")

logger = logging.getLogger(__name__)


def kind_of(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def check_kind(name: str, kinds: Iterable[str] = KINDS, supported: str = SUPPORTED) -> None:
    kind = kind_of(name)
    if kind == ".pdf":
        raise UserError(f"{name}: this is a PDF: export its text as a .txt file")
    if kind in SPREADSHEETS and kind not in kinds:
        raise UserError(f"{name}: this is a spreadsheet: save it as CSV (in Excel, choose CSV UTF-8)")
    if kind not in kinds:
        raise UserError(f"{name}: this kind of file cannot be read: use {supported}")


def text_files(path: Path, exclude: Iterable[str | Path] = ()) -> list[Path]:
    """The file itself, or a folder's files of the kinds that can be read."""
    if not path.exists():
        raise UserError(f"{path}: there is no such file or folder")
    if not path.is_dir():
        check_kind(str(path))
        return [path]
    files, others = [], []
    for file in visible_files(path, exclude):
        if kind_of(file.name) in KINDS and file.is_file():
            files.append(file)
        else:
            others.append(file)
    if not files:
        raise UserError(f"{path}: the folder holds no {SUPPORTED}")
    if others:
        logger.warning("%s: left out %s of other kinds, such as %s", path, counted(len(others), "file"), others[0].name)
    return files


def visible_files(folder: Path, exclude: Iterable[str | Path] = ()) -> Iterator[Path]:
    """All that is not hidden in a folder and its subfolders, in sorted order. A linked folder is entered once."""
    root = folder.resolve()
    excluded = [Path(path).expanduser().resolve() for path in exclude]
    excluded = [path for path in excluded if not root.is_relative_to(path)]
    entered = {root, *root.parents}  # a link that leads upwards is a loop

    def walk(parent: Path) -> Iterator[Path]:
        try:
            entries = sorted(parent.iterdir())
        except OSError as error:
            raise UserError(f"{parent}: {error.strerror}") from error
        for entry in entries:
            target = entry.resolve() if entry.exists() else entry
            if entry.name.startswith(".") or target in entered or any(map(target.is_relative_to, excluded)):
                continue
            if entry.is_dir():
                entered.add(target)
                yield from walk(entry)
            else:
                yield entry

    return walk(folder)
