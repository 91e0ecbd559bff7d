"""Test bed: language models of the `tiny` preset, trained from scratch with `tiny`'s tokenizer."""

from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from experiments.harness import Figures, Harness, name_of
from experiments.timing import median_seconds
from pkm_explore.analysis.prediction import token_losses
from pkm_explore.errors import UserError
from pkm_explore.models.folder import SHIPPED, load_model
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.transformer import Transformer
from pkm_explore.training.corpus import TokenFile, first_characters
from pkm_explore.training.loop import run_steps
from pkm_explore.training.presets import TRAIN_PRESETS, TrainRecipe
from pkm_explore.training.pretraining import CPU_CHUNK, Pretraining

_PRESET = TRAIN_PRESETS["tiny"]
# The norm is named, so that the stored runs can be repeated whatever the layer's default is.
TINY = replace(_PRESET, model=replace(_PRESET.model, memory={**_PRESET.model.memory, "query_norm": "batch"}))
BASE_LR = 0.015  # `rate` multiplies this, for Muon and Adam alike
TUNING_DOCUMENTS = 20  # the first of the training text, never trained on


@cache
def shipped_tiny() -> LanguageModel:
    return load_model(SHIPPED["tiny"], torch.device("cpu"))


def tuning_text(harness: Harness) -> list[str]:
    return list(first_characters(islice(harness.documents(), TUNING_DOCUMENTS), harness.size(300_000, 1_000)))


def held_out_text(harness: Harness) -> list[str]:
    return list(first_characters(harness.valid_documents(), harness.size(1_000_000, 1_000)))


def recipe_for(
    harness: Harness, layers: int, memory: bool, attention: str, tokens: int = 0, rate: float = 1, seed: int = 0
) -> TrainRecipe:
    model = replace(TINY.model, layers=layers, attention=attention, memory_layers=(layers // 2,) if memory else ())
    rates = {"matrix_lr": rate * BASE_LR, "adam_lr": rate * BASE_LR}
    return replace(TINY, model=model, tokens=tokens, seed=seed, batch=harness.size(TINY.batch, 1), **rates)


def trained(harness: Harness, **settings: Any) -> LanguageModel:
    """Goes on from its checkpoint, so a model that was trained before is only loaded."""
    tiny, path = shipped_tiny(), harness.work / f"tokens-{harness.text_digest}.bin"
    with harness.lock(path.name):
        if not path.exists():
            documents = islice(harness.documents(), TUNING_DOCUMENTS, None)
            tokens = TokenFile.write(documents, tiny.tokenizer, tiny.start_token, path.with_suffix(".part"))
            if not tokens.count:
                raise UserError(f"--text needs more than {TUNING_DOCUMENTS} documents, as so many are kept for tuning")
            tokens.path.rename(path)
    recipe = recipe_for(harness, **settings)
    job = Pretraining(recipe, tiny.tokenizer, TokenFile(path), torch.device("cpu"), compiled=harness.compiled)
    watched = tiny.tokenizer.encode(tuning_text(harness)[:1])[0][: harness.size(512, 16)]
    checkpoint = harness.work / f"model-{name_of(harness.text_digest, harness.quick, settings)}.safetensors"
    with harness.lock(checkpoint.name):  # two experiments may want the same model at once
        run_steps(job, watched, checkpoint)
    return job.model


def loss_on(model: LanguageModel, documents: list[str]) -> float:
    """The loss that `pkm-explore eval` gives, without the passes for its other figures."""
    return torch.cat([token_losses(model, ids) for ids in model.tokenizer.encode(documents)]).mean().item()


def train_and_score(harness: Harness, **settings: Any) -> Figures:
    model = trained(harness, **settings)
    loss = loss_on(model, held_out_text(harness))
    return {
        "tuning_loss": loss_on(model, tuning_text(harness)),
        "loss": loss,
        "perplexity": torch.tensor(loss).exp().item(),
        "parameters": sum(weight.numel() for weight in model.network.parameters()),
        "attention_parameters": sum(w.numel() for name, w in model.network.named_parameters() if ".attention." in name),
    }


def time_model(harness: Harness, seed: int, **settings: Any) -> Figures:
    """Tokens a second on one thread, in float32, uncompiled and with fresh weights."""
    recipe = recipe_for(harness, **settings)
    network = Transformer(recipe.model)
    ids = torch.randint(recipe.model.vocabulary, (recipe.batch, recipe.model.context))
    repeats = harness.size(7, 1)

    def logits() -> list[Tensor]:
        return [network.unembedding(part) for part in network.hidden(ids).flatten(0, 1).split(CPU_CHUNK)]

    def gradients() -> None:
        network.zero_grad()
        pairs = zip(logits(), ids.flatten().split(CPU_CHUNK), strict=True)
        torch.stack([F.cross_entropy(*pair) for pair in pairs]).mean().backward()

    training = median_seconds(gradients, repeats)
    with torch.no_grad():
        network.eval()
        reading, body = median_seconds(logits, repeats), median_seconds(lambda: network.hidden(ids), repeats)
    speeds = {"training": training, "reading": reading, "body": body}
    return {f"{name}_tokens_per_second": ids.numel() / seconds for name, seconds in speeds.items()}
