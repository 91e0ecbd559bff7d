"""Runs one experiment or benchmark. Each run is stored as it ends, and the same command goes on where it stopped."""

import argparse
import ast
import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from experiments.harness import Harness
from pkm_explore import results
from pkm_explore.errors import UserError
from pkm_explore.results.stored import records_in


def questions() -> dict[str, str]:
    """Each module here that has a function `run`, with its docstring's first line. Importing them all would be slow."""
    modules = {file.stem: ast.parse(file.read_bytes()) for file in sorted(Path(__file__).parent.glob("*.py"))}
    return {
        name: (ast.get_docstring(module) or "").partition("\n")[0]
        for name, module in modules.items()
        if any(isinstance(part, ast.FunctionDef) and part.name == "run" for part in module.body)
    }


def own_options(run: Callable[..., None]) -> list[inspect.Parameter]:
    """The parameters that follow the harness. Each becomes an option, so its type must be str, int, float or Path."""
    return list(inspect.signature(run).parameters.values())[1:]


def chosen_name(arguments: list[str]) -> str:
    known = questions()
    listing = "\n".join(f"  {name:20}{question}" for name, question in known.items())
    parser = argparse.ArgumentParser(
        "python -m experiments",
        description=f"{__doc__}\n\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", choices=known, metavar="NAME", help="add --help after it for its options")
    return parser.parse_args(arguments[:1]).name


def parser_for(name: str, description: str | None, own: list[inspect.Parameter]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"python -m experiments {name}", description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for option in own:
        required = option.default is option.empty
        flag, hint = "--" + option.name.replace("_", "-"), None if required else "default: %(default)s"
        parser.add_argument(flag, type=option.annotation, default=option.default, required=required, help=hint)
    parser.add_argument("--text", type=Path, nargs="+", default=[], help="files to train and tune on")
    parser.add_argument("--valid", type=Path, nargs="+", default=[], help="files to measure on")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--out", type=Path, help="a folder for the figures (default: one for each text, inside --work)")
    where.add_argument("--store", dest="out", action="store_const", const=results.DATA, help="add to the package's")
    parser.add_argument("--again", action="store_true", help="first move the runs that are there into --work")
    parser.add_argument("--work", type=Path, default=Path("runs/experiments"), help="for checkpoints and caches")
    parser.add_argument("--quick", action="store_true", help="a few seconds at toy sizes, to see that the code runs")
    parser.add_argument("--threads", type=int, default=1, help="default: 1, so start the command once for each core")
    parser.add_argument("--compile", action="store_true", help="train language models faster; needs a C++ compiler")
    parser.add_argument("--no-timings", action="store_true", help="leave out the timings, which need an idle machine")
    return parser


def main(arguments: list[str]) -> Path:
    """Returns the file that holds the runs."""
    name = chosen_name(arguments)
    experiment = importlib.import_module(f"experiments.{name}")
    own = own_options(experiment.run)
    parser = parser_for(name, experiment.__doc__, own)
    options = parser.parse_args(arguments[1:])
    if options.quick and options.out and options.out.resolve() == results.DATA.resolve():
        parser.error("quick runs are not stored in the package")
    if options.threads < 1:
        parser.error("--threads must be at least 1")
    values = {option.name: getattr(options, option.name) for option in own}
    harness = Harness(
        name,
        options.work,
        options.out,
        text=tuple(options.text),
        valid=tuple(options.valid),
        other_data=tuple(value for value in values.values() if isinstance(value, Path)),
        quick=options.quick,
        compiled=options.compile,
        timings=not options.no_timings,
    )
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(options.threads)
        if options.again:
            harness.set_aside(**{name: value for name, value in values.items() if value})  # 0 stands for all
        experiment.run(harness, **values)
        if records_in(harness.file):
            print(results.table(name, harness.file.parent))
            print(f"Every run is in {harness.file}", file=sys.stderr)
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(f"Stopped. The same command{', without --again,' if options.again else ''} goes on from here.")
    finally:
        torch.set_num_threads(threads)
    return harness.file


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    main(sys.argv[1:])
