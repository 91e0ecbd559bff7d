"""The error that the command line and the app show as one line, with no traceback."""

from collections.abc import Mapping, Sequence


class UserError(ValueError):
    """Something the user can put right. The message names the cause, and reads well wherever it is shown.

    `settings` are the names of the arguments that would put it right, such as "field". The message never names a
    command-line flag or a box in the app, because the library does not know who called it: the caller adds those.
    """

    def __init__(self, message: str, *, settings: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.settings = tuple(settings)

    def within(self, place: str) -> "UserError":
        """The same error, with the name of a file or the like in front."""
        return UserError(f"{place}: {self}", settings=self.settings)

    def pointing_to(self, controls: Mapping[str, str]) -> str:
        """The message, followed by what the caller offers for its settings, such as {"field": "--field"}."""
        offered = [controls[setting] for setting in self.settings if setting in controls]
        return f"{self} (use {' or '.join(offered)})" if offered else str(self)
