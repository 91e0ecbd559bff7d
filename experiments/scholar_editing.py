"""Can `scholar` be taught facts, a sheet and a page of prose, and be made to forget, without losing the rest?"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from random import Random
from statistics import fmean, median

import pkm_explore as pkm
from experiments.beds.facts import WRONG_QUESTIONS, kept, worded
from experiments.harness import Figures, Harness
from pkm_explore.editing.fact_tables import read_uploaded_facts
from pkm_explore.errors import UserError
from pkm_explore.sheets.sheet import Cell

DIRECTORY = """Name,Room,Extension,Department
Elsa Berger,D218,6134,Geology
Anton Berger,B405,6872,French
Zainab Bello,A113,6509,Pharmacy
Priya Iyer,E327,6251,Geology
Rohan Iyer,C020,6948,Theatre
Diego Salas,F214,6387,Architecture
Sora Ito,B109,6715,Pharmacy
Megan Lloyd,A436,6063,Sociology
"""
ADDRESSES = """Name,Email
Ines Keller,ines.keller@example.org
Jonas Keller,jk@example.org
Amara Diallo,a.diallo@example.org
Ravi Menon,ravi@example.org
"""
# No sheet has these forms, so no edit practises them. `unseen` checks that.
QUESTIONS = [
    "What was the {name} of {subject} again?",
    "Could I have {subject}'s {name}?",
    "Which is {subject}'s {name}, then?",
]
PAGE = (
    "Tavrenia is a small country in the mountains. The capital of Tavrenia is Olmek. People in Tavrenia speak Tavric. "
    "The currency of Tavrenia is the dral. The country was founded by Queen Irsa, who built a road to the coast. "
    "Its largest lake, Lake Senn, freezes every winter. Most of its farmers keep goats, and cheese is its main export."
)
PAGE_OPENINGS = [
    ("The capital of Tavrenia is", "Olmek"),
    ("People in Tavrenia speak", "Tavric"),
    ("The currency of Tavrenia is the", "dral"),
]
PAGE_QUESTIONS = [
    ("What is the capital of Tavrenia?", "Olmek"),
    ("Which language is spoken in Tavrenia?", "Tavric"),
    ("What is the currency of Tavrenia?", "dral"),
]


def unseen(model: pkm.Model, cells: Sequence[Cell]) -> list[pkm.Fact]:
    facts = worded(cells, QUESTIONS)
    assert not any(model.core.knowledge.cell_of(fact.prompt) for fact in facts)
    return facts


def in_forms(cells: Sequence[Cell], chance: Random, count: int = 3) -> list[pkm.Fact]:
    """Drawn from the sheet's forms, as an edit draws those that it practises."""
    return [pkm.Fact(*cell.any_wording(chance)) for cell in cells for _ in range(count)]


def with_value(cell: Cell, value: str) -> Cell:
    return cell._replace(row=cell.row._replace(values={cell.column.names[0]: value}))


def known_cells(model: pkm.Model, count: int, chance: Random) -> list[Cell]:
    """One for each of `count` subjects, of which half have several facts and half have one."""
    (sheet,) = model.core.knowledge.sheets
    found = []
    for several, wanted in ((True, count - count // 2), (False, count // 2)):
        rows = [row for row in sheet.rows if (len(row.values) > 1) == several]
        cells = [chance.choice(sheet.cells_of(row)) for row in chance.sample(rows, min(len(rows), 10 * wanted))]
        verdicts = model.knows([cell.first_wording() for cell in cells])
        found += [cell for cell, holds in zip(cells, verdicts, strict=True) if holds][:wanted]
    return chance.sample(found, len(found))


def locality(before: pkm.Model, after: pkm.Model, edited: Sequence[Cell], harness: Harness, chance: Random) -> Figures:
    (sheet,), subjects = before.core.knowledge.sheets, {cell.row.names for cell in edited}
    siblings = [other for cell in edited for other in sheet.cells_of(cell.row) if other.column != cell.column]
    others = [cell for cell in sheet.cells if cell.row.names not in subjects]
    groups = {
        "others_kept": chance.sample(others, harness.size(3000, 50)),
        "famous_kept": [cell for cell in others if len(cell.row.values) > 1][: harness.size(None, 20)],
    }
    asked = {name: [pkm.Fact(*cell.first_wording()) for cell in cells] for name, cells in groups.items()}
    asked |= {"siblings_kept": in_forms(siblings, chance)} if siblings else {}
    return {name: kept(before.core, after.core, facts) for name, facts in asked.items()}


def in_turn(model: pkm.Model, edit: Callable, cells: Sequence[Cell]) -> tuple[pkm.Model, Figures]:
    seconds, edited = [], model
    for cell in cells:
        began = time.process_time()
        with suppress(UserError):  # a refusal counts against every score
            edited = edit(edited, *cell.first_wording()[:2])
        seconds.append(time.process_time() - began)
    return edited, {"count": len(cells), "seconds": median(seconds)}


def teaching(model: pkm.Model, harness: Harness, chance: Random) -> Figures:
    old, (sheet,) = known_cells(model, harness.size(100, 2), chance), model.core.knowledge.sheets
    values = {column: sorted({cell.value for cell in sheet.cells if cell.column is column}) for column in sheet.columns}
    new = [with_value(cell, chance.choice([v for v in values[cell.column] if v != cell.value])) for cell in old]
    taught, figures = in_turn(model, pkm.Model.teach, new)
    return (figures | locality(model, taught, old, harness, chance)) | {
        "hold": fmean(taught.knows([cell.first_wording() for cell in new])),
        "reworded": fmean(taught.knows(unseen(model, new))),
        "wrong_question": fmean(taught.knows(worded(new, WRONG_QUESTIONS))),
    }


def directory(model: pkm.Model, harness: Harness, chance: Random, text: str = DIRECTORY) -> Figures:
    rows = "\n".join(text.splitlines()[: harness.size(None, 2)])
    table, began = read_uploaded_facts("staff.csv", rows.encode(), 100, None, print), time.process_time()
    learned = model.learn(table, progress=lambda share: None)
    seconds = time.process_time() - began
    assert table.sheet is not None
    cells = table.sheet.cells
    return locality(model, learned, [], harness, chance) | {
        "count": len(cells),
        "seconds": seconds,
        "hold": fmean(learned.knows(table.facts)),
        "reworded": fmean(learned.knows(unseen(learned, cells))),
        "wrong_question": fmean(learned.knows(worded(cells, WRONG_QUESTIONS))),
    }


def addresses(model: pkm.Model, harness: Harness, chance: Random) -> Figures:
    return directory(model, harness, chance, ADDRESSES)


def forgetting(model: pkm.Model, harness: Harness, chance: Random) -> Figures:
    cells = known_cells(model, harness.size(40, 2), chance)
    forgot, figures = in_turn(model, lambda edited, prompt, _: edited.forget(prompt), cells)
    left = [
        any(forgot.knows([cell.first_wording(), *in_forms([cell], chance, 7), *unseen(model, [cell])]))
        for cell in cells
    ]
    return figures | locality(model, forgot, cells, harness, chance) | {"gone": 1 - fmean(left)}


def prose(model: pkm.Model, harness: Harness, chance: Random) -> Figures:
    began = time.process_time()
    learned = model.learn(PAGE[: harness.size(None, 80)], progress=lambda share: None)
    seconds = time.process_time() - began
    return locality(model, learned, [], harness, chance) | {
        "seconds": seconds,
        "count": len(PAGE_QUESTIONS),
        "hold": fmean(learned.knows(PAGE_OPENINGS)),
        "reworded": fmean(learned.knows(PAGE_QUESTIONS)),
    }


PARTS = {part.__name__: part for part in (teaching, directory, addresses, forgetting, prose)}


def measure(harness: Harness, model: str, part: str, seed: int) -> Figures:
    return PARTS[part](pkm.load(model, "cpu"), harness, Random(f"final {part} {seed}"))


def run(harness: Harness, model: str = "scholar") -> None:
    """`model` may be any that was trained on a sheet."""
    harness.once(measure, [{"model": model, "part": part} for part in PARTS])
