"""Channel-wise distillation, the logit term, and the Distiller that applies them."""

import copy
import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pytest import approx
from torch import nn
from torch.testing import assert_close

from distill import Distiller, channel_wise_kl, logit_l2
from tests.maths import oracles
from tests.maths.inputs import double, reseed, seeds, worn

shapes, temperatures = st.tuples(*4 * [st.integers(1, 4)]), st.floats(0.25, 8)


def pair(shape=(2, 3, 4, 5), seed=0):
    reseed(seed)
    return torch.randn(2, *shape, dtype=torch.float64).unbind()


@given(shapes, temperatures, seeds)
def test_cwd_is_eq_6_and_7(shape, tau, seed):
    student, teacher = pair(shape, seed)
    wanted = oracles.channel_wise_kl(student.flatten(2).tolist(), teacher.flatten(2).tolist(), tau)
    assert channel_wise_kl(student, teacher, tau).item() == approx(wanted)
    assert wanted >= 0


def test_cwd_runs_from_the_teacher_to_the_student():
    """Missing a place that the teacher looks at costs more than looking at one too many."""
    both, one = double([[[[0.5, 0.5]]]]).log(), double([[[[0.99, 0.01]]]]).log()
    assert channel_wise_kl(one, both).item() == approx(0.5 * math.log(0.5 / 0.99) + 0.5 * math.log(0.5 / 0.01))
    assert channel_wise_kl(one, both) > channel_wise_kl(both, one)


@given(shapes, temperatures, seeds)
def test_cwd_does_not_see_a_constant_added_to_a_channel(shape, tau, seed):
    x, offsets = pair(shape, seed)
    assert channel_wise_kl(x + 100 * offsets[:, :, :1, :1], x, tau).item() == approx(0, abs=1e-10)


def test_at_a_high_temperature_cwd_is_half_the_variance_of_the_difference():
    student, teacher = pair()
    variance = (student - teacher).var(dim=(2, 3), correction=0).mean()
    assert channel_wise_kl(student, teacher, tau=1000).item() == approx(variance.item() / 2, rel=1e-3)


@given(st.lists(shapes, min_size=1, max_size=3), st.floats(0, 2), seeds)
def test_the_logit_term_is_eq_8_and_9(levels, alpha, seed):
    students, teachers = zip(*(pair(shape, seed) for shape in levels))
    errors = [
        math.dist(s.flatten().tolist(), t.flatten().tolist()) ** 2 / s.numel() for s, t in zip(students, teachers)
    ]
    assert logit_l2(students, teachers, alpha).item() == approx(alpha * sum(errors))
    assert logit_l2(students, teachers).item() == approx(0.25 * sum(errors))


@pytest.mark.parametrize("loss", [channel_wise_kl, lambda s, t: logit_l2([s], [t])], ids=["cwd", "l2"])
class TestBothTerms:
    def test_the_gradient_is_right_and_reaches_only_the_student(self, loss):
        student, teacher = (x.clone().requires_grad_() for x in pair((2, 2, 2, 2)))
        assert torch.autograd.gradcheck(lambda s: loss(s, teacher), student)
        loss(student, teacher).backward()
        assert teacher.grad is None

    @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
    def test_large_half_precision_inputs_are_computed_in_float32(self, loss, dtype):
        student, teacher = ((1000 * x).to(dtype) for x in pair())
        assert_close(loss(student, teacher), loss(student.double(), teacher.double()).float())

    def test_shapes_that_would_broadcast_are_refused(self, loss):
        with pytest.raises(ValueError, match="shape"):
            loss(torch.zeros(2, 1, 4, 4), torch.zeros(2, 3, 4, 4))


def test_a_temperature_of_zero_and_a_missing_level_are_refused():
    student, teacher = pair()
    with pytest.raises(ValueError, match="temperature"):
        channel_wise_kl(student, teacher, tau=0)
    with pytest.raises(ValueError, match="shorter"):
        logit_l2([student, student], [teacher])


def network(width):
    layers = nn.Conv2d(3, width, 3), nn.BatchNorm2d(width), nn.ReLU(inplace=True), nn.Conv2d(width, 2, 3)
    return worn(nn.Sequential(*layers).double()).train()


@pytest.fixture
def images():
    return torch.randn(4, 3, 7, 8, dtype=torch.float64)


def test_the_distiller_compares_adapted_student_maps_with_normalised_teacher_maps(images):
    student, teacher = network(4), network(6)
    distiller = Distiller(student, teacher, images[:1], features={"1": "0", "2": "2"}, logits=["3"], tau=2, alpha=0.5)
    result, cwd = distiller(images), 0
    taps = [(student[:2](images), teacher[:1](images)), (student[:3](images), teacher[:3](images))]
    for adapter, (s, t) in zip(distiller.adapters, taps, strict=True):
        variance, mean = torch.var_mean(t, dim=(0, 2, 3), keepdim=True, correction=0)
        adapted = torch.einsum("ts,nshw->nthw", adapter.weight[:, :, 0, 0], s)
        cwd += channel_wise_kl(adapted, (t - mean) / (variance + 1e-5).sqrt(), tau=2)
    assert_close((result.output, result.teacher_output), (student(images), teacher(images)))
    assert_close(result.cwd, cwd)
    assert_close(result.l2, 0.5 * (student(images) - teacher(images)).square().mean())


def test_the_distillers_defaults_are_the_papers(images):
    distiller = Distiller(network(4), network(6), images)
    assert (distiller.tau, distiller.alpha) == (1, 0.25)
    assert distiller(images).cwd == distiller(images).l2 == 0  # without taps


def test_training_moves_the_student_and_the_adapters_but_nothing_of_the_teacher(images):
    distiller = Distiller(network(4), network(6), images, features=["1"], logits=["3"]).train()
    before = copy.deepcopy(distiller.state_dict())
    optimiser, losses = torch.optim.SGD(distiller.parameters(), lr=0.1, weight_decay=0.01), []
    for _ in range(10):
        result = distiller(images)
        losses.append(result.cwd + result.l2)
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.8 * losses[0]
    assert not any(parameter.requires_grad for parameter in distiller.teacher.parameters())
    for name, tensor in distiller.state_dict().items():
        assert torch.equal(tensor, before[name]) == name.startswith("teacher."), name


def test_the_distiller_leaves_no_trace_in_either_model(images):
    student, teacher = network(4), network(6)
    student[3].eval()
    before = copy.deepcopy([student.state_dict(), teacher.state_dict()])
    distiller = Distiller(student, teacher, images, features=["1"], logits=["3"])
    assert_close([student.state_dict(), teacher.state_dict()], before)
    assert [layer.training for layer in student] == [True, True, True, False]
    distiller(images)
    with pytest.raises(RuntimeError):
        distiller(images[:, :2])
    assert not any(layer._forward_hooks for layer in student)


def test_hooks_that_are_kept_give_the_same_losses(images):
    distiller = Distiller(network(4), network(6), images, features=["1"], logits=["3"])
    wanted = [distiller(x) for x in images.chunk(2)]
    distiller.keep_hooks()
    assert_close([distiller(x) for x in images.chunk(2)], wanted)
    assert len(distiller.student[1]._forward_hooks) == 1


def test_a_tap_that_is_absent_idle_or_no_map_is_named(images):
    student, teacher = network(4).append(nn.Flatten()), network(6)
    student[0].spare = nn.Identity()
    with pytest.raises(AttributeError, match="layer9"):
        Distiller(student, teacher, images, features=["layer9"])
    with pytest.raises(ValueError, match=r"never called 0\.spare"):
        Distiller(student, teacher, images, features={"0.spare": "0"})
    with pytest.raises(ValueError, match="4 must give"):
        Distiller(student, teacher, images, features={"4": "0"})
    assert student.training


class Gives(nn.Module):
    """Gives `function` of its arguments, from the submodule `inner`."""

    def __init__(self, function):
        super().__init__()
        self.inner = nn.Identity()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.inner(self.function(*args, **kwargs))


def same(x):
    return x


def cwd_of(student, teacher, images, features=("inner",), **options):
    """CWD between two functions of the images, with adapters that change nothing."""
    distiller = Distiller(Gives(student), Gives(teacher), images, features, **options)
    for adapter in distiller.adapters:
        nn.init.dirac_(adapter.weight)
    return distiller(images).cwd.item()


def wanted_cwd(*pairs):
    total = 0
    for s, t in pairs:
        variance, mean = torch.var_mean(t, dim=(0, 2, 3), keepdim=True, correction=0)
        t = (t - mean) / (variance + 1e-5).sqrt()
        total += oracles.channel_wise_kl(s.flatten(2).tolist(), t.flatten(2).tolist(), 1)
    return approx(total)


def test_all_arguments_reach_both_models(images):
    student, teacher = Gives(lambda x, y, *, z: x[0] + y * z), Gives(lambda x, y, *, z: x[0] - y * z)
    distiller = Distiller(student, teacher, ([images], 1), ["inner"], ["inner"], example_kwargs={"z": 1})
    result = distiller([images], y=2, z=3)
    assert_close((result.output, result.teacher_output), (images + 6, images - 6))
    assert result.l2.item() == approx(0.25 * 12**2)
    assert Distiller(student, teacher)([images], 2, z=3)[2:] == (0, 0)  # without taps, no example is needed


@pytest.mark.parametrize(
    "teacher",
    [
        lambda x: [x.sin(), None, x.cos()],
        lambda x: {"b": x.cos(), "a": x.sin()},
        lambda x: {"d": x.sin(), "c": (x.cos(),)},
    ],
    ids=["a list", "the same keys", "other keys"],
)
def test_several_outputs_are_paired_by_key_or_else_in_order(images, teacher):
    wanted = wanted_cwd((images, images.sin()), (-images, images.cos()))
    assert cwd_of(lambda x: {"a": x, "b": -x}, teacher, images) == wanted


def test_brackets_pick_one_item_and_a_wrong_one_is_explained(images):
    models = lambda x: [x, -x], lambda x: {"1": x, "10": x, "pool": [x.sin()]}
    assert cwd_of(*models, images, {"inner[1]": "inner[pool][0]"}) == wanted_cwd((-images, images.sin()))
    assert cwd_of(*models, images, ["inner[1]"]) == wanted_cwd((-images, images))
    with pytest.raises(ValueError, match=r"no tensor at inner\[2\].*inner\[10\]"):
        cwd_of(*models, images, ["inner[2]"])
    with pytest.raises(ValueError, match=r"inner\[pool\]\[0\].*Name the items"):
        cwd_of(*models, images)


def channels_last(x):
    return torch.einsum("nchw->nhwc", x)


def tokens(x, prefix=5):
    cells = [x[:, :, row, column] for row in range(x.shape[2]) for column in range(x.shape[3])]
    return torch.stack([100 + cells[0]] * prefix + cells, dim=1)


@pytest.mark.parametrize("size", [(32, 32), (32, 96), (80, 48)])
@pytest.mark.parametrize("layout", [channels_last, tokens, partial(tokens, prefix=0)])
def test_tokens_and_channels_last_are_read_as_the_maps_that_they_hold(layout, size):
    def maps(x):
        return x[:, :, ::16, ::16].repeat(1, 4, 1, 1)

    images = torch.randn(2, 3, *size, dtype=torch.float64)
    wanted = wanted_cwd((maps(images), maps(images).sin()))
    for ours, theirs in [(layout, same), (same, layout), (layout, layout)]:
        assert cwd_of(lambda x, f=ours: f(maps(x)), lambda x, f=theirs: f(maps(x).sin()), images) == wanted


def test_a_layout_that_no_shape_tells_can_be_given():
    cube = torch.randn(2, 3, 3, 3, dtype=torch.float64)
    wanted = wanted_cwd((cube, cube))
    assert cwd_of(same, same, cube) == cwd_of(channels_last, same, cube, student_layout="NHWC") == wanted
    models = same, partial(tokens, prefix=40)
    assert cwd_of(*models, cube, teacher_layout=lambda x: x[:, 40:].mT.unflatten(2, (3, 3))) == wanted
    with pytest.raises(ValueError, match="teacher_layout"):
        cwd_of(*models, cube)


def test_the_teachers_maps_are_resized_to_the_students():
    images = torch.randn(2, 3, 8, 12, dtype=torch.float64)
    for height, width in [(2, 3), (16, 24)]:
        planes = [Image.fromarray(plane.float().numpy()) for plane in images.flatten(0, 1)]
        resized = [np.array(plane.resize((width, height), Image.Resampling.BILINEAR)) for plane in planes]
        target = double(np.stack(resized)).unflatten(0, (2, 3))
        assert cwd_of(lambda x, t=target: -t, same, images) == wanted_cwd((-target, target))
    assert cwd_of(lambda x: x[:, :, :1, :1], same, images[:1]) == 0  # the top of a pyramid, for one image


def test_every_kind_of_tap_compiles_as_one_graph(images):
    student, teacher = Gives(lambda x, k: [x, k * x]), Gives(lambda x, k: {"a": tokens(x), "b": x[:, :, ::2, ::2]})
    distiller = Distiller(student, teacher, (images, 1), ["inner"])
    distiller.keep_hooks()
    assert_close(torch.compile(distiller, fullgraph=True, backend="eager")(images, k=2), distiller(images, k=2))
