import pytest
import torch
from tokenizers import Tokenizer
from torch import nn

import pkm_explore as pkm
from pkm_explore.analysis.promotion import output_directions, pushes, typical_pushes
from pkm_explore.errors import UserError
from pkm_explore.models.folder import SHIPPED

VOCABULARY, WIDTH = 4096, 16
LONG_TEXT = "The old fox eats hens, and the quiet owl lives in the barn. " * 6


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.from_file(str(SHIPPED["tiny"] / "tokenizer.json"))


class Recurrent(nn.Module):
    """Every layout computes the same function, except "mixed", which takes the batch for the text."""

    def __init__(self, layout):
        super().__init__()
        torch.manual_seed(0)
        self.layout, self.embedding, self.out = layout, nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY)
        self.gru = nn.GRU(WIDTH, WIDTH, batch_first=layout == "batch first")
        self.memory = pkm.ProductKeyMemory(WIDTH, 8, 2, 4, 8)

    def forward(self, ids):
        if self.layout in ("batch first", "mixed"):
            x = self.gru(self.embedding(ids))[0]
            return self.out(x + self.memory(x, mask=ids % 5 > 0))
        x, mask = self.gru(self.embedding(ids.T))[0], ids.T % 5 > 0
        if self.layout == "flattened":
            return self.out(x + self.memory(x.flatten(0, 1), mask.flatten()).view_as(x)).transpose(0, 1)
        return self.out(x + self.memory(x=x, mask=mask)).transpose(0, 1)


@pytest.mark.parametrize("layout", ["length first", "flattened"])
def test_a_module_that_is_length_first_inside_equals_its_batch_first_copy(tokenizer, layout):
    model, expected = (pkm.wrap(Recurrent(name), tokenizer, context=16) for name in (layout, "batch first"))
    trace, expected_trace = model.trace(LONG_TEXT), expected.trace(LONG_TEXT)
    assert len(trace.tokens) > 4 * 16
    assert torch.equal(trace.slots, expected_trace.slots)
    torch.testing.assert_close(trace.weights, expected_trace.weights)
    slots = trace.slots[20].unique().tolist()
    assert model.boost(slots, 9).loss(LONG_TEXT) == pytest.approx(expected.boost(slots, 9).loss(LONG_TEXT))
    assert model.boost(slots, 9).loss(LONG_TEXT) != pytest.approx(model.loss(LONG_TEXT))
    ids = torch.randint(VOCABULARY, (3, 5))
    torch.testing.assert_close(model.network(ids), Recurrent(layout).eval()(ids))


@pytest.mark.parametrize(
    ("layout", "options", "cause"),
    [
        ("mixed", {}, "batch_first=True"),
        ("batch first", {"context": 0}, "at least 1, not 0"),
        ("batch first", {"context": 2.5}, "whole number"),
        ("batch first", {"start_token": VOCABULARY}, "from 0 to 4095"),
        ("batch first", {"unembedding": torch.zeros(WIDTH, VOCABULARY)}, r"shape \(4096, 16\)"),
    ],
)
def test_what_would_give_wrong_results_is_refused(tokenizer, layout, options, cause):
    with pytest.raises(UserError, match=cause):
        pkm.wrap(Recurrent(layout), tokenizer, **options)


class OnePlusNorm(nn.Module):
    """The form of Gemma's norm."""

    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width))

    def forward(self, x):
        return nn.functional.rms_norm(x, x.shape[-1:]) * (1 + self.weight)


class OwnLayerNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gamma, self.beta = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x):
        return nn.functional.layer_norm(x, x.shape[-1:], self.gamma, self.beta)


@pytest.mark.parametrize("width", [16, 15])
@pytest.mark.parametrize("make_norm", [OnePlusNorm, OwnLayerNorm, nn.LayerNorm, nn.RMSNorm, nn.Identity])
def test_promoted_tokens_are_those_that_the_real_norm_and_output_layer_raise(tokenizer, make_norm, width):
    early, memory = nn.LayerNorm(width), pkm.ProductKeyMemory(width, 8, 2, 4, 8)
    norm, out = make_norm(width), nn.Linear(width, VOCABULARY, bias=False)
    with torch.no_grad():
        for parameter in [*early.parameters(), *norm.parameters()]:
            parameter += torch.randn(width) / 2
        values = memory.values.weight.normal_(mean=0.5)
        scale = values.square().mean(1).sqrt()
        if make_norm in (OwnLayerNorm, nn.LayerNorm):
            scale = values.std(1, correction=0)
        elif make_norm is nn.Identity:
            scale = torch.ones(64)
        changes = out(norm(values) - norm(-values)) * scale[:, None]
        changes -= changes.mean(1, keepdim=True)
        best = (changes / changes.square().mean(0).sqrt()).argmax(1)
    module = nn.Sequential(nn.Embedding(VOCABULARY, width), early, memory, norm, out)
    for model in pkm.wrap(module, tokenizer), pkm.wrap(module, tokenizer, unembedding=out.weight):
        directions = output_directions(model.core, 0, torch.arange(64), torch.zeros(64), torch.zeros(0))
        found = next(pushes(model.core, directions, typical_pushes(model.core, directions)))
        assert torch.equal(found.argmax(1), best)
