"""BoltNet against the paper's figures, and its gate against loops."""

import math
import statistics

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from boltnet import BoltNet, SqueezeExcite
from tests.maths.inputs import worn


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def squeeze_excite_by_loops(block, u):
    """Eq. 13 and 14 for one image, in Python floats."""
    w2, b2, w1, b1 = (p.tolist() for p in (*block.reduce.parameters(), *block.expand.parameters()))
    z = [sum(map(sum, channel)) / (len(channel) * len(channel[0])) for channel in u]
    hidden = [max(sum(w * value for w, value in zip(row, z)) + b, 0) for row, b in zip(w2, b2)]
    s = [1 / (1 + math.exp(-sum(w * value for w, value in zip(row, hidden)) - b)) for row, b in zip(w1, b1)]
    return [[[gate * value for value in row] for row in channel] for gate, channel in zip(s, u)]


@given(channels=st.integers(1, 6), hidden=st.none() | st.integers(1, 4), h=st.integers(1, 4), w=st.integers(1, 4))
def test_squeeze_excite_matches_loops(channels, hidden, h, w):
    block, u = SqueezeExcite(channels, hidden).double(), 3 * torch.randn(2, channels, h, w, dtype=torch.float64)
    expected = [squeeze_excite_by_loops(block, image) for image in u.tolist()]
    torch.testing.assert_close(block(u), torch.tensor(expected, dtype=torch.float64))


def test_squeeze_excite_gradient():
    u = torch.randn(2, 4, 2, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(SqueezeExcite(4, 3).double(), u)


@pytest.mark.parametrize(("preset", "parameters"), [("paper", 3_213_530), ("se", 3_213_557)])
def test_parameter_counts(preset, parameters):
    assert count(BoltNet(2, preset)) == parameters
    assert count(BoltNet(5, preset)) == parameters + 3 * 51


def test_paper_is_the_network_that_the_paper_describes():
    model, images = worn(BoltNet()), torch.randn(1, 3, 224, 224)
    conv1, norm1, conv2, norm2, *linear = (m for m in model.modules() if list(m.parameters(recurse=False)))
    assert [count(m) for m in (conv1, norm1, conv2, norm2, *linear)] == [140, 10, 506, 22, 3_207_700, 5_050, 102]
    assert [m.p for m in model.modules() if isinstance(m, nn.Dropout)] == [0.1, 0.1, 0.1]
    x = F.max_pool2d(norm1(conv1(images)).relu(), 2)
    assert x.shape == (1, 5, 111, 111)
    x = F.max_pool2d(norm2(conv2(x / 2)).relu(), 2).flatten(1)
    assert x.shape == (1, 32_076)
    torch.testing.assert_close(model(images), linear[2](linear[1](linear[0](x).relu()).relu()))


def test_batch_normalisation_in_training_is_eq_9_to_12():
    norm, x = worn(BoltNet().features[1].double()).train(), 3 * torch.randn(4, 5, 2, 3, dtype=torch.float64) + 1
    for inputs, outputs, gamma, beta in zip(x.unbind(1), norm(x).unbind(1), norm.weight.tolist(), norm.bias.tolist()):
        values = inputs.flatten().tolist()
        mean, variance = statistics.fmean(values), statistics.pvariance(values)
        wanted = [gamma * (value - mean) / math.sqrt(variance + 1e-5) + beta for value in values]
        assert outputs.flatten().tolist() == pytest.approx(wanted)


def test_lite_is_small_and_takes_any_size():
    assert count(BoltNet(2, "lite")) <= 100_000
    for shape in [(224, 224), (33, 70)]:
        assert BoltNet(7, "lite")(torch.randn(2, 3, *shape)).shape == (2, 7)


def test_lites_gates_take_part_in_learning():
    model = BoltNet(2, "lite")
    F.cross_entropy(model(torch.randn(4, 3, 48, 48)), torch.tensor([0, 1, 0, 1])).backward()
    gates = [module for module in model.modules() if isinstance(module, SqueezeExcite)]
    assert gates and all(p.grad.abs().sum() > 0 for p in nn.ModuleList(gates).parameters())


def test_an_unknown_preset_is_refused():
    with pytest.raises(ValueError, match="paper, se, lite"):
        BoltNet(2, "large")
