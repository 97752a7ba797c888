"""Muon against the singular value decomposition, and the weights' average against its definition."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from yolo_lite.workflow.common.learning.optimisers import EMA, RMS, Muon, make_optimisers, orthogonalise, set_lr


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_orthogonalising_keeps_the_singular_vectors_and_brings_the_values_near_one(shape):
    u, _, v = torch.linalg.svd(torch.randn(3, *shape), full_matrices=False)
    values = u.mT @ orthogonalise(u * torch.logspace(1, -0.3, 8) @ v).float() @ v.mT  # from a spread of 20 to 1
    diagonal = values.diagonal(dim1=1, dim2=2)
    assert diagonal.min() > 0.45 and diagonal.max() < 1.55
    assert_close(values, diagonal.diag_embed(), atol=0.1, rtol=0)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_muon_is_nesterov_momentum_then_orthogonalisation_then_decay(layout):
    weights = [nn.Parameter(torch.randn(c, 4, 3, 3).contiguous(memory_format=layout)) for c in (6, 6, 5)]
    wanted, velocities = [w.detach().clone() for w in weights], [0, 0, 0]
    muon = Muon(weights, lr=0.5, momentum=0.8, weight_decay=0.2)
    for _ in range(3):
        for i, weight in enumerate(weights):
            weight.grad = torch.randn_like(weight)
            velocities[i] = 0.8 * velocities[i] + weight.grad
            update = orthogonalise((weight.grad + 0.8 * velocities[i]).flatten(1)[None]).float().view(weight.shape)
            wanted[i] = wanted[i] * (1 - 0.5 * 0.2) - 0.5 * RMS * update / update.square().mean().sqrt()
        muon.step()
    assert_close([w.detach() for w in weights], wanted, atol=0.03, rtol=0)  # steps are 0.09, maybe in bfloat16


def test_a_zero_gradient_moves_nothing():
    weight = nn.Parameter(torch.ones(4, 4))
    weight.grad = torch.zeros(4, 4)
    Muon([weight], lr=1).step()
    assert weight.eq(1).all()


def test_hidden_kernels_get_muon_and_biases_neither_muon_nor_decay():
    model = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Conv2d(4, 2, 1))
    optimisers = make_optimisers(model, [model[2]], True, 0.1, 0.9, 0.05, bias_boost=4)
    set_lr(optimisers, 0.5)
    names = {weight: name for name, weight in model.named_parameters()}
    found = {
        names[weight]: (type(optimiser).__name__, group["lr"].item(), group["weight_decay"])
        for optimiser in optimisers
        for group in optimiser.param_groups
        for weight in group["params"]
    }
    vectors = dict.fromkeys(["1.weight", "1.bias", "2.bias"], ("AdamW", 2.0, 0))
    assert found == {"0.weight": ("Muon", 0.5, 0.05), "2.weight": ("AdamW", 0.5, 0.05), **vectors}


@pytest.mark.parametrize(("horizon", "wanted"), [(0, 9), (1, 4)])
def test_the_average_runs_from_the_last_weights_to_the_mean_of_all(horizon, wanted):
    model = nn.BatchNorm1d(1)
    ema = EMA(model, horizon)
    for step, value in enumerate([1, 2, 9]):
        model.weight.data.fill_(value)
        model.running_mean.fill_(value)
        ema.update(step)
    assert [ema.model.weight.item(), ema.model.running_mean.item()] == pytest.approx([wanted, wanted])
