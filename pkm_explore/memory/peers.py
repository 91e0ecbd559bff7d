"""Load memories that were trained with other implementations.

Both peers number slots `i * n + j`, as we do, so a slot keeps its number. The layer that comes back is in evaluation
mode, on the device of the weights, and shares no tensor with them. Call `.train()` to train it further.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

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


def from_xlm(state_dict: StateDict, k: int = 32) -> ProductKeyMemory:
    """Load the stand-alone layer of XLM's `PKM-layer.ipynb`, with or without BatchNorm on its queries.

    A state dict does not record `knn`, so give it as `k`. Dropout is not carried over.
    """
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


def from_lucidrains(state_dict: StateDict, k: int = 32) -> ProductKeyMemory:
    """Load a `PKM` of the PyPI package `product_key_memory` 0.3.

    `pre_layernorm`, `norm_output`, `concat_values_and_combine` and `use_layernorm=False` are refused by name.
    The other options leave no trace in a state dict:

    - `topk`: give it as `k`.
    - The four dropouts: they do nothing at evaluation, and are not carried over.
    - `non_competitive_gates` and `differentiable_topk`: the layer loads, but it takes a softmax over the exact best k,
      so its outputs differ from those of a peer that had either switched on.
    """
    _check_mapping(state_dict, "from_lucidrains")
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


def _check_mapping(state_dict: StateDict, loader: str) -> None:
    if not isinstance(state_dict, Mapping):
        raise UserError(f"{loader} takes a layer's .state_dict(), not a {type(state_dict).__name__}")


def _keys_shape(state_dict: StateDict, loader: str, layout: str, halves_axis: int) -> torch.Size:
    _check_mapping(state_dict, loader)
    keys = state_dict.get("keys")
    if not isinstance(keys, Tensor):
        inside = [name.removesuffix(".keys") for name in state_dict if name.endswith(".keys")]
        hint = f", such as the one under {inside[0]!r}" if inside else ""
        raise UserError(f"{loader} found no tensor 'keys': pass the state dict of one memory layer{hint}")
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
