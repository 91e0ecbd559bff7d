"""The model card that a run writes."""

import platform

import torch

from pkm_explore.analysis.evaluation import Evaluation
from pkm_explore.models.folder import trained_part
from pkm_explore.models.graft import Graft
from pkm_explore.models.language_model import LanguageModel


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return f"one {torch.cuda.get_device_name(device)}"
    return f"{platform.machine()} CPU, threads: {torch.get_num_threads()}"


def model_card(name: str, model: LanguageModel, command: str, tokens: int, passes: float, figures: Evaluation) -> str:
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
        "\n| On held-out text | |\n| --- | --- |",
        *(f"| {label} | {figure} |" for label, figure in figures.rows()),
        f"\n## Command and data\n\n```\n{command}\n```\n",
        "The slot index quotes the text it was built from. Check that text's licence before you share this folder.\n",
    ]
    return "\n".join(lines)
