"""The families of Hugging Face models that can be given a memory, and where each keeps its parts."""

from typing import Any, NamedTuple

from pkm_explore.errors import UserError


class Layout(NamedTuple):
    family: str
    blocks: str
    final_norm: str
    attention: str = "self_attn"


LAYOUTS = {
    "gpt2": Layout("GPT-2", "h", "ln_f", "attn"),
    "llama": Layout("Llama (such as SmolLM2)", "layers", "norm"),
    "gpt_neox": Layout("GPT-NeoX (such as Pythia)", "layers", "final_layer_norm", "attention"),
    **dict.fromkeys(["qwen2", "qwen3"], Layout("Qwen 2 to 3", "layers", "norm")),
    "mistral": Layout("Mistral", "layers", "norm"),
    **dict.fromkeys(["gemma", "gemma2", "gemma3_text"], Layout("Gemma 1 to 3 (text only)", "layers", "norm")),
}


def layout_of(architecture: str, name: str = "The model") -> Layout:
    """`architecture` is the `model_type` in a model's config."""
    if architecture not in LAYOUTS:
        families = ", ".join(dict.fromkeys(layout.family for layout in LAYOUTS.values()))
        raise UserError(f"{name} has the architecture {architecture!r}. A memory can be put into {families}")
    return LAYOUTS[architecture]


def blocks_of(model: Any) -> Any:
    """Its layers. Each has its feed-forward block in `mlp`."""
    return getattr(model.base_model, layout_of(model.config.model_type).blocks)
