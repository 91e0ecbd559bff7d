"""The parts that tables are made of, in Markdown. `a ± b` is the mean and standard deviation over seeds."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from pkm_explore.results.stored import Named, Record, Result, grouped, spread

Column = tuple[str, str]
"""A figure's name, and its format."""

ERROR: dict[str, Column] = {"variance unexplained": ("error", ".1%")}
USE: dict[str, Column] = {"slots used": ("usage", ".1%"), "KL": ("kl", ".2f")}
WEIGHTS: dict[str, Column] = {"parameters": ("parameters", ",.0f")}
RATE: dict[str, Column] = {"rate": ("rate", "g")}
PERPLEXITY: dict[str, Column] = {"perplexity": ("perplexity", ".1f")}
SPEEDS: dict[str, Column] = {
    f"{name}, tokens a second": (f"{figure}_tokens_per_second", ",.0f")
    for name, figure in {"reading": "reading", "without the logits": "body", "with gradients": "training"}.items()
}


class Markdown(str):
    """Text that a notebook shows formatted."""

    def _repr_markdown_(self) -> str:
        return str(self)


def cell(group: list[Result], figure: str, form: str) -> str:
    if any(run[figure] is None for run in group):
        return "diverged"
    mean, deviation, _ = spread(group, figure)
    if not deviation:
        return f"{mean:{form}}"
    return f"{mean:{form}}".removesuffix("%") + f" ± {deviation:{form}}"


def rows(corner: str, named: Named, columns: dict[str, Column]) -> str:
    """A row for each variant, and a column for each figure."""
    body = [[name, *(cell(group, *column) for column in columns.values())] for name, group in named.items()]
    return written([corner, *columns], body)


def grid(corner: str, named: Named, setting: str, heading: str, column: Column) -> str:
    """A row for each variant, and a column for each value of a setting."""
    values = sorted({run[setting] for group in named.values() for run in group})
    body = [
        [name, *(cell(found[value,], *column) if (value,) in found else "" for value in values)]
        for name, found in ((name, grouped(group, setting)) for name, group in named.items())
    ]
    return written([corner, *map(heading.format, values)], body)


def written(head: list[str], body: list[list[str]], align: str = "---:") -> str:
    """All columns but the first are aligned to the right, unless `align` is "---"."""
    lines = [head, ["---"] + [align] * (len(head) - 1), *body] if body else []
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def at_each(setting: str, heading: str, found: list[Result], split: Callable[[list[Result]], Named]) -> Named:
    """The variants at each value of a setting, as rows of their own."""
    groups = grouped(found, setting).items()
    return {f"{heading.format(*value)}, {name}": part for value, group in groups for name, part in split(group).items()}


def as_text(words: str) -> str:
    """Any text, on one line and safe from Markdown."""
    return re.sub(r"[\\`*_|$<\[]", r"\\\g<0>", " ".join(words.split()))


def plain_tables(records: list[Record]) -> Iterator[str]:
    """For an experiment that has no report: a row for each variant, and a column for each figure that is a number."""
    tables: dict[tuple[str, ...], Named] = defaultdict(lambda: defaultdict(list))
    for record in records:
        if record["stage"] != "tuning":
            settings = [f"{name} {value}" for name, value in record["settings"].items() if name not in ("seed", "text")]
            numbers = [name for name, value in record["figures"].items() if isinstance(value, int | float | None)]
            tables[tuple(numbers)][as_text(", ".join(settings))].append(record["figures"])
    for figures, named in tables.items():
        yield rows("", named, {name.replace("_", " "): (name, ",.5g") for name in figures})
