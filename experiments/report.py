"""Fills the project's pages with the stored figures: python -m experiments.report

A page asks for them in two ways, and neither shows when it is read:

    <!-- depth -->             on a line of its own, and <!-- end --> further down. The experiment's plot and tables
                               go between the two. `<!-- depth: plot -->` asks for the plot alone, and
                               `<!-- app_speed: a class -->` for the one table whose first heading is "a class".
    57.6<!-- depth.four -->    The number is replaced by the figure "four" of `results.quoted("depth")`. It keeps its
                               decimal places and its per cent sign. `tiny.twin` is the figure in that row of the
                               shipped model's card which has the word "twin".
"""

import os
import re
import sys
from pathlib import Path

from pkm_explore import results
from pkm_explore.errors import UserError
from pkm_explore.models.folder import SHIPPED
from pkm_explore.results.showing import REPORTS
from pkm_explore.results.stored import records

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs" / "images" / "results"
PAGES = ("README.md", "docs/*.md", "notebooks/source/*.py", "notebooks/kit/*.md", "notebooks/kit/source/*.py")

BLOCK = re.compile(r"^<!-- (?!end )(?P<name>\w+)(?:: (?P<only>[^\n]+))? -->$.*?^<!-- end -->", re.DOTALL | re.MULTILINE)
NUMBER = r"(?:(?<![\w%])−)?\d+(?:,\d{3})*(?:\.(?P<decimals>\d+))?(?P<percent>%?)"
QUOTATION = re.compile(rf"(?P<number>{NUMBER})?(?P<mark><!-- (?P<source>\w+)\.(?P<figure>\w+) -->)")


def pages() -> list[Path]:
    return sorted(page for pattern in PAGES for page in ROOT.glob(pattern))


def filled(page: Path) -> str:
    """The page's text as it should be."""
    text = BLOCK.sub(lambda found: block(found["name"], found["only"], page.parent), page.read_text(encoding="utf-8"))
    return QUOTATION.sub(quotation, text)


def block(name: str, only: str | None, folder: Path) -> str:
    parts = [f"<!-- {name}: {only} -->\n" if only else f"<!-- {name} -->\n"]
    if name in REPORTS and not (results.DATA / f"{name}.jsonl").exists():
        return "\n".join([*parts, "The package holds no runs of this yet.\n", "<!-- end -->"])
    if name in results.EXPERIMENTS and only in (None, "plot"):
        image = Path(os.path.relpath(IMAGES / f"{name}.svg", folder)).as_posix()
        parts.append(f"![The plot of the {name.replace('_', ' ')} experiment]({image})\n")
    if only != "plot" or name not in results.EXPERIMENTS:
        parts.append(one_table(name, only) if only else results.table(name))
    if machines := machines_in([record["machine"] for record in records(name) if "machine" in record]):
        parts.append(f"Measured on {machines}. The command is `python -m experiments {name}`.\n")
    return "\n".join([*parts, "<!-- end -->"])


def one_table(name: str, heading: str) -> str:
    for table in results.table(name).split("\n\n"):
        if table.startswith(f"| {heading} |"):
            return table.strip() + "\n"
    raise UserError(f"{name} has no table whose first heading is {heading!r}")


def machines_in(descriptions: list[str]) -> str:
    """Runs on one machine list only the libraries that they loaded, so the fullest description stands for the rest."""
    parts = {description: set(description.split(", ")) for description in descriptions}
    return ", and on ".join(name for name, own in parts.items() if not any(own < other for other in parts.values()))


def quotation(found: re.Match[str]) -> str:
    if not found["number"]:
        raise UserError(f"{found['mark']} must come straight after a number")
    source, name = found["source"], found["figure"]
    if source in SHIPPED:
        value = on_card(source, name)
    elif name in (figures := results.quoted(source)):
        value = figures[name]
    else:
        raise UserError(f"{source} quotes no figure {name!r}: choose from {', '.join(figures) or 'none so far'}")
    return f"{value:z,.{len(found['decimals'] or '')}{found['percent'] or 'f'}}".replace("-", "−") + found["mark"]


def on_card(model: str, word: str) -> float:
    card = (SHIPPED[model] / "README.md").read_text(encoding="utf-8")
    rows = re.findall(rf"^\|[^|]*\b{word}\b[^|]*\| (\d+(?:\.\d+)?)(%?)", card, re.MULTILINE | re.IGNORECASE)
    if len(rows) != 1:
        raise UserError(f"{word!r} must name one row of the card of {model}, but it names {len(rows)}")
    number, percent = rows[0]
    return float(number) / 100 if percent else float(number)


def main() -> None:
    for page in pages():
        try:
            text = filled(page)
        except UserError as error:
            sys.exit(f"Error in {page.relative_to(ROOT)}: {error}")
        if text != page.read_text(encoding="utf-8"):
            page.write_text(text, encoding="utf-8")
            advice = " Run `make lessons` to put it into the notebooks." if page.suffix == ".py" else ""
            print(f"Rewrote {page.relative_to(ROOT)}. Check that its words still fit.{advice}", file=sys.stderr)
    for name in results.EXPERIMENTS:
        results.plot(name).save(IMAGES / f"{name}.svg")


if __name__ == "__main__":
    main()
