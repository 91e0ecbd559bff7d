"""One visitor's edits of one model. Each remembers the request that made it, so that it can be made again."""

import json
from base64 import b64decode, b64encode
from collections import deque
from typing import Any, NamedTuple

from pkm_explore.api import Model
from pkm_explore.errors import UserError
from pkm_explore.models.fingerprints import sampled_fingerprint

from .fields import Fields

UNDO_STEPS = 20


class EditStep(NamedTuple):
    fields: Fields
    """Of the request that made it."""
    lines: tuple[str, ...]
    """What it did, in words. A loaded file has a line for each edit in it."""


class Version(NamedTuple):
    model: Model
    steps: tuple[EditStep, ...] = ()
    """They lead to this model from the original."""
    review: Any = None
    """What came of the last step, for the page that made it to show."""


class History:
    """When it is full the oldest version goes, so Undo always takes back one step."""

    def __init__(self, original: Model) -> None:
        self.original = original
        self.key = f"edits:{original.name}:{sampled_fingerprint(original.core)}"
        self.versions = deque([Version(original)], maxlen=UNDO_STEPS + 1)

    @property
    def latest(self) -> Version:
        return self.versions[-1]

    @property
    def model(self) -> Model:
        return self.latest.model

    @property
    def edits(self) -> tuple[str, ...]:
        """The visitor's own, in words. A model may have been saved with some already."""
        return tuple(line for step in self.latest.steps for line in step.lines)

    @property
    def can_undo(self) -> bool:
        return len(self.versions) > 1 or bool(self.latest.steps)

    def nearest_to(self, steps: tuple[EditStep, ...]) -> Version:
        """Of the versions at hand, the one from which the fewest of `steps` remain to be made."""
        on_the_way = (version for version in self.versions if version.steps == steps[: len(version.steps)])
        return max(on_the_way, key=lambda version: len(version.steps), default=Version(self.original))

    def loaded(self, content: bytes, number: int = 0) -> Version:
        """The original with the edits of a file, as one step."""
        model, given = self.original.load_edits(content), self.original.edits
        lines = model.edits[len(given) :] if model.edits[: len(given)] == given else model.edits
        file = {"name": "edits", "content": b64encode(content).decode()}
        return Version(
            model, (EditStep(Fields(action="load_edits", number=number, file=file), lines),) if lines else ()
        )

    def as_kept(self) -> bytes:
        """What the browser stores."""
        edits = b64encode(self.model.edits_as_bytes()).decode()
        return json.dumps({"steps": self.latest.steps, "edits": edits}).encode()

    def restore(self, content: bytes) -> None:
        """From `as_kept`, or from a plain file of edits, which is what earlier versions had the browser store."""
        if not content.startswith(b'{"steps"'):
            self.versions[0] = self.loaded(content)
            return
        try:
            kept = json.loads(content)
            steps = tuple(EditStep(Fields(fields), tuple(map(str, lines))) for fields, lines in kept["steps"])
            edits = b64decode(kept["edits"])
        except (ValueError, KeyError, TypeError):
            raise UserError("They are damaged") from None
        self.versions[0] = Version(self.original.load_edits(edits) if steps else self.original, steps)
