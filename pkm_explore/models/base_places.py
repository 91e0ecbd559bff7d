"""Where the base models that are folders lie on this machine.

A path names its user and means nothing on another machine, so it is kept with the user's settings, not in a model.
"""

import logging
import os
from pathlib import Path

from pkm_explore.models.files import digest_of, write_atomically

logger = logging.getLogger(__name__)

_known: dict[str, Path] = {}  # so that this process finds a base even where no record can be written


def records_folder() -> Path:
    from typer import get_app_dir

    return Path(get_app_dir("pkm-explore"), "bases")


def recall(identity: str) -> list[Path]:
    """The places where this base was last seen."""
    places = [_known[identity]] if identity in _known else []
    try:
        return [Path(os.fsdecode(_record(identity).read_bytes())), *places]
    except OSError:
        return places


def remember(identity: str, place: Path) -> None:
    if recall(identity)[:1] == [place]:
        return
    _known[identity] = place
    try:
        records_folder().mkdir(parents=True, exist_ok=True)
        write_atomically(_record(identity), os.fsencode(place))
    except OSError as error:
        logger.warning(
            f"The place of the base model could not be noted in {records_folder()} ({error.strerror}). "
            "Keep its folder beside the model's, where it is always looked for"
        )


def _record(identity: str) -> Path:
    return records_folder() / digest_of(identity.encode())[:32]
