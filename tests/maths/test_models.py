"""The graphs: their sizes, their wiring, and what their heads mean."""

import math
from functools import cache

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from torch import nn
from torch.testing import assert_close

from distill.tap import Tap
from tests.maths import oracles
from tests.maths.inputs import as_cells, double, random_predictions, worn
from yolo_lite import build_model, fuse
from yolo_lite.blocks import Bottleneck, HetConv
from yolo_lite.models import CHANGES
from yolo_lite.yolov8 import Head

PARAMETERS = {
    "yolov8n": 3_011_612,
    "yolov8n-t": 3_966_830,
    "yolov8n-s": 2_692_124,
    "yolov3-tiny": 12_134_168,
    "yolov5s": 9_123_724,
}
each_graph = pytest.mark.parametrize("name", PARAMETERS)
multiples_of_32 = st.sampled_from([32, 64, 96])


@cache
def graph(name):
    return worn(build_model(name, num_classes=4)).requires_grad_(False)


def size(model):
    return sum(parameter.numel() for parameter in model.parameters())


def cat(*parts):
    return torch.cat(parts, dim=1)


def twice(x):
    return x.repeat_interleave(2, dim=2).repeat_interleave(2, dim=3)


@each_graph
def test_a_graph_has_its_parameter_count(name):
    assert size(graph(name)) == PARAMETERS[name]


def test_the_class_branch_widens_with_the_classes_up_to_100():
    assert size(build_model("yolov8n", num_classes=1)) == PARAMETERS["yolov8n"] - 3 * 3 * (64 + 1)
    assert size(build_model("yolov8n", num_classes=80)) == 3_157_184
    assert Head(500, widths=[64], strides=[8]).classes[0][-1].in_channels == 100


@pytest.mark.parametrize(("name", "gflops"), [("yolov8n", 8.09), ("yolov8n-t", 10.96), ("yolov8n-s", 7.30)])
def test_a_folded_graph_has_its_gflops_at_640_pixels(name, gflops):
    model, multiply_adds = fuse(graph(name)), []

    def count(layer, _inputs, output):
        weights = layer.weight.count_nonzero()  # HetConv's zeros cost nothing in the paper's reckoning
        multiply_adds.append(weights * output.numel() / len(layer.weight))

    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(count)
    model(torch.rand(1, 3, 32, 32))
    assert 2 * sum(multiply_adds).item() * (640 / 32) ** 2 / 1e9 == approx(gflops, abs=0.01)


@pytest.mark.parametrize(("change", "stages"), list(zip(CHANGES, [{"stage2"}, {"stage3", "stage4"}, {"stage5"}])))
def test_each_of_the_teachers_changes_switches_on_alone(change, stages):
    for name, layer in build_model(f"yolov8n+{change}", num_classes=4).backbone.named_children():
        source = graph("yolov8n-t" if name in stages else "yolov8n")
        assert repr(layer) == repr(source.backbone.get_submodule(name))


def test_the_student_has_hetconv_in_the_three_deeper_stages():
    homes = [name.split(".")[1] for name, layer in graph("yolov8n-s").named_modules() if isinstance(layer, HetConv)]
    assert homes == 4 * ["stage3"] + 4 * ["stage4"] + 2 * ["stage5"]


@each_graph
def test_bottlenecks_are_residual_in_the_backbone_and_not_in_the_neck(name):
    for path, layer in graph(name).named_modules():
        if isinstance(layer, Bottleneck):
            assert layer.residual == path.startswith("backbone"), path


@each_graph
@settings(max_examples=3)
@given(batch=st.integers(1, 2), height=multiples_of_32, width=multiples_of_32)
def test_a_graph_predicts_once_for_every_cell_of_any_image(name, batch, height, width):
    cells = torch.tensor(oracles.grid(height, width, (16, 32) if name == "yolov3-tiny" else (8, 16, 32)))
    predictions = graph(name)(torch.rand(batch, 3, height, width))
    assert predictions.box_logits.shape == (batch, len(cells), 4, 16)
    assert predictions.class_logits.shape == (batch, len(cells), 4)
    assert torch.equal(cat(predictions.centres, predictions.strides), cells)


@each_graph
def test_fuse_leaves_a_graphs_outputs_unchanged(name):
    model, images = graph(name), torch.rand(2, 3, 32, 64)
    folded = fuse(model)
    assert_close(folded(images), model(images), rtol=1e-4, atol=1e-4)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in folded.modules())


@pytest.mark.parametrize("name", ["yolov8n", "yolov8n-t", "yolov8n-s", "lite"])
@pytest.mark.parametrize(("activation", "kind"), [("relu", nn.ReLU), ("hardswish", nn.Hardswish), ("silu", nn.SiLU)])
def test_a_graph_of_other_widths_and_another_activation_folds_exactly(name, activation, kind):
    arguments = {"widths": (8, 24, 16, 40), "activation": activation}
    model, images = worn(build_model(name, 3, **arguments).double()), torch.rand(1, 3, 32, 64, dtype=torch.float64)
    folded = fuse(model)
    assert_close(folded(images), model(images), rtol=1e-10, atol=1e-10)
    assert {type(layer) for layer in folded.modules()} & {nn.ReLU, nn.Hardswish, nn.SiLU, nn.BatchNorm2d} == {kind}
    assert [level.shape[1] for level in model.backbone(images)] == [24, 16, 40] and folded.arguments == arguments


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *[(name, {"widths": (8, 24, 16, 40), "activation": "relu"}) for name in ("yolov8n-t", "yolov8n-s", "lite")],
        *[(name, {}) for name in ("yolov8n", "yolov3-tiny", "yolov5s")],
    ],
)
def test_a_graph_declares_its_taps_and_outputs_by_stride(name, arguments):
    model = fuse(worn(build_model(name, 4, **arguments)) if arguments else graph(name)).requires_grad_(False)
    images, features, logits = torch.rand(1, 3, 32, 64), model.feature_taps(), model.logit_taps()
    predictions, maps = Tap(model, list(features.values()))(images)
    assert list(features) == list(logits) == predictions.strides.unique().tolist()
    for stride, level, scores in zip(features, maps, Tap(model, list(logits.values()))(images)[1]):
        assert level.shape[2:] == (32 // stride, 64 // stride)
        assert torch.equal(scores.flatten(2).mT, predictions.class_logits[:, predictions.strides[:, 0] == stride])

    for kind, field in [("classes", "class_logits"), ("boxes", "box_logits")]:
        for layer in model.head.outputs(kind):
            layer.bias += 1
        assert_close(getattr(model(images), field), getattr(predictions, field) + 1)


def test_yolov8n_is_wired_as_its_layer_table():
    model, images = graph("yolov8n"), torch.rand(1, 3, 64, 96)
    b, n = model.backbone, model.neck
    layer4 = b.stage3(b.down3(b.stage2(b.down2(b.stem(images)))))
    layer6 = b.stage4(b.down4(layer4))
    layer9 = b.pool(b.stage5(b.down5(layer6)))
    layer12 = n.mid4(cat(twice(layer9), layer6))
    layer15 = n.out3(cat(twice(layer12), layer4))
    layer18 = n.out4(cat(n.down4(layer15), layer12))
    layer21 = n.out5(cat(n.down5(layer18), layer9))
    assert_close(model(images), model.head([layer15, layer18, layer21]))


def test_yolov3_tiny_is_wired_as_its_layer_table():
    model, images = graph("yolov3-tiny"), torch.rand(1, 3, 64, 96)
    b, n, x = model.backbone, model.neck, images
    for conv in b.convs[:4]:
        x = F.max_pool2d(conv(x), 2)
    a = b.convs[4](x)
    x = nn.ZeroPad2d((0, 1, 0, 1))(b.conv512(F.max_pool2d(a, 2)))
    top = n.reduce(b.conv1024(F.max_pool2d(x, 2, stride=1)))
    assert_close(model(images), model.head([n.out4(cat(twice(n.lateral(top)), a)), n.out5(top)]))


def test_yolov5s_is_wired_as_its_layer_table():
    model, images = graph("yolov5s"), torch.rand(1, 3, 64, 96)
    b, n = model.backbone, model.neck
    bottlenecks = [layer for layer in model.modules() if isinstance(layer, Bottleneck)]
    assert {(layer.first.conv.kernel_size, layer.second.conv.kernel_size) for layer in bottlenecks} == {
        ((1, 1), (3, 3))
    }
    stride8 = b.levels[1](b.levels[0](b.stem(images)))
    stride16 = b.levels[2](stride8)
    x = n.mid5(b.pool(b.levels[3](stride16)))
    y = n.mid4(cat(twice(x), stride16))
    p3 = n.out3(cat(twice(y), stride8))
    p4 = n.out4(cat(n.down4(p3), y))
    assert_close(model(images), model.head([p3, p4, n.out5(cat(n.down5(p4), x))]))


def test_a_cells_logits_are_the_branches_outputs_at_its_place():
    head, maps = worn(Head(3, widths=(4, 6), strides=(8, 16))), [torch.randn(1, 4, 4, 6), torch.randn(1, 6, 2, 3)]
    boxes, classes = ([layer(x)[0] for layer, x in zip(branches, maps)] for branches in (head.boxes, head.classes))
    for cell in as_cells(head(maps))[0]:
        level, row, column = (8, 16).index(cell.stride), int(cell.y // cell.stride), int(cell.x // cell.stride)
        assert cell.box_logits == [side.tolist() for side in boxes[level][:, row, column].split(16)]
        assert cell.class_logits == classes[level][:, row, column].tolist()


def test_a_fresh_head_expects_five_objects_a_level_in_640_pixels():
    head = Head(4, widths=(8, 8), strides=(8, 32)).eval()
    predictions = head([torch.zeros(1, 8, 1, 1), torch.zeros(1, 8, 1, 1)])
    assert (predictions.box_logits == 1).all()
    assert predictions.class_logits.flatten().tolist() == approx(
        4 * [math.log(5 / 4 / 80**2)] + 4 * [math.log(5 / 4 / 20**2)]
    )


def test_a_side_is_the_expectation_of_its_bins_and_a_score_is_a_sigmoid():
    predictions = random_predictions(1, (32, 64))
    (cells,) = as_cells(predictions)
    assert_close(predictions.boxes()[0], double([oracles.decode(cell) for cell in cells]))
    assert_close(predictions.scores()[0], double([list(map(oracles.sigmoid, cell.class_logits)) for cell in cells]))


def test_under_autocast_boxes_and_scores_stay_float32():
    with torch.autocast("cpu", torch.bfloat16):
        predictions = Head(2, widths=[4], strides=[8])([torch.randn(1, 4, 2, 300)])
        assert predictions.boxes().dtype == predictions.scores().dtype == torch.float32
    assert_close(predictions.boxes(), predictions._replace(box_logits=predictions.box_logits.float()).boxes())
    assert predictions.centres[-1].tolist() == [2396, 12]  # which bfloat16 cannot hold


def test_an_unknown_name_or_no_classes_is_refused():
    with pytest.raises(ValueError, match="choose from yolov8n"):
        build_model("yolov9", num_classes=4)
    with pytest.raises(ValueError, match="at least one class"):
        build_model("yolov8n", num_classes=0)
