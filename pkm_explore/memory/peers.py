"""Load memories that were trained with other implementations.

Both peers number slots `i * n + j`, as we do, so a slot keeps its number. The layer that comes back is in evaluation
mode, on the device of the weights, and shares no tensor with them. Call `.train()` to train it further.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from pkm_explore.errors import UserError
from pkm_explore.memory.layer import ProductKeyMemory

StateDict = Mapping[str, Tensor]

BATCH_NORM = ("weight", "bias", "running_mean", "running_var")

# By the start of the names that each option adds to a state dict.
REFUSED_LUCIDRAINS_OPTIONS = {
    "pre_layernorm.": "pre_layernorm=True (a LayerNorm of the input)",
    "output_norm.": "norm_output=True (a LayerNorm of the output)",
    "norm.fn.": "use_layernorm=False (a BatchNorm with statistics for each position)",
    "maybe_concat_combine.": "concat_values_and_combine=True (unweighted sums of values, then a projection)",
}


def from_xlm(state_dict: nn.Module | StateDict, k: int | None = None) -> ProductKeyMemory:
    """Load the stand-alone layer of XLM's `PKM-layer.ipynb`, with or without BatchNorm on its queries.

    Give the layer itself, or its state dict and its `knn` as `k`. Dropout is not carried over.
    """
    state_dict, k = _weights_and_k(state_dict, k, "from_xlm", "knn")
    heads, _, n, half = _keys_shape(state_dict, "from_xlm", "(head, 2, n, d/2)", halves_axis=1)
    width = heads * 2 * half
    names = {"keys": "keys", "values.weight": "values.weight"}
    names |= {f"query_proj.0.{name}": f"query.{name}" for name in ("weight", "bias")}
    shapes: dict[str, tuple[int | None, ...]] = {
        "keys": (heads, 2, n, half),
        "values.weight": (n * n, None),
        "query_proj.0.weight": (width, None),
        "query_proj.0.bias": (width,),
    }
    normalised = any(f"query_proj.1.{name}" in state_dict for name in BATCH_NORM)
    if normalised:
        names |= {f"query_proj.1.{name}": f"query_norm.{name}" for name in BATCH_NORM}
        shapes |= {f"query_proj.1.{name}": (width,) for name in BATCH_NORM}
    _check_shapes(state_dict, "from_xlm", shapes, ignored="query_proj.1.num_batches_tracked")
    return _layer({ours: state_dict[theirs] for theirs, ours in names.items()}, k, "batch" if normalised else "none")


def from_lucidrains(state_dict: nn.Module | StateDict, k: int | None = None) -> ProductKeyMemory:
    """Load a `PKM` of the PyPI package `product_key_memory` 0.3. Options that ours lacks are refused by name.

    Give the `PKM` itself if you can. Its state dict will do, with its `topk` as `k`, but that does not show whether it
    had `non_competitive_gates`, so the softmax is then assumed.

    The four dropouts and `differentiable_topk` are not carried over. They change how the peer trains, and not its
    outputs at evaluation.
    """
    if isinstance(state_dict, nn.Module) and isinstance(getattr(state_dict, "gate_activation", None), nn.ReLU):
        raise UserError("from_lucidrains cannot represent non_competitive_gates=True (ReLU in place of the softmax)")
    state_dict, k = _weights_and_k(state_dict, k, "from_lucidrains", "topk")
    options = REFUSED_LUCIDRAINS_OPTIONS.items()
    if refused := [option for start, option in options if any(name.startswith(start) for name in state_dict)]:
        raise UserError(f"from_lucidrains cannot represent {' or '.join(refused)}")
    heads, n, _, half = _keys_shape(state_dict, "from_lucidrains", "(head, n, 2, d/2)", halves_axis=2)
    shapes = {
        "keys": (heads, n, 2, half),
        "values.weight": (n * n, None),
        "to_queries.weight": (2 * heads * half, None),
        "norm.weight": (half,),
        "norm.bias": (half,),
    }
    _check_shapes(state_dict, "from_lucidrains", shapes)
    # Its rows are ordered (half, head, dim), and ours (head, half, dim).
    query = state_dict["to_queries.weight"].unflatten(0, (2, heads, half)).transpose(0, 1).flatten(0, 2)
    weights = {
        "keys": state_dict["keys"].transpose(1, 2),
        "values.weight": state_dict["values.weight"],
        "query.weight": query,
        "query.bias": query.new_zeros(len(query)),
        # Its one LayerNorm serves every half of every head. Here each gets a copy.
        "query_norm.weight": state_dict["norm.weight"].repeat(heads, 2),
        "query_norm.bias": state_dict["norm.bias"].repeat(heads, 2),
    }
    return _layer(weights, k, "layer")


def _layer(weights: StateDict, k: int, query_norm: str) -> ProductKeyMemory:
    heads, _, n, half = weights["keys"].shape
    values, dim = weights["values.weight"], weights["query.weight"].shape[1]
    with torch.device("meta"):  # no table of random values, only to be thrown away
        layer = ProductKeyMemory(dim, n, heads, k, 2 * half, out_dim=values.shape[1], query_norm=query_norm)
    layer.to(torch.promote_types(values.dtype, torch.float32)).to_empty(device=values.device).load_state_dict(weights)
    return layer.eval()


def _weights_and_k(peer: nn.Module | StateDict, k: int | None, loader: str, their_name: str) -> tuple[StateDict, int]:
    """`their_name` is the peer's name for k. No weight records k, and a wrong one gives wrong outputs."""
    if isinstance(peer, nn.Module):
        their_k = getattr(peer, their_name, None)
        if k is not None and their_k is not None and k != their_k:
            raise UserError(f"{loader} was given k = {k}, but the layer has {their_name} = {their_k}: leave k out")
        peer, k = peer.state_dict(), their_k if k is None else k
    if not isinstance(peer, Mapping):
        raise UserError(f"{loader} takes a memory layer or its .state_dict(), not a {type(peer).__name__}")
    if not isinstance(peer.get("keys"), Tensor):
        inside = [name.removesuffix(".keys") for name in peer if name.endswith(".keys")]
        hint = f", such as the one under {inside[0]!r}" if inside else ""
        raise UserError(f"{loader} found no tensor 'keys': pass one memory layer or its state dict{hint}")
    if k is None:
        raise UserError(f"the weights do not record {their_name}, so give {loader} the layer's {their_name} as k")
    return peer, k


def _keys_shape(state_dict: StateDict, loader: str, layout: str, halves_axis: int) -> torch.Size:
    keys = state_dict["keys"]
    if keys.ndim != 4 or keys.shape[halves_axis] != 2:
        raise UserError(f"{loader} needs 'keys' of shape {layout}, not {tuple(keys.shape)}: is it another peer's?")
    return keys.shape


def _check_shapes(
    state_dict: StateDict, loader: str, shapes: Mapping[str, tuple[int | None, ...]], ignored: str | None = None
) -> None:
    """Refuse weights that would be dropped, and ones that are missing or do not fit. None stands for any size."""
    if unknown := [name for name in state_dict if name not in shapes and name != ignored]:
        raise UserError(f"{loader} cannot represent {', '.join(unknown)}")
    for name, shape in shapes.items():
        if not isinstance(state_dict.get(name), Tensor):
            raise UserError(f"{loader} found no tensor {name!r}")
        found = tuple(state_dict[name].shape)
        if len(found) != len(shape) or any(size not in (None, got) for size, got in zip(shape, found, strict=True)):
            wanted = str(shape).replace("None", "any")
            raise UserError(f"{loader} needs {name!r} of shape {wanted} to fit the keys, not {found}")
