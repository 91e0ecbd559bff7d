"""Does a memory learn new facts with less forgetting than LoRA and full fine-tuning?

`scholar` learns the countries of made-up towns, batch by batch. The three methods share one training loop, and differ
only in which weights it may change. The library's own `learn` runs beside them.
"""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from random import Random
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

import pkm_explore as pkm
from experiments.beds.facts import WRONG_QUESTIONS, kept, prose_loss, recall, worded
from experiments.harness import Figures, Harness
from pkm_explore.analysis.facts.answers import answer_logits, as_question, holding
from pkm_explore.analysis.interventions import with_changes
from pkm_explore.editing.replay import anything, background_for
from pkm_explore.editing.rows import SEVERAL_FACTS, squared_weights, trained_rows
from pkm_explore.editing.wordings import Wordings
from pkm_explore.errors import UserError
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.transformer import Transformer
from pkm_explore.sheets.sheet import Cell, Row
from pkm_explore.sheets.unanswerable import Unanswerable

UNIT_RATES = {"memory": 0.6, "lora": 3e-3, "full": 4e-4}  # of Adam
RATES = (1 / 9, 1 / 3, 1, 3)  # times the unit
STEPS_A_FACT, REPLAYED, LORA_RANK = 4, 24, 8
REWORDINGS = ["Which country has {subject} got to be in?", "Please tell us the country in which {subject} lies."]

Trainable = tuple[list[Tensor], Callable[[], LanguageModel]]
"""The weights to train, and a way to get the model as they now make it."""


@cache
def scholar() -> pkm.Model:
    return pkm.load("scholar", "cpu")


def made_up_towns(count: int, chance: Random) -> list[Cell]:
    (sheet,) = scholar().core.knowledge.sheets
    column, real = max(sheet.cells_by_column.items(), key=lambda pair: len(pair[1]))
    names, countries = Unanswerable(sheet, ["stone", "oak", "mill", "green"]), sorted({cell.value for cell in real})
    towns = list(dict.fromkeys(names.made_up_name(chance) for _ in range(2 * count)))[:count]
    return [Cell(Row((town,), {column.names[0]: chance.choice(countries)}), column) for town in towns]


def given(cells: list[Cell]) -> list[pkm.Fact]:
    return [pkm.Fact(*cell.first_wording()) for cell in cells]


class LowRank(nn.Module):
    """Adds the product of two thin matrices to a weight."""

    def __init__(self, rows: int, columns: int) -> None:
        super().__init__()
        self.up = nn.Parameter(torch.zeros(rows, LORA_RANK))
        self.down = nn.Parameter(torch.randn(LORA_RANK, columns) * columns**-0.5)

    def forward(self, weight: Tensor) -> Tensor:
        return weight + self.up @ self.down


def own_copy(lora: bool) -> LanguageModel:
    model = scholar().core
    network = copy.deepcopy(model.network).requires_grad_(not lora)
    assert isinstance(network, Transformer)
    for layer in [part for part in network.blocks.modules() if isinstance(part, nn.Linear)] if lora else []:
        register_parametrization(layer, "weight", LowRank(*layer.weight.shape))
    return replace(LanguageModel.of_transformer(network, model.tokenizer), stored_knowledge=model.stored_knowledge)


def some_rows(model: LanguageModel, cells: list[Cell], chance: Random) -> Trainable:
    """The rows that the library would choose."""
    new = [Wordings(given([cell]), cell=cell) for cell in cells]
    texts = [as_question(model, *each.any(chance)[:2]) for each in new for _ in range(24)]
    own, other = (
        squared_weights(model, list(model.memories), each) for each in (texts, background_for(model, new, chance))
    )
    freedom = trained_rows(own, other, scholar().indexes, tokens=4 * len(cells), budget=SEVERAL_FACTS)
    slots = {layer: free.nonzero()[:, 0] for layer, free in freedom.items()}
    moves = {layer: torch.zeros_like(model.values(layer, own), requires_grad=True) for layer, own in slots.items()}

    def changed() -> LanguageModel:
        edited = model
        for layer, own in slots.items():
            rates = (freedom[layer][own] / freedom[layer].max()).sqrt()
            edited = with_changes(edited, layer, own, rates[:, None] * moves[layer], "")
        return edited

    return list(moves.values()), changed


def train(trainable: Trainable, cells: list[Cell], earlier: list[Cell] | None, rate: float, chance: Random) -> None:
    """Until a step in fresh wordings misses one fact at most, and the given prompts hold. `earlier` asks for replay."""
    (weights, current), untouched, failing = trainable, scholar().core, list[pkm.Fact]()
    optimizer = torch.optim.Adam(weights, rate, betas=(0.8, 0.99), fused=True)
    for _ in range(STEPS_A_FACT * len(cells)):
        model, again = current(), chance.sample(earlier, min(len(earlier), len(cells))) if earlier else []
        facts = [pkm.Fact(*cell.any_wording(chance)) for cell in cells + again] + failing
        rows = answer_logits(model, [as_question(model, fact.prompt, f"{fact.answer}.") for fact in facts])
        loss = F.cross_entropy(rows.logits, rows.targets, reduction="sum")
        if earlier is not None:
            texts = [anything(untouched, chance) for _ in range(REPLAYED)]
            now, before = (answer_logits(each, texts).logits.log_softmax(1) for each in (model, untouched))
            loss = loss + F.kl_div(now, before.detach(), log_target=True, reduction="sum")
        optimizer.zero_grad()
        loss.backward(inputs=weights)
        optimizer.step()
        missed = rows.questions[rows.logits.argmax(1) != rows.targets].unique()
        if (missed < len(cells)).sum() <= 1:
            asked = given(cells + (earlier or []))
            failing = [fact for fact, holds in zip(asked, holding(current(), asked), strict=True) if not holds]
            if not failing:
                break
    for weight in weights:
        weight.grad = None


def by_one_loop(
    batches: list[list[Cell]], method: str, replay: bool, rate: float, seed: int
) -> Iterator[LanguageModel]:
    model, chance = scholar().core if method == "memory" else own_copy(method == "lora"), Random(seed)
    for number, cells in enumerate(batches):
        weights = [weight for weight in model.network.parameters() if weight.requires_grad]
        trainable = some_rows(model, cells, chance) if method == "memory" else (weights, lambda: model)  # noqa: B023
        earlier = [cell for batch in batches[:number] for cell in batch] if replay else None
        train(trainable, cells, earlier, rate * UNIT_RATES[method], chance)
        with torch.no_grad():
            model = trainable[1]()
        yield model


def by_the_library(batches: list[list[Cell]]) -> Iterator[LanguageModel]:
    """It is given the facts' first wording, and borrows the others from the model's sheet."""
    model = scholar()
    for cells in batches:
        with suppress(UserError):  # a batch that is refused counts as not learned
            model = model.learn(given(cells), progress=lambda share: None)
        yield model.core


def measure(harness: Harness, method: str, replay: bool, seed: int, batches: int, rate: float = 1) -> Figures:
    size, chance, untouched = harness.size(15, 1), Random(seed), scholar().core
    cells = made_up_towns(size * batches, chance)
    parts = [cells[start : start + size] for start in range(0, len(cells), size)]
    stages = by_the_library(parts) if method == "defaults" else by_one_loop(parts, method, replay, rate, seed)
    seconds, at_once = 0.0, []
    for part in parts:
        began = time.process_time()
        model = next(stages)
        seconds += time.process_time() - began
        at_once.append(recall(model, given(part)))
    old, documents = (
        chance.sample(scholar().facts, harness.size(1000, 50)),
        list(harness.valid_documents())[: harness.size(20, 1)],
    )
    figures = {
        "at_once": fmean(at_once),
        "recall": recall(model, given(cells)),
        "reworded": recall(model, worded(cells, REWORDINGS)),
        "wrong_question": recall(model, worded(cells, WRONG_QUESTIONS)),
        "old_kept": kept(untouched, model, old),
        "loss_rise": prose_loss(model, documents, 192) - prose_loss(untouched, documents, 192),
    }
    return figures | {"seconds": seconds, "cost": 2 - figures["recall"] - figures["old_kept"]}


def run(harness: Harness) -> None:
    common = {"batches": harness.size(4, 2), "text": harness.text_digest}
    variants = [common | {"method": method, "replay": replay} for method in UNIT_RATES for replay in (False, True)]
    tuned = harness.tune(measure, variants, RATES, by="cost", batches=1)
    harness.repeat(measure, [*tuned, common | {"method": "defaults", "replay": True}])
