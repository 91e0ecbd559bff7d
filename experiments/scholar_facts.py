"""What did `scholar` learn, what does it owe to its memories, and where in them do its facts lie?

scholar_questions.tsv holds prompts in a visitor's own words. See its first lines for how they were made.
"""

import math
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from random import Random
from statistics import fmean

import torch

import pkm_explore as pkm
from experiments.harness import Figures, Harness
from pkm_explore.analysis.facts.attribution import SELDOM, Located
from pkm_explore.analysis.facts.learning_record import recalled
from pkm_explore.analysis.prediction import without_memory
from pkm_explore.sheets.sheet import Cell, Row, Sheet
from pkm_explore.sheets.unanswerable import NO_ANSWER
from scripts.scholar_table import TOWNS, all_rows

QUESTIONS = Path(__file__).with_name("scholar_questions.tsv")
LARGE_CITIES = 2000
COUNTS = (1, 2, 4, 8, 16, 32)  # of silenced slots


def sheet_of(model: pkm.Model) -> Sheet:
    return model.core.knowledge.sheets[0]


def groups(model: pkm.Model) -> dict[str, list[int]]:
    """Positions among the facts. The table lists its towns from the largest down, apart from one in its first rows."""
    cells = sheet_of(model).cells
    towns = [place for place, cell in enumerate(cells) if "country" in cell.row.values]
    towns.sort(key=lambda place: -cells[place].row.emphasis)
    elements = [place for place, cell in enumerate(cells) if "symbol" in cell.row.values]
    countries = sorted(set(range(len(cells))) - {*towns, *elements})
    return {"countries": countries, "elements": elements, "cities": towns[:LARGE_CITIES], "towns": towns[LARGE_CITIES:]}


def knowing(model: pkm.Model, harness: Harness, chance: Random) -> Figures:
    """Recall in each fact's first wording, and in one drawn from the forms."""
    cells, found = sheet_of(model).cells, {}
    chosen = {name: places[: harness.size(None, 20)] for name, places in groups(model).items()}
    places = [place for group in chosen.values() for place in group]
    firsts = [pkm.Fact(*cells[place].first_wording()) for place in places]
    reworded = [pkm.Fact(*cells[place].any_wording(chance)) for place in chance.sample(places, min(len(places), 5000))]
    for name, each in {"scholar": model, "twin": model.twin}.items():
        holds = recalled(each.core, firsts).float()
        by_group = zip(chosen, holds.split([len(group) for group in chosen.values()]), strict=True)
        found[name] = {group: part.mean().item() for group, part in by_group}
        found[name] |= {"all": holds.mean().item(), "reworded": recalled(each.core, reworded).float().mean().item()}
    with without_memory(model.core):
        silenced = recalled(model.core, chance.sample(firsts, min(len(firsts), 5000))).float().mean().item()
    sizes = {name: len(group) for name, group in chosen.items()}
    return found | {"sizes": sizes, "silenced": silenced, "spelling": by_spelling(model, harness)}


def by_spelling(model: pkm.Model, harness: Harness) -> float:
    """The control: its recall of real towns that its table left out, of which it can know only the spelling."""
    rows = all_rows(TOWNS + 2000)[-2000:][: harness.size(None, 20)]
    column = next(column for column in sheet_of(model).columns if column.names[0] == "country")
    cells = [Cell(Row((row["subject"],), {"country": row["country"]}), column) for row in rows]
    return recalled(model.core, [pkm.Fact(*cell.first_wording()) for cell in cells]).float().mean().item()


def said(model: pkm.Model, prompt: str) -> str:
    """Its answer, up to a full stop. An article, or a question mark that the prompt lacked, is no part of it."""
    text = model.generate(prompt, 14, temperature=0).lstrip("?: ").removeprefix("the ")
    return text.replace("St. ", "St ").replace("U.S. ", "US ").partition(".")[0] if "." in text else ""


def is_answer(text: str, cell: Cell) -> bool:
    return text == cell.value.removeprefix("the ").replace("St. ", "St ").replace("U.S. ", "US ")


def questions(model: pkm.Model, kind: str, harness: Harness) -> list[tuple[str, list[Cell], str]]:
    """(prompt, the cells of its subject, the column that it asks for)"""
    sheet, found = sheet_of(model), []
    rows = {row.names[0]: row for row in sheet.rows}
    for line in QUESTIONS.read_text(encoding="utf-8").splitlines():
        if line.startswith(f"{kind}\t"):
            _, subject, column, prompt = line.split("\t")
            found.append((prompt, sheet.cells_of(rows[subject]) if kind != "made-up" else [], column))
    return found[: harness.size(None, 3)]


def asking(model: pkm.Model, harness: Harness, chance: Random) -> Figures:
    """Prompts that no form was made from. Those that cannot be answered are the control for those that can."""
    found = {}
    for name, each in {"scholar": model, "twin": model.twin}.items():
        own = [
            (column, any(is_answer(said(each, prompt), cell) for cell in cells if cell.column.names[0] == column))
            for prompt, cells, column in questions(model, "answerable", harness)
        ]
        others = [(said(each, prompt), cells) for prompt, cells, _ in questions(model, "unanswerable", harness)]
        made_up = [said(each, prompt) == NO_ANSWER.strip() for prompt, *_ in questions(model, "made-up", harness)]
        found[name] = {
            "own_words": fmean(right for _, right in own),
            "own_words_about_towns": fmean([right for column, right in own if column == "country"] or [0]),
            "stored_answer": fmean(any(is_answer(text, cell) for cell in cells) for text, cells in others),
            "refused": fmean(text == NO_ANSWER.strip() for text, _ in others),
            "made_up_refused": fmean(made_up),
        }
    return found | {"prompts": {"answerable": len(own), "unanswerable": len(others), "made_up": len(made_up)}}


def following(model: pkm.Model, harness: Harness, chance: Random) -> Figures:
    """A fact that the model knows alone, asked straight after a fact of the same kind that has another answer."""
    cells, pairs = sheet_of(model).cells, []
    for places in groups(model).values():
        for second in (cells[place] for place in chance.sample(places, harness.size(200, 4))):
            rivals = (cells[place] for place in chance.sample(places, 100))
            first = next(cell for cell in rivals if cell.column is second.column and cell.value != second.value)
            fact, (prompt, answer, _) = pkm.Fact(*second.any_wording(chance)), first.any_wording(chance)
            pairs.append((fact, fact._replace(prompt=f"{prompt}{answer}. {fact.prompt}")))
    pairs = [pair for pair in pairs if len(model.trace(pair[1].prompt + pair[1].answer).ids) < model.context]
    alone, after = (recalled(model.core, facts) for facts in zip(*pairs, strict=True))
    return {"second_subject": after[alone].float().mean().item()}


def reading(model: pkm.Model, harness: Harness, chance: Random) -> Figures:
    """Bits a byte, which does not depend on a model's tokenizer."""
    documents = list(harness.valid_documents())[: harness.size(None, 1)]
    size = sum(len(document.encode()) for document in documents)
    nats = {
        name: sum(each.token_losses(document).sum().item() for document in documents)
        for name, each in {"scholar": model, "twin": model.twin, "tiny": pkm.load("tiny", "cpu")}.items()
    }
    return {"bits_a_byte": {name: total / math.log(2) / size for name, total in nats.items()}}


def seldom_reads(model: pkm.Model, prompt: str) -> dict[tuple[int, int], torch.Tensor]:
    """For each seldom-read slot of the prompt, as (layer, slot), the weight that each token gave it."""
    found = {}
    for layer in model.layers:
        trace, index = model.trace(prompt, layer), model.indexes[layer]
        for slot in trace.slots.unique().tolist():
            if index.reads[slot] <= SELDOM * index.tokens:
                found[layer, slot] = (trace.weights * (trace.slots == slot)).sum((1, 2))
    return found


def place_in(model: pkm.Model, fact: pkm.Fact) -> Callable[[int], str]:
    """Names a token's place in the prompt."""
    ends = torch.tensor([len(piece) for piece in model.tokenizer.split(fact.prompt).pieces]).cumsum(0)
    start = fact.prompt.rindex(fact.subject or "")
    first, last = int((ends <= start).sum()), int((ends < start + len(fact.subject or "")).sum())
    return lambda token: "last" if token == last else "earlier" if first <= token < last else "other"


def finding(model: pkm.Model, harness: Harness, chance: Random) -> Figures:
    """Of facts that the twin lacks. The control silences as many other seldom-read slots that the same prompt reads."""
    sample = chance.sample(model.facts, harness.size(3000, 60))
    knows, twin_knows = recalled(model.core, sample), recalled(model.twin.core, sample)
    known = [fact for fact, holds in zip(sample, knows, strict=True) if holds]
    own = [fact for fact, holds in zip(sample, knows & ~twin_knows, strict=True) if holds][: harness.size(200, 2)]
    gone, by_chance, kept, alike_kept, places = Counter[int](), Counter[int](), [], [], Counter[str]()
    for fact in own:
        located, reads = model.locate(fact.prompt, fact.answer, max(COUNTS)), seldom_reads(model, fact.prompt)
        drawn = [Located(layer, slot, 0) for layer, slot in chance.sample(list(reads), len(reads))]
        for count in COUNTS:
            gone[count] += not model.silence(located[:count]).knows([fact])[0]
            by_chance[count] += not model.silence(drawn[:count]).knows([fact])[0]
        others = [other for other in known if other.subject != fact.subject]
        alike = [other for other in others if other.answer == fact.answer][:10]
        still = model.silence(located[:16]).knows(chance.sample(others, 30) + alike)
        kept, alike_kept = kept + still[:30], alike_kept + still[30:]
        for layer, slot, _ in located[:4]:
            if (layer, slot) in reads:
                places[f"{layer} {place_in(model, fact)(int(reads[layer, slot].argmax()))}"] += 1
    return {
        "located": len(own),
        "counts": COUNTS,
        "gone": [gone[count] / len(own) for count in COUNTS],
        "gone_by_chance": [by_chance[count] / len(own) for count in COUNTS],
        "others_kept": fmean(kept),
        "alike_kept": fmean(alike_kept or [1]),
        "places": {place: count / places.total() for place, count in sorted(places.items())},
    }


PARTS = {part.__name__: part for part in (knowing, asking, following, reading, finding)}


def run(harness: Harness, model: str = "scholar") -> None:
    loaded = pkm.load(model, "cpu")

    def measure(harness: Harness, part: str, weights: str, seed: int) -> Figures:
        return PARTS[part](loaded, harness, Random(seed))

    harness.once(
        measure, [{"part": part, "weights": loaded.fingerprint, "text": harness.text_digest} for part in PARTS]
    )
