"""Small random models of each family, with a tokenizer of one token for each byte. Nothing here needs the hub."""

import pytest
import torch


@pytest.fixture(scope="session")
def byte_tokenizer():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    vocabulary = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: number for number, token in enumerate(vocabulary)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", bos_token="<s>", eos_token="</s>", model_max_length=64
    )


@pytest.fixture(scope="session")
def make_model():
    from transformers import AutoConfig, AutoModelForSeq2SeqLM

    def make(family):
        torch.manual_seed(0)
        shared = {"vocab_size": 259, "d_model": 32, "pad_token_id": 0, "eos_token_id": 2, "decoder_start_token_id": 0}
        if family in ("t5", "mt5"):  # as in flan-t5-small, heads × head size is not the width
            config = AutoConfig.for_model(family, d_kv=6, num_heads=4, d_ff=32, num_layers=2, **shared)
        else:
            sizes = {"layers": 2, "attention_heads": 4, "ffn_dim": 32}
            both = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
            config = AutoConfig.for_model(family, max_position_embeddings=64, **both, **shared)
        model = AutoModelForSeq2SeqLM.from_config(config)
        for name, weight in model.named_parameters():  # sharp attention and real biases, so that faults show
            if "norm" not in name:
                torch.nn.init.normal_(weight, std=0.3)
        return model.eval()

    return make


@pytest.fixture(params=["t5", "mt5", "bart", "mbart"])
def model(request, make_model, device):
    return make_model(request.param).to(device)
