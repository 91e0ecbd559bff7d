"""The error that the command line and the app show as one line, with no traceback."""


class UserError(ValueError):
    """Something the user can put right. The message names the cause."""
