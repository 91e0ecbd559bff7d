"""Unfinished runs of format 1, which left no record to prove that their folder is ours."""

import json
from pathlib import Path
from typing import Any

from pkm_explore.analysis.slot_index.index import INDEX
from pkm_explore.analysis.snapshots import SNAPSHOTS
from pkm_explore.models.folder import CARD, TOKENIZER, WEIGHTS
from pkm_explore.models.manifest import CONFIG, with_format_1_defaults
from pkm_explore.models.output_folder import RECORD, UNFINISHED, write_record
from pkm_explore.models.pretrained import Base
from pkm_explore.training.card import FORMAT_1_ENDING, read_card

SETTINGS = "settings.json"
WORK_FILES = ("text.jsonl", "tokens.bin", SETTINGS)


def adopt(out: Path) -> None:
    """If `out` holds such a run, give it the record from which it can be resumed."""
    settings, work = _settings(out), out / UNFINISHED
    if settings is None or (work / RECORD).exists():
        return
    if "model" in settings:
        settings |= {"kind": "train", "model": with_format_1_defaults(settings["model"]), "fewest_uses": 0}
    else:
        settings = {**with_format_1_defaults(settings), "kind": "graft"}
        base = Base(**settings.pop("base"))
        if base.revision is not None:
            settings["base"] = base.identity
        elif base.folder():
            settings["base"] = base.with_digests().identity
    write_record(work, settings)


def remove_leftovers(out: Path) -> None:
    """The run's copy of the text, and whatever it had written of the model before it was stopped."""
    if _settings(out) is None:
        return
    if (out / SNAPSHOTS).exists():  # it wrote these first
        if (read_card(out) or b"").endswith(FORMAT_1_ENDING):
            (out / CARD).unlink()
        for name in (CONFIG, INDEX, TOKENIZER, WEIGHTS, SNAPSHOTS):
            (out / name).unlink(missing_ok=True)
    for name in WORK_FILES:
        (out / UNFINISHED / name).unlink(missing_ok=True)


def _settings(out: Path) -> dict[str, Any] | None:
    """None unless they are such a run's."""
    work = out / UNFINISHED
    try:
        settings = json.loads((work / SETTINGS).read_bytes())
    except (OSError, ValueError):
        return None
    is_ours = isinstance(settings, dict) and {"text", "tokens", "key_lr", "value_lr", "most_passes"} <= settings.keys()
    return settings if is_ours else None
