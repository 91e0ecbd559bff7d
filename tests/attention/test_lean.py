import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from pkm_explore.attention import KINDS, LeanAttention
from pkm_explore.attention.lean import Rotary
from pkm_explore.attention.lean_cost import attention_cost, break_even
from pkm_explore.errors import UserError

DIM, HEADS, LENGTH = 24, 3, 10
every_kind = pytest.mark.parametrize("kind", KINDS)
causal_or_not = pytest.mark.parametrize("causal", [False, True])


def layer(kind="standard", device="cpu", **options):
    """With every weight random: super attention's mix starts as the identity, which would hide its faults."""
    made = LeanAttention(DIM, HEADS, kind, max_length=LENGTH, **options)
    for weight in made.parameters():
        nn.init.normal_(weight, std=0.3)
    return made.to(device)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def count(module):
    return sum(weight.numel() for weight in module.parameters())


@pytest.fixture
def x(device):
    return torch.randn(2, LENGTH, DIM, device=device)


@pytest.mark.parametrize(
    ("kind", "blocks", "expected"),
    [
        ("standard", None, 4 * (128**2 + 128)),
        ("optimised", None, 3 * (128**2 + 128)),
        ("efficient", None, 2 * (128**2 + 128)),
        ("super", None, 2 * (128**2 + 128) + 64**2 + 64),
        ("block_diagonal", None, 128**2 + 128 + 3 * (128**2 // 4 + 128)),
        ("block_diagonal", ["key"], 3 * (128**2 + 128) + 128**2 // 4 + 128),
    ],
)
def test_parameter_counts(kind, blocks, expected):
    assert count(LeanAttention(128, 4, kind, max_length=64, rotary=True, blocks=blocks)) == expected


@causal_or_not
def test_standard_equals_pytorchs_own(x, device, causal):
    ours, theirs = layer(device=device, causal=causal), nn.MultiheadAttention(DIM, HEADS, batch_first=True).to(device)
    theirs.in_proj_weight.data = torch.cat([ours.query.weight, ours.key.weight, ours.value.weight])
    theirs.in_proj_bias.data = torch.cat([ours.query.bias, ours.key.bias, ours.value.bias])
    theirs.out_proj.load_state_dict(ours.output.state_dict())
    future = torch.ones(LENGTH, LENGTH, dtype=torch.bool, device=device).triu(1) if causal else None
    mask = torch.arange(LENGTH, device=device) < torch.tensor([[LENGTH], [6]], device=device)
    assert_close(ours(x), theirs(x, x, x, attn_mask=future)[0])
    assert_close(ours(x, mask)[mask], theirs(x, x, x, attn_mask=future, key_padding_mask=~mask)[0][mask])


@causal_or_not
@pytest.mark.parametrize(("kind", "dropped"), [("optimised", ["value"]), ("efficient", ["key", "value"])])
def test_a_dropped_projection_is_the_identity(x, device, causal, kind, dropped):
    lean, standard = layer(kind, device, causal=causal), layer(device=device, causal=causal)
    weights = lean.state_dict()
    for name in dropped:
        weights |= {f"{name}.weight": torch.eye(DIM), f"{name}.bias": torch.zeros(DIM)}
    standard.load_state_dict(weights)
    assert_close(lean(x), standard(x))


@pytest.mark.parametrize("blocks", [None, ["query"], ["key"], ["value"], ["query", "value"]])
def test_block_diagonal_equals_standard_with_masked_weights(x, device, blocks):
    lean, standard = layer("block_diagonal", device, blocks=blocks), layer(device=device)
    head = torch.arange(DIM, device=device) // (DIM // HEADS)
    on_a_block = head[:, None] == head[None, :]
    weights = {name: weight.clone() for name, weight in standard.state_dict().items()}
    for name in blocks or ["query", "key", "value"]:
        getattr(standard, name).weight.data *= on_a_block
        weights[f"{name}.weight"] = weights[f"{name}.weight"][on_a_block].view(DIM, -1)
    lean.load_state_dict(weights)
    assert_close(lean(x), standard(x))


@causal_or_not
def test_a_block_diagonal_value_projection_folds_into_the_output(x, device, causal):
    blocked = layer("block_diagonal", device, causal=causal, blocks=["value"])
    folded = layer("optimised", device, causal=causal)
    folded.query, folded.key = blocked.query, blocked.key
    folded.output.weight.data = blocked.output.weight @ blocked.value.dense()
    folded.output.bias.data = blocked.output(blocked.value.bias)
    assert_close(folded(x), blocked(x))


@causal_or_not
def test_a_block_diagonal_key_projection_folds_into_the_query(x, device, causal):
    blocked, folded = (
        layer("block_diagonal", device, causal=causal, blocks=["key"]),
        layer("standard", device, causal=causal),
    )
    folded.key, folded.value, folded.output = nn.Identity(), blocked.value, blocked.output
    folded.query.weight.data = blocked.key.dense().T @ blocked.query.weight
    folded.query.bias.data = blocked.key.dense().T @ blocked.query.bias
    assert_close(folded(x), blocked(x))


@causal_or_not
@pytest.mark.parametrize("length", [1, 7, LENGTH])
def test_super_attention_follows_its_formula_with_the_top_left_block(x, device, causal, length):
    lean, x = layer("super", device, causal=causal), x[0, :length]
    seen = torch.ones(length, length, device=device)
    seen = seen.tril() if causal else seen
    values = (lean.mix.weight[:length, :length] * seen) @ x + lean.mix.bias[:length, None]
    heads = []
    for query, key, value in zip(*(t.chunk(HEADS, -1) for t in (lean.query(x), x, values)), strict=True):
        weights = (query @ key.T / (DIM // HEADS) ** 0.5 + seen.log()).softmax(-1)
        heads.append(weights @ value)
    assert_close(lean(x[None])[0], lean.output(torch.cat(heads, -1)))


@every_kind
@pytest.mark.parametrize("rotary", [False, True])
@pytest.mark.parametrize("padded", [False, True])
def test_no_kind_leaks_the_future(x, device, kind, rotary, padded):
    mask = torch.rand(2, LENGTH, device=device) < 0.7 if padded else None
    output = layer(kind, device, causal=True, rotary=rotary)(x.requires_grad_(), mask)
    for position in range(LENGTH):
        (gradient,) = torch.autograd.grad(output[:, position].sum(), x, retain_graph=True)
        assert not gradient[:, position + 1 :].any()
        assert gradient[:, : position + 1].any()


@given(st.sampled_from(KINDS), st.booleans(), st.lists(st.booleans(), min_size=1, max_size=LENGTH).filter(any))
def test_padding_anywhere_changes_nothing(kind, causal, real):
    lean, x, mask = layer(kind, causal=causal), torch.randn(1, len(real), DIM), torch.tensor([real])
    assert_close(lean(x, mask)[mask], lean(x[mask][None])[0])


@every_kind
@causal_or_not
def test_left_padding_and_empty_rows_are_safe_with_rotary_positions(x, device, kind, causal):
    lean = layer(kind, device, causal=causal, rotary=True)
    mask = torch.tensor([[0] * 3 + [1] * 7, [0] * LENGTH], device=device)  # integers, as tokenizers give them
    output = lean(x, mask)
    assert output.isfinite().all()
    assert_close(output[0, 3:], lean(x[:1, 3:])[0])


@every_kind
@pytest.mark.parametrize("padded", [False, True])
def test_every_weight_learns_under_bfloat16_autocast(x, device, kind, padded):
    lean = layer(kind, device, causal=True, rotary=True)
    with torch.autocast(device, torch.bfloat16):
        output = lean(x, torch.rand(2, LENGTH, device=device) < 0.8 if padded else None)
    output.float().square().sum().backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in lean.parameters())


def test_the_names_and_rotary_convention_that_saved_models_depend_on():
    names = {f"{name}.{part}" for name in ("query", "key", "value", "output") for part in ("weight", "bias")}
    assert set(layer(rotary=True).state_dict()) == names
    angles = torch.tensor([2, 0.02])
    turned = Rotary(head_dim=4, max_length=3)(torch.tensor([1.0, 1, 0, 0]).expand(3, 4))
    assert_close(turned[2], torch.cat([angles.cos(), angles.sin()]))


def test_super_attention_refuses_longer_input():
    with pytest.raises(UserError, match=r"11 positions.*super attention.*at most 10"):
        layer("super")(torch.randn(1, LENGTH + 1, DIM))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: LeanAttention(8, 2, "optimized"), "choose from standard, optimised"),
        (lambda: LeanAttention(8, 3), "multiple of the number of heads"),
        (lambda: LeanAttention(8, 0), "multiple of the number of heads"),
        (lambda: LeanAttention(8, 2, "super"), "need max_length"),
        (lambda: LeanAttention(8, 2, "super", max_length=0), "at least 1"),
        (lambda: LeanAttention(6, 2, max_length=4, rotary=True), "even width"),
        (lambda: LeanAttention(8, 2, blocks=["key"]), "only to the block_diagonal kind"),
        (lambda: LeanAttention(8, 2, "block_diagonal", blocks=["output"]), "list of names"),
        (lambda: LeanAttention(8, 2)(torch.randn(5, 8)), r"\(batch, length, 8\)"),
        (lambda: LeanAttention(8, 2)(torch.randn(1, 5, 8), torch.ones(5, 5)), r"mask of shape \(1, 5\)"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(UserError, match=message):
        mistake()


@given(st.sampled_from(KINDS), st.integers(1, 4), st.integers(2, 6), st.integers(2, 30))
def test_cost_formulas_match_the_real_layers(kind, heads, head_dim, length):
    lean = LeanAttention(heads * head_dim, heads, kind, max_length=length)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        lean(torch.randn(1, length, lean.dim))
    assert attention_cost(kind, lean.dim, heads, length) == (count(lean), counter.get_total_flops() // 2)


def test_where_super_attention_stops_being_cheaper():
    # 181² + 181 = 32,942 < 2(128² + 128) = 33,024 < 182² + 182, and 256² · 128 = 2 · 256 · 128²
    assert break_even(128, 4) == (182, 256)
