"""Grad-CAM against closed forms and finite differences."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from boltnet import BoltNet, grad_cam


def pooled_classifier():
    layers = nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(4, 3)).double()


def scaled(maps):
    return torch.stack([one.relu() / one.max() if one.max() > 0 else 0 * one for one in maps])


@pytest.mark.parametrize("classes", [None, 1, torch.tensor([2, 0])])
def test_with_average_pooling_it_is_the_class_activation_map(classes):
    """Zhou et al. (2016): the last layer's weights applied at each position."""
    model, images = pooled_classifier(), torch.randn(2, 3, 5, 7, dtype=torch.float64)
    chosen = model(images).argmax(dim=1) if classes is None else torch.as_tensor(classes).expand(2)
    expected = scaled(torch.einsum("nk,nkhw->nhw", model[4].weight[chosen], model[:2](images)))
    assert expected.max() == 1
    torch.testing.assert_close(grad_cam(model, images, classes), expected)


def test_a_named_layer_before_an_in_place_relu_matches_finite_differences():
    model, image = pooled_classifier(), torch.randn(1, 3, 4, 4, dtype=torch.float64)
    maps = model[0](image).detach()
    nudges = 1e-6 * torch.eye(4, dtype=torch.float64)[:, :, None, None]  # each moves all of one channel
    slopes = (model[1:](maps + nudges) - model[1:](maps - nudges))[:, 0] / 2e-6
    expected = scaled((slopes[:, None, None] * maps).sum(dim=1))
    torch.testing.assert_close(grad_cam(model, image, 0, "0"), expected)
    torch.testing.assert_close(grad_cam(model, image, 0, model[0]), expected)


def test_a_coarse_map_is_enlarged_over_the_evidence():
    model = nn.Sequential(nn.AvgPool2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    image = F.pad(torch.ones(1, 1, 4, 4), (12, 4, 0, 8))  # bright at rows 0 to 3, columns 12 to 15
    heat = grad_cam(model, image)
    assert heat.shape == (1, 12, 20)
    assert heat[0, :4, 12:16].max() == 1 and heat[0, 6:].max() == 0 and heat[0, :, :10].max() == 0
    assert grad_cam(model, -image).count_nonzero() == 0  # no evidence, and no 0 / 0


def test_a_side_head_that_the_logits_ignore_is_passed_over():
    class WithSideHead(nn.Module):
        def __init__(self, main):
            super().__init__()
            self.main, self.side = main, nn.Conv2d(3, 1, 1).double()

        def forward(self, images):
            return self.main(images), self.side(images)

    model, images = pooled_classifier(), torch.randn(2, 3, 5, 5, dtype=torch.float64)
    both = WithSideHead(model)
    both.register_forward_hook(lambda module, inputs, outputs: outputs[0])
    torch.testing.assert_close(grad_cam(both, images), grad_cam(model, images))
    with pytest.raises(ValueError, match="do not depend"):
        grad_cam(both, images, layer="side")


def test_the_model_is_left_as_it_was_and_may_be_frozen():
    model, images = BoltNet(2, "lite"), torch.randn(2, 3, 64, 64)
    model.head.eval()
    before = copy.deepcopy(model)
    heat = grad_cam(model, images)
    torch.testing.assert_close(model.state_dict(), before.state_dict())
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    assert all(p.grad is None for p in model.parameters()) and not any(m._forward_hooks for m in model.modules())
    model.requires_grad_(False)
    with torch.inference_mode():
        torch.testing.assert_close(grad_cam(model, images.clone()), heat)


def test_a_model_without_feature_maps_is_refused():
    with pytest.raises(ValueError, match="feature maps"):
        grad_cam(nn.Sequential(nn.Flatten(), nn.Linear(12, 2)), torch.randn(1, 3, 2, 2))


def test_the_maps_carry_no_graph_and_classes_may_come_from_inference_mode():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(4 * 3 * 3, 2))
    images = torch.randn(2, 3, 5, 5)
    with torch.inference_mode():
        classes = model(images).argmax(dim=1)
    heat = grad_cam(model, images, classes)
    assert not heat.requires_grad and torch.equal(heat, grad_cam(model, images))
