"""Grad-CAM against closed forms and finite differences."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from boltnet import BoltNet, grad_cam
from tests.maths.inputs import worn
from yolo_lite import YOLO, build_model
from yolo_lite.yolov8 import Head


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


def spot_detector():
    """Each cell's logit of class 0 is its mean red, and of class 1 its mean green. Its box is the cell itself."""

    class Cells(nn.Module):
        def forward(self, images):
            return [F.avg_pool2d(images, 8)]

    model = YOLO(Cells(), nn.Identity(), Head(2, [3], [8], depth=0)).requires_grad_(False)
    [boxes], [classes] = model.head.outputs("boxes"), model.head.outputs("classes")
    boxes.weight.zero_(), boxes.bias.copy_(torch.tensor([50, 50] + 14 * [0]).repeat(4))
    nn.init.dirac_(classes.weight), classes.bias.zero_()
    return model


@pytest.mark.parametrize(
    ("choice", "cell"),
    [
        ({}, (1, 6)),
        ({"classes": 1}, (3, 3)),
        ({"boxes": torch.tensor([8.0, 16, 16, 24])}, (2, 1)),
        ({"boxes": torch.tensor([[9.0, 15, 17, 23]]), "classes": 0}, (2, 1)),
    ],
)
def test_a_detectors_heat_lies_on_the_chosen_object_and_on_no_other_of_its_class(choice, cell):
    cells = torch.zeros(1, 3, 4, 8)
    cells[0, 0, 1, 6], cells[0, 0, 2, 1], cells[0, 1, 3, 3] = 1, 0.6, 0.8
    heat = grad_cam(spot_detector(), F.interpolate(cells, scale_factor=8), **choice)
    assert (F.avg_pool2d(heat, 8)[0] > 0.3).nonzero().tolist() == [list(cell)]


def test_a_detections_heat_is_each_levels_slope_times_its_maps_per_pixel():
    model, images = worn(build_model("lite", 3).double()), torch.rand(2, 3, 64, 96, dtype=torch.float64)
    for layer in model.head.outputs("boxes"):
        layer.bias.data = -torch.arange(16.0).double().repeat(4)  # small boxes, so that each cell's is its own
    maps = [level.detach().requires_grad_() for level in model.backbone(images)]
    predictions, cells = model.head(model.neck(maps)), ([0, 1], [30, 105])
    slopes = torch.autograd.grad(predictions.class_logits[cells][:, 2].sum(), maps)
    levels = [(slope * a).sum(dim=1, keepdim=True).relu() / s**2 for slope, a, s in zip(slopes, maps, (8, 16, 32))]
    wanted = scaled(sum(F.interpolate(level, (64, 96), mode="bilinear")[:, 0] for level in levels))
    torch.testing.assert_close(grad_cam(model, images, 2, boxes=predictions.boxes()[cells].detach()), wanted)


def test_a_choice_or_an_output_that_cannot_be_explained_is_refused():
    images, box = torch.rand(1, 3, 32, 32), torch.tensor([0.0, 0, 8, 8])
    with pytest.raises(ValueError, match="nothing at that box"):
        grad_cam(spot_detector(), images, boxes=box + 100)
    with pytest.raises(ValueError, match="one box"):
        grad_cam(spot_detector(), images, boxes=box.repeat(3, 1))
    with pytest.raises(ValueError, match="no boxes"):
        grad_cam(pooled_classifier(), images.double(), boxes=box)
    with pytest.raises(ValueError, match="Predictions"):
        grad_cam(build_model("lite", 2).backbone, images)
