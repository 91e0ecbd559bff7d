"""The `pkm-explore` command. Each subcommand imports what it needs when it runs, so that --help answers at once."""

import atexit
import gc
import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from pkm_explore.cli import building, classroom, inspecting, learning, serving
from pkm_explore.errors import UserError

commands = typer.Typer(
    help="Learn, teach and look inside product-key memory. With no command, opens the app.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
commands.command()(serving.app)
commands.command()(classroom.course)
commands.command()(classroom.grade)
commands.command()(inspecting.trace)
commands.command()(inspecting.export)
commands.command("eval")(inspecting.evaluate)
commands.command()(building.train)
commands.command()(building.graft)
commands.command()(learning.learn)
commands.command()(building.index)
commands.command()(serving.download)
commands.command()(serving.relink)


def main() -> None:
    atexit.register(gc.freeze)  # or Python would spend a second at the end searching PyTorch's objects for garbage
    arguments = sys.argv[1:]
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-h", "--help")):
        arguments = ["app", *arguments]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")  # tokens may hold any character, and their own line ends
    try:
        with _messages_shown():
            commands(arguments, prog_name="pkm-explore")
    except UserError as error:
        flags = {setting: "--" + setting.replace("_", "-") for setting in error.settings}
        sys.exit(f"Error: {error.pointing_to(flags)}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {error}")


@contextmanager
def _messages_shown() -> Iterator[None]:
    """Only while the command runs: its standard error may be closed afterwards."""
    messages = logging.getLogger("pkm_explore")
    handlers, propagate, level = messages.handlers, messages.propagate, messages.level
    messages.handlers, messages.propagate = [logging.StreamHandler()], False
    messages.setLevel(logging.INFO)
    try:
        yield
    finally:
        messages.handlers, messages.propagate = handlers, propagate
        messages.setLevel(level)
