"""What the server holds for one visitor: long texts and edits. Their lasting copy is in the visitor's browser."""

from dataclasses import dataclass, field

from pkm_explore.api import Model
from pkm_explore.errors import UserError

from .history import History

STORED_KEPT = 8


class StillInBrowserError(Exception):
    """The page cannot be drawn until the browser has sent what it keeps under `key`."""

    def __init__(self, key: str) -> None:
        self.key = key


@dataclass
class Visitor:
    stored: dict[str, bytes | None] = field(default_factory=dict)
    """What the browser has lately sent from its store, by key. None if it has nothing under that key."""
    histories: dict[str, History] = field(default_factory=dict)
    """By the model's name."""
    replies: dict[int, dict[str, object]] = field(default_factory=dict)
    """To the requests that the browser has not yet ticked off, by their number."""

    def receive(self, key: str, content: bytes | None) -> None:
        self.forget(key)
        self.stored = dict([*self.stored.items(), (key, content)][-STORED_KEPT:])

    def forget(self, key: str) -> None:
        self.stored.pop(key, None)
        self.histories = {name: history for name, history in self.histories.items() if history.key != key}

    def fetch(self, key: str) -> bytes | None:
        if key not in self.stored:
            raise StillInBrowserError(key)
        return self.stored[key]

    def history(self, name: str, original: Model) -> History:
        """It starts from the edits that the browser has kept."""
        if name not in self.histories:
            history = History(original)
            content = self.fetch(history.key)
            self.histories[name] = history  # first, so that damaged edits are reported once and block nothing
            if content is not None:
                try:
                    history.restore(content)
                except UserError as error:
                    raise error.within("The edits that this browser kept") from error
        return self.histories[name]
