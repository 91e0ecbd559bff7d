"""How much does one index of states save over the keys and values of every layer and head?"""

import torch

from experiments.beds.summarising import BART, BASE, SMALL, reader_of
from experiments.harness import Figures, Harness
from pkm_explore.attention.cross_attention import FAMILIES

MODELS = (SMALL, "google-t5/t5-small", BASE, BART)


@torch.no_grad()
def measure(harness: Harness, name: str, seed: int) -> Figures:
    """Counts the bytes of real tensors: our index, and the model's own cache after one step of decoding."""
    reader = reader_of.__wrapped__(name)  # not kept, as some are large
    model, document = reader.model, reader.encode("The ferry leaves at nine. " * 8)
    start = torch.tensor([[model.config.decoder_start_token_id]])
    cached = model(document.tokens.ids[None], decoder_input_ids=start, use_cache=True).past_key_values
    layers, tokens = cached.cross_attention_cache.layers, len(document.tokens.ids)
    return {
        "layers": len(layers),
        "heads": getattr(model.config, FAMILIES[model.config.model_type].heads),
        "index_bytes": document.index.states.nbytes // tokens,
        "keys_and_values_bytes": sum(layer.keys.nbytes + layer.values.nbytes for layer in layers) // tokens,
    }


def run(harness: Harness) -> None:
    harness.once(measure, [{"name": name} for name in harness.size(MODELS, MODELS[:1])])
