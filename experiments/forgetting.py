"""Does a memory learn new facts with less forgetting than LoRA and full fine-tuning?"""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from random import Random

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence

from experiments.beds.facts import pararel_facts, prose_loss, recall
from experiments.harness import Figures, Harness
from pkm_explore.analysis.facts.answers import answer_logits, as_question, holding
from pkm_explore.editing import prose, teaching
from pkm_explore.editing.fact_tables import as_fact_table
from pkm_explore.editing.filling import empty_fact_model, fill
from pkm_explore.editing.practice import FactRecipe
from pkm_explore.editing.rewriting import EDITING, Target
from pkm_explore.editing.stretching import stretched
from pkm_explore.editing.wordings import varied
from pkm_explore.editing.writer import PASSAGE_TOKENS, common_tokens
from pkm_explore.errors import UserError
from pkm_explore.models.facts import Fact, Knowledge
from pkm_explore.models.fast_copy import fast_copy
from pkm_explore.models.folder import SHIPPED, base_of
from pkm_explore.models.graft import Graft
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.products import has_bfloat16

CPU = torch.device("cpu")
# The memory's rate is its trust radius, and the others' are Adam's.
UNIT_RATES = {"memory": 1.5, "lora": 2e-3, "full": 1e-4, "lora_replay": 2e-3, "full_replay": 1e-4}
RATES = (1 / 9, 1 / 3, 1, 3)  # times the unit
FACTS_A_STEP, PASSAGES_A_STEP, LORA_RANK = 15, 2, 16
MOST_PASSES, MOST_MISSED = 30, 1  # a batch is practised until a pass in fresh wordings misses no more facts than this
PROSE_WEIGHT = 5  # of the drift a token, against the loss on a token of an answer

Batches = list[list[Fact]]


def pretrained() -> LanguageModel:
    """distilgpt2 with an empty memory, which changes none of its outputs."""
    base = base_of(SHIPPED["distilgpt2"])
    assert base is not None
    return empty_fact_model(base, None, FactRecipe(), CPU)


@cache
def untouched() -> LanguageModel:
    return fast_copy(pretrained()).model


@cache
def loss_before(harness: Harness) -> float:
    return loss_on_prose(harness, untouched())


def loss_on_prose(harness: Harness, model: LanguageModel) -> float:
    return prose_loss(model, list(harness.valid_documents())[: harness.size(None, 2)], most_tokens=192)


def by_memory(batches: Batches, rate: float | None, guarded: bool, seed: int, sample: float) -> Iterator[LanguageModel]:
    """The first batch is as for `pkm-explore learn`, and the rest as for `model.learn`. With no rate, by default."""
    first, later = FactRecipe(sample=sample, seed=seed), EDITING
    if rate is not None:
        calm_passages = first.calm_passages if guarded else 0
        first, later = (replace(each, trust_radius=rate, calm_passages=calm_passages) for each in (first, later))
    model, _ = fill(pretrained(), Knowledge(tuple(batches[0])), first, None, lambda *_: None)
    yield fast_copy(model).model
    for facts in batches[1:]:
        with suppress(UserError):  # a batch that is refused counts as not learned
            model = teaching.learn(Target(model, list(model.memories), {}, recipe=later), as_fact_table(facts))
        yield fast_copy(model).model


def by_weights(batches: Batches, rate: float, guarded: bool, seed: int, method: str) -> Iterator[LanguageModel]:
    """Adam on the same kinds of wordings, and if `guarded` on the same kind of passages, as the memory gets.

    With replay it gets the memory's other help too: earlier facts are rehearsed, and prompts that fail are retried.
    """
    model, chance, replays = trainable(method.startswith("lora")), Random(seed), method.endswith("replay")
    earlier, failing = list[Fact](), list[Fact]()
    optimizer = torch.optim.Adam([each for each in model.network.parameters() if each.requires_grad], rate, fused=True)
    for facts in batches:
        for _ in range(MOST_PASSES):
            order, missed = chance.sample(facts, len(facts)), 0
            for start in range(0, len(order), FACTS_A_STEP):
                worded = [varied(untouched(), fact, chance, reword=1) for fact in order[start : start + FACTS_A_STEP]]
                loss, misses = answer_loss(model, worded)
                if rehearsed := chance.sample(earlier, min(len(earlier), FACTS_A_STEP)) + failing[:FACTS_A_STEP]:
                    loss = loss + answer_loss(model, rehearsed)[0]
                missed += misses
                if guarded:
                    subjects = [chance.choice(facts).subject or "" for _ in range(PASSAGES_A_STEP)]
                    passages = [prose.passage_about(subject, chance) for subject in subjects]
                    loss = loss + PROSE_WEIGHT * drift(model, passages, chance)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            if missed <= MOST_MISSED:
                checked = facts + earlier if replays else []
                verdicts = holding(as_it_is(model), checked)
                if not (failing := [fact for fact, holds in zip(checked, verdicts, strict=True) if not holds]):
                    break
        earlier += facts if replays else []
        yield model


def answer_loss(model: LanguageModel, facts: list[Fact]) -> tuple[torch.Tensor, int]:
    """The mean loss on the answers' tokens and a full stop, and how many of the facts do not hold."""
    rows = answer_logits(model, [as_question(model, fact.prompt, f"{fact.answer}.") for fact in facts])
    missed = rows.questions[rows.logits.argmax(1) != rows.targets].unique()
    return F.cross_entropy(rows.logits, rows.targets), len(missed)


def trainable(lora: bool) -> LanguageModel:
    """In mixed precision, like the memory's fast copy. The empty memory is taken out, as it would only cost time."""
    from peft import LoraConfig, inject_adapter_in_model

    model = pretrained()
    graft, layer = model.network, model.layer(None)
    assert isinstance(graft, Graft)
    graft.blocks[layer].mlp = graft.original_block
    graft.pretrained.set_attn_implementation("eager")
    if lora:
        matrices = ["c_attn", "c_proj", "c_fc"]
        settings = LoraConfig(r=LORA_RANK, lora_alpha=LORA_RANK, target_modules=matrices, fan_in_fan_out=True)
        inject_adapter_in_model(settings, graft.pretrained)
    else:
        graft.pretrained.requires_grad_()
    graft.eval()
    mixed = torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16(CPU))
    centre = graft.hidden(torch.tensor(model.tokenizer.encode(["It was the first of many."])))[0, 1:].mean(0).detach()

    def head(hidden: torch.Tensor) -> torch.Tensor:
        return mixed(model.head)(hidden - centre).float() + model.head(centre)

    return model.with_parts(mixed(graft.hidden), head)


def drift(model: LanguageModel, passages: list[str], chance: Random) -> torch.Tensor:
    """KL divergence from the untouched model, a token."""
    texts = [[model.start_token, *ids[:PASSAGE_TOKENS]] for ids in model.tokenizer.encode(passages)]
    ids, seed = pad_sequence([torch.tensor(text) for text in texts], batch_first=True), chance.randrange(10**9)
    tokens = torch.cat([common_tokens(model), ids.flatten()]).unique()
    now, before = (
        F.linear(stretched(each, seed).hidden(ids), each.unembedding[tokens]).log_softmax(-1).flatten(0, 1)
        for each in (model, untouched())
    )
    return F.kl_div(now, before, log_target=True, reduction="batchmean")


def measure(
    pararel: Path, harness: Harness, method: str, guarded: bool, seed: int, batches: int, rate: float | None = None
) -> Figures:
    size = harness.size(30, 3)
    worded = pararel_facts(pararel, size * batches, seed)
    facts = [fact.given for fact in worded]
    parts = [facts[start : start + size] for start in range(0, len(facts), size)]
    rate, before = rate and rate * UNIT_RATES[method], loss_before(harness)
    if rate is None or method == "memory":
        stages = by_memory(parts, rate, guarded, seed, sample=0.5)
    else:
        stages = by_weights(parts, rate, guarded, seed, method)
    seconds, at_once = 0.0, []
    for part in parts:
        began = time.process_time()
        model = next(stages)
        seconds += time.process_time() - began
        at_once.append(recall(as_it_is(model), part))
    model, chance = as_it_is(model), Random(seed)
    by_batch = [recall(model, part) for part in parts]
    figures = {
        "at_once": sum(at_once) / len(parts),
        "recall": sum(by_batch) / len(parts),
        "reworded": recall(model, (chance.choice(fact.others) for fact in worded if fact.others)),
        "loss_rise": loss_on_prose(harness, model) - before,
    }
    return figures | {"by_batch": by_batch, "seconds": seconds, "cost": 1 - figures["recall"] + figures["loss_rise"]}


def as_it_is(model: LanguageModel) -> LanguageModel:
    """Hides the graft, so that `holding` runs this very model and makes no fast copy of it."""
    return replace(model, network=torch.nn.Sequential(model.network))


def run(harness: Harness, pararel: Path, method: str = "") -> None:
    """`method` picks one of memory, lora, full, lora_replay, full_replay and defaults."""
    variants = [
        {"method": name, "guarded": guarded, "batches": harness.size(10, 2), "text": harness.text_digest}
        for name in UNIT_RATES
        for guarded in (False, True)
        if method in ("", name)
    ]
    own = partial(measure, pararel)
    harness.repeat(own, harness.tune(own, variants, RATES, by="cost", batches=2))
    if method in ("", "defaults"):
        settings = {"method": "defaults", "guarded": True, "batches": harness.size(10, 2), "text": harness.text_digest}
        harness.repeat(own, [settings])
