"""Continuous top-k: weights that do not jump when a slot enters or leaves the best k."""

from torch import Tensor


def continuous_softmax(scores: Tensor) -> Tensor:
    """Weights for the best k of k + 1 sorted scores, each in proportion to exp(score) − exp(runner-up's score).

    A slot's weight is thus zero when it changes places with the runner-up. Where all k + 1 tie, no weights that sum
    to 1 could be continuous, so within a thousandth of such a tie they fade to zero together.
    """
    exponentials = (scores - scores[..., :1]).exp()
    leads = exponentials[..., :-1] - exponentials[..., -1:]
    return leads / leads.sum(-1, keepdim=True).clamp(min=1e-3)
