import math

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

from pkm_explore.analysis.evaluation import evaluate
from pkm_explore.analysis.slot_usage import Usage, weight_by_slot


@pytest.mark.parametrize("tokens", [0, 1, 40])
def test_the_tally_matches_a_loop(tokens):
    slots, weights, expected = torch.randint(9, (tokens, 2, 3)), torch.rand(tokens, 2, 3), [0.0] * 12
    for slot, weight in zip(slots.flatten().tolist(), weights.flatten().tolist(), strict=True):
        expected[slot] += weight
    assert weight_by_slot(slots, weights, 12).tolist() == pytest.approx(expected)


def test_usage_worked_by_hand():
    totals = weight_by_slot(torch.tensor([1, 3, 1]), torch.tensor([0.25, 0.5, 0.25]), 8)
    assert Usage.of(totals) == pytest.approx((0.25, math.log(4), 6))


class DeviceWithoutFloat64(TorchFunctionMode):
    """Pretends that the weights, and all that is computed from them, are on such a device until `.cpu()` is called."""

    def __init__(self, network):
        super().__init__()
        self.on_device = WeakTensorKeyDictionary(dict.fromkeys(network.parameters()))

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function is torch.Tensor.cpu:
            return result.clone()
        if any(isinstance(part, torch.Tensor) and part in self.on_device for part in tree_leaves((args, kwargs))):
            for part in tree_leaves(result):
                if isinstance(part, torch.Tensor):
                    assert part.dtype != torch.float64, function
                    self.on_device[part] = None
        return result


def test_evaluation_needs_no_float64_on_the_device(tiny):
    text = ["The ferry leaves at nine."]
    expected = evaluate(tiny.core, text)
    with DeviceWithoutFloat64(tiny.core.network):
        assert evaluate(tiny.core, text) == expected
        with pytest.raises(AssertionError):
            next(tiny.core.network.parameters()).sum().double()
