import inspect

import pytest
import torch
from product_key_memory import PKM
from torch import nn

from pkm_explore.errors import UserError
from pkm_explore.memory.optimizer import make_optimizer
from pkm_explore.memory.peers import from_lucidrains, from_xlm

DIM = 12


class BruteForceXLM(nn.Module):
    """Weights in XLM's layout, read by building every slot's whole key and scoring them all."""

    def __init__(self, heads=3, n=7, half=5, out_dim=DIM, k=4, batch_norm=True):
        super().__init__()
        self.knn, width = k, heads * 2 * half
        self.keys = nn.Parameter(torch.randn(heads, 2, n, half) / half**0.5)
        self.values = nn.Embedding(n * n, out_dim)
        self.query_proj = nn.Sequential(nn.Linear(DIM, width), nn.BatchNorm1d(width) if batch_norm else nn.Identity())

    def forward(self, x):
        queries = self.query_proj(x.reshape(-1, DIM)).chunk(len(self.keys), dim=1)
        output = 0
        for query, (first, second) in zip(queries, self.keys, strict=True):
            whole_keys = torch.stack([torch.cat([a, b]) for a in first for b in second])
            scores, slots = (query @ whole_keys.T).topk(self.knn)
            output = output + (scores.softmax(1)[..., None] * self.values(slots)).sum(1)
        return output.unflatten(0, x.shape[:-1])


def lucidrains(**options):
    return PKM(DIM, **{"heads": 3, "num_keys": 7, "topk": 4, "dim_head": 5, **options})


def as_if_trained(peer):
    """Fresh norms are the identity, which would hide a gain or a statistic loaded into the wrong place."""
    for name, tensor in peer.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1.5) if name.endswith(("weight", "var")) else tensor.normal_(std=0.3)
    return peer.eval()


def assert_same_outputs(layer, peer, device="cpu"):
    x = torch.randn(3, 9, DIM, device=device)
    torch.testing.assert_close(layer(x), peer(x), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "options",
    [{}, {"batch_norm": False}, {"out_dim": 20}, {"heads": 1, "k": 1}, {"heads": 2, "n": 2, "half": 2}],
    ids=str,
)
def test_xlm_outputs(options, device):
    peer = as_if_trained(BruteForceXLM(**options)).to(device)
    assert_same_outputs(from_xlm(peer.state_dict(), k=peer.knn), peer, device)
    assert_same_outputs(from_xlm(peer), peer, device)


LOADED = [
    {},
    {"heads": 1, "topk": 1},
    {"heads": 2, "num_keys": 2, "topk": 2, "dim_head": 4},
    {"heads": 4, "num_keys": 128, "topk": 32, "dim_head": 128},
    {"input_dropout": 0.5, "query_dropout": 0.5, "value_dropout": 0.5, "attn_dropout": 0.5},
    {"differentiable_topk": True},
]
REFUSED = {"pre_layernorm": True, "norm_output": True, "concat_values_and_combine": True, "use_layernorm": False}


@pytest.mark.parametrize("options", LOADED, ids=str)
def test_lucidrains_outputs(options, device):
    peer = as_if_trained(lucidrains(**options)).to(device)
    assert_same_outputs(from_lucidrains(peer.state_dict(), k=peer.topk), peer, device)
    assert_same_outputs(from_lucidrains(peer), peer, device)


@pytest.mark.parametrize(("option", "value"), REFUSED.items())
def test_lucidrains_option_is_refused_by_name(option, value):
    with pytest.raises(UserError, match=f"{option}={value}"):
        from_lucidrains(lucidrains(**{option: value}).state_dict(), k=4)


def test_gates_that_leave_no_trace_in_the_weights_are_seen_on_the_module():
    with pytest.raises(UserError, match="non_competitive_gates=True"):
        from_lucidrains(lucidrains(non_competitive_gates=True))


def test_every_lucidrains_option_is_covered():
    assert set(inspect.signature(PKM).parameters) == {"dim", *REFUSED, "non_competitive_gates"}.union(*LOADED)


both_peers = pytest.mark.parametrize(("build", "load"), [(BruteForceXLM, from_xlm), (lucidrains, from_lucidrains)])


@both_peers
def test_loaded_layer_trains_and_the_peer_is_untouched(build, load):
    peer = as_if_trained(build())
    before = {name: tensor.clone() for name, tensor in peer.state_dict().items()}
    layer = load(peer.state_dict(), k=4).train()
    start = [parameter.detach().clone() for parameter in layer.parameters()]
    optimizer = make_optimizer(layer, lr=1e-2, value_lr=1e-1)
    x, losses = torch.randn(32, DIM), []
    for _ in range(30):
        optimizer.zero_grad()
        loss = (layer(x) - x).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2
    assert not any(map(torch.equal, start, layer.parameters()))
    torch.testing.assert_close(dict(peer.state_dict()), before, atol=0, rtol=0)


@both_peers
@pytest.mark.parametrize(("saved", "loaded"), [(torch.float16, torch.float32), (torch.float64, torch.float64)])
def test_precision_is_at_least_float32(build, load, saved, loaded):
    layer = load(build().to(saved).state_dict(), k=4)
    assert {tensor.dtype for tensor in layer.state_dict().values()} == {loaded}


@both_peers
def test_wrong_weights_are_refused_by_name(build, load):
    peer = build()
    good = dict(peer.state_dict())
    for weights, cause in [
        ("weights.pt", r"\.state_dict\(\)"),
        (nn.ModuleDict({"memory": peer}), "under 'memory'"),
        (nn.ModuleDict({"memory": peer}).state_dict(), "under 'memory'"),
        (good | {"gating.weight": torch.ones(1)}, r"cannot represent gating\.weight"),
        (good | {"values.weight": torch.ones(48, DIM)}, r"'values\.weight' of shape \(49, any\)"),
        (good | {"keys": good["keys"].transpose(1, 2)}, "another peer's"),
        ({name: good[name] for name in good if name != "values.weight"}, r"no tensor 'values\.weight'"),
    ]:
        with pytest.raises(UserError, match=cause):
            load(weights, k=4)
    with pytest.raises(UserError, match="k = 50"):
        load(good, k=50)


@both_peers
def test_k_is_never_guessed(build, load):
    with pytest.raises(UserError, match="as k"):
        load(build().state_dict())
    with pytest.raises(UserError, match=r"k = 5, but the layer has \w+ = 4"):
        load(build(), k=5)
