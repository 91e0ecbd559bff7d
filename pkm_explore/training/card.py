"""The model card that a run writes, and how it is kept true when the model is indexed or copied."""

import platform
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from pkm_explore.analysis.evaluation import Evaluation, evaluate
from pkm_explore.analysis.facts.learning_record import recalled
from pkm_explore.analysis.slot_index.index import SlotIndex
from pkm_explore.models.folder import CARD, trained_part
from pkm_explore.models.graft import Graft
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.training import processes
from pkm_explore.training.twin import Twin

# A card is changed as bytes, so that whatever its owner has added stays as it is, in any encoding.
_INDEX_PARAGRAPH = re.compile(
    rb"^The slot index (covers \d|has not been built|quotes the text it was built from)[^\r\n]*(\r?\n[^\r\n]+)*", re.M
)
# On a shipped model's card, with its code block if it stands alone in one.
_INDEX_COMMAND = re.compile(rb"^(```sh\n)?pkm-explore index \S+ index-text\.jsonl\.gz .*\n(?(1)```\n\n)", re.M)
_FACTS_NOTE = (
    "\nRecall is the share of the facts for which the answer, and then a full stop, is the model's first choice.\n"
    "This folder holds the table in readable form, so whoever gets the model gets the table too."
)
_EDITED = b"\nThis copy was saved with edits. The figures above were measured without them.\n"


def hardware(device: torch.device) -> str:
    if processes.count() > 1:
        return f"{processes.count()} processes, the first on {_one_device(device)}"
    return _one_device(device)


def _one_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"one {torch.cuda.get_device_name(device)}"
    return f"{platform.machine()} CPU, threads: {torch.get_num_threads()}"


def comparison(
    model: LanguageModel,
    stored_twin: LanguageModel | None,
    twin: Twin | None,
    held_out: list[str],
    progress: Callable[[int], object],
) -> list[tuple[str, str]]:
    """(name, figure) for the facts and for the twin, where a run had them."""
    facts, rows = model.knowledge.facts, []
    if facts:
        rows += [("Facts", f"{len(facts):,}"), ("Recall", f"{recalled(model, facts).float().mean():.1%}")]
    if twin and stored_twin:
        if facts:
            rows.append(("Recall of the twin", f"{recalled(stored_twin, facts).float().mean():.1%}"))
        trials = ", ".join(f"{loss:.3f} at {rate:g}" for rate, loss in twin.trials.items())
        rows.append(("Loss of the twin on held-out text", f"{evaluate(stored_twin, held_out, progress).loss:.4f}"))
        rows.append(("Learning rate of the twin", f"{twin.rate:.2g} (shorter runs ended with a loss of {trials})"))
    return rows


def model_card(
    name: str,
    model: LanguageModel,
    command: str,
    tokens: int,
    passes: float,
    figures: Evaluation,
    compared: Sequence[tuple[str, str]] = (),
) -> str:
    if isinstance(model.network, Graft):
        config = model.network.config
        summary = f"`{config.base.name}` with a product-key memory grafted in. {config.notice}"
    else:
        summary = "A causal transformer trained from scratch."
    memories = [
        f"| Memory in layer {layer} | {settings.sub_keys}² slots, {settings.heads} heads, k = {settings.k} |"
        for layer, settings in ((layer, memory.config) for layer, memory in model.memories.items())
    ]
    lines = [
        f"# {name}\n\n{summary}\n\n| Training | |\n| --- | --- |",
        *memories,
        f"| Weights trained | {sum(weight.numel() for weight in trained_part(model).parameters()):,} |",
        f"| Tokens trained on | {tokens:,} ({passes:.1f} times the text that was read) |",
        f"| Hardware | {hardware(model.device)}, torch {torch.__version__} |",
        *(f"| {label} | {figure} |" for label, figure in compared),
        "\n| On held-out text | |\n| --- | --- |",
        *(f"| {label} | {figure} |" for label, figure in figures.rows()),
        *([_FACTS_NOTE] if model.knowledge.facts else []),
        f"\n## Command and data\n\n```\n{command}\n```\n",
        "The slot index has not been built.\n",
    ]
    return "\n".join(lines)


def read_card(folder: Path) -> bytes | None:
    return (folder / CARD).read_bytes() if (folder / CARD).exists() else None


def with_index_described(card: bytes, model: LanguageModel, index: SlotIndex, quote_text: bool) -> bytes:
    """The card, with what it said of an earlier index and its source replaced."""
    if quote_text and index.has_passages:
        passages = "Its passages are in this folder and quote that text, so check the text's licence before sharing."
    else:
        passages = "Its passages are not in this folder."
    source = " ".join(index.source.split()).rstrip(".")
    paragraph = f"The slot index covers {index.tokens:,} tokens. Their source: {source}. {passages}".encode()
    card = _INDEX_PARAGRAPH.sub(lambda _: paragraph, _INDEX_COMMAND.sub(b"", card), count=1)
    return _without_base_path(card, model)


def card_of_copy(card: bytes, model: LanguageModel) -> bytes:
    card = _without_base_path(card.replace(_EDITED, b""), model)
    return card + _EDITED if model.edits.rows else card


def _without_base_path(card: bytes, model: LanguageModel) -> bytes:
    """Format 1 named a base by its whole path."""
    if not isinstance(model.network, Graft):
        return card
    base = model.network.config.base
    return card.replace(base.name.encode(), base.public_name.encode())
