"""A two-dimensional map on which slots with similar values lie close together."""

import warnings

import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.products import linear

MOST_FITTED, NEIGHBOURS, REGIONS = 16_384, 15, 24


def lay_out(values: Tensor, slot_weights: Tensor) -> tuple[Tensor, Tensor]:
    """Positions (slot, 2) by UMAP of the values' directions, and the region (slot,) in which each lies.

    UMAP is fitted to the most-read slots. In a larger memory each other slot goes beside the fitted one most like it.
    """
    directions = F.normalize(values, dim=1)
    fitted = slot_weights.argsort(descending=True, stable=True)[:MOST_FITTED]
    landmarks = directions[fitted]
    found = _umap(landmarks) if len(fitted) > NEIGHBOURS else F.pad(landmarks, (0, 1))[:, :2]
    regions = _regions(found)
    positions, region_of = torch.empty(len(values), 2), torch.empty(len(values), dtype=torch.uint8)
    if len(fitted) < len(values):
        nearest = torch.cat([linear(chunk, landmarks).argmax(1) for chunk in directions.split(256)])
        jitter = torch.randn(len(values), 2, generator=torch.Generator().manual_seed(0)) * 0.01 * found.std()
        positions, region_of = found[nearest] + jitter, regions[nearest]
    positions[fitted], region_of[fitted] = found, regions
    return positions, region_of


def _umap(directions: Tensor) -> Tensor:
    # Exact neighbours: at this size a matrix product is quicker than compiling UMAP's approximate search.
    nearest = [linear(chunk, directions).topk(NEIGHBOURS) for chunk in directions.split(256)]
    similarities, neighbours = (torch.cat(column) for column in zip(*nearest, strict=True))
    distances, threads = (1 - similarities).clamp(min=0), torch.get_num_threads()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about features of UMAP that are not used here
        from umap import UMAP

        known = (neighbours.numpy(), distances.numpy())
        umap = UMAP(NEIGHBOURS, metric="cosine", init="pca", n_epochs=200, precomputed_knn=known, random_state=0)
        umap.force_approximation_algorithm = True  # or a small memory's neighbours would be searched again
        positions = umap.fit_transform(directions.numpy())
    torch.set_num_threads(threads)  # numba has reset it, through the OpenMP that they share
    return torch.from_numpy(positions).nan_to_num()


def _regions(positions: Tensor) -> Tensor:
    from scipy.cluster.vq import kmeans2

    count = min(REGIONS, max(1, len(positions.unique(dim=0)) // 16))
    _, regions = kmeans2(positions.numpy(), count, iter=50, minit="++", rng=0)
    return torch.from_numpy(regions).unique(return_inverse=True)[1].to(torch.uint8)  # so that none is empty
