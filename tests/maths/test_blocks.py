"""The blocks: each against its definition, and `fuse` against the unfolded block."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from tests.maths.inputs import BLOCKS, reseed, seeds, worn
from yolo_lite import blocks
from yolo_lite.blocks import fuse

sides, widths, strides = st.integers(1, 9), st.integers(1, 5), st.integers(1, 2)


def maps(channels, height=5, width=7):
    return torch.randn(2, channels, height, width, dtype=torch.float64)


def normalised(x, norm):
    mean, var, gamma, beta = (t[:, None, None] for t in (norm.running_mean, norm.running_var, norm.weight, norm.bias))
    return gamma * (x - mean) / (var + 1e-3).sqrt() + beta


def silu(x):
    return x / (1 + (-x).exp())


def cat(*parts):
    return torch.cat(parts, dim=1)


@pytest.mark.parametrize("name", BLOCKS)
@settings(max_examples=4)
@given(batch=st.integers(1, 3), height=sides, width=sides)
def test_a_block_keeps_any_shape_and_folds_exactly(name, batch, height, width):
    block, x = worn(BLOCKS[name]().double()), torch.randn(batch, 8, height, width, dtype=torch.float64)
    folded = fuse(block)
    assert block(x).shape == x.shape
    assert_close(folded(x), block(x))
    assert not any(isinstance(module, nn.BatchNorm2d) for module in folded.modules())


@pytest.mark.parametrize("name", BLOCKS)
def test_every_parameter_of_a_block_gets_a_gradient(name):
    block = worn(BLOCKS[name]().double())
    block(maps(8)).square().sum().backward()
    assert all(parameter.grad.any() for parameter in block.parameters())


@given(widths, widths, st.sampled_from([1, 3, 5]), strides, sides, sides)
def test_conv_is_a_same_padded_convolution_batchnorm_and_silu(c_in, c_out, kernel, stride, height, width):
    conv, x = worn(blocks.Conv(c_in, c_out, kernel, stride).double()), maps(c_in, height, width)
    same = F.conv2d(x, conv.conv.weight, padding="same")[:, :, ::stride, ::stride]
    assert_close(conv(x), silu(normalised(same, conv.norm)))
    assert_close(fuse(conv)(x), conv(x))


def test_yolov5s_6x6_stem_halves_an_image_exactly():
    stem, x = worn(blocks.Conv(3, 4, kernel=6, stride=2).double()), maps(3, 8, 12)
    assert stem(x).shape == (2, 4, 4, 6)
    assert_close(fuse(stem)(x), stem(x))


def test_batchnorm_moves_three_hundredths_of_the_way_to_a_batchs_mean():
    conv, x = blocks.Conv(3, 4).double(), maps(3)
    conv(x)
    assert_close(conv.norm.running_mean, 0.03 * conv.conv(x).mean(dim=(0, 2, 3)))


@pytest.mark.parametrize("kind", [blocks.C2f, blocks.C2fHet])
@pytest.mark.parametrize("residual", [False, True])
def test_c2f_merges_both_halves_and_every_step_of_a_chain_from_the_second(kind, residual):
    c2f, x = worn(kind(6, 8, n=2, residual=residual).double()), maps(6)
    a, b = c2f.split(x)[:, :4], c2f.split(x)[:, 4:]
    c = c2f.blocks[0].second(c2f.blocks[0].first(b)) + residual * b
    d = c2f.blocks[1].second(c2f.blocks[1].first(c)) + residual * c
    assert_close(c2f(x), c2f.merge(cat(a, b, c, d)))


def test_sppf_equals_pools_of_5_9_and_13_side_by_side():
    sppf, x = worn(blocks.SPPF(4, 6).double()), maps(4, 15, 17)
    pools = [F.max_pool2d(sppf.reduce(x), size, stride=1, padding=size // 2) for size in (1, 5, 9, 13)]
    assert_close(sppf(x), sppf.merge(cat(*pools)))


def test_grn_scales_each_channel_by_its_norm_over_the_mean_norm():
    grn, x = worn(blocks.GRN(3).double()), torch.randn(2, 4, 5, 3, dtype=torch.float64)
    for image, output in zip(x, grn(x)):
        g = [image[:, :, c].square().sum().sqrt() for c in range(3)]
        for c in range(3):
            wanted = grn.gamma[c] * image[:, :, c] * g[c] / (sum(g) / 3 + 1e-6) + grn.beta[c] + image[:, :, c]
            assert_close(output[:, :, c], wanted)
    assert torch.autograd.gradcheck(grn, x[:1, :2, :2].clone().requires_grad_())


def test_grn_starts_as_the_identity():
    x = torch.randn(2, 4, 5, 3)
    assert torch.equal(blocks.GRN(3)(x), x)


def test_grn_is_finite_at_zero_and_where_its_norm_overflows_float16():
    grn, zero = worn(blocks.GRN(3)), torch.zeros(1, 4, 4, 3, requires_grad=True)
    grn(zero).sum().backward()
    assert zero.grad.isfinite().all() and grn.gamma.grad.isfinite().all()
    large = torch.full((1, 40, 40, 3), 2000.0)  # a norm of 80,000
    assert_close(grn(large.half()), grn(large).half(), rtol=2e-3, atol=0)


def test_convnext_is_depthwise_layernorm_expand_gelu_grn_project_and_a_residual():
    block, x = worn(blocks.ConvNeXtV2Block(3).double()), maps(3)
    y = F.conv2d(x, block.depthwise.weight, block.depthwise.bias, padding="same", groups=3).movedim(1, -1)
    y = (y - y.mean(-1, keepdim=True)) / (y.var(-1, keepdim=True, correction=0) + 1e-6).sqrt()
    y = block.expand(y * block.norm.weight + block.norm.bias)
    y = block.project(block.grn(y * (1 + torch.erf(y / 2**0.5)) / 2))
    assert_close(block(x), x + y.movedim(-1, 1))


def test_drop_path_skips_whole_images_in_training_and_keeps_the_expectation():
    block, x = blocks.ConvNeXtV2Block(2, drop_path=0.25), torch.randn(400, 2, 2, 3)
    branch, dropped = block.eval()(x) - x, block.train()(x) - x
    skipped = (dropped == 0).flatten(1).all(dim=1)
    assert 70 < skipped.sum() < 130
    assert_close(dropped[~skipped], branch[~skipped] / 0.75)


@given(widths, widths, strides, sides, sides, seeds)
def test_repconv_sums_its_branches_and_folds_into_one_3x3_convolution(c_in, c_out, stride, height, width, seed):
    reseed(seed)
    for rep in (blocks.RepConv(c_in, c_out, stride), blocks.RepConv(c_in, c_in, stride)):
        rep, x = worn(rep.double()), maps(c_in, height, width)
        total = normalised(F.conv2d(x, rep.conv3.weight, stride=stride, padding=1), rep.norm3)
        total = total + normalised(F.conv2d(x, rep.conv1.weight, stride=stride), rep.norm1)
        if total.shape[1] == c_in and stride == 1:
            total = total + normalised(x, rep.identity)
        assert_close(rep(x), silu(total))
        kernel, bias = fuse(rep).parameters()
        assert_close(F.conv2d(x, kernel, bias, stride, padding=1), total)
        assert_close(fuse(rep)(x), rep(x))


def rep_conv(x, weights, name):
    """A RepConv from its definition and the state dict alone. The oracles below run none of the blocks' code."""
    branches = {"norm3": convolved(x, weights, f"{name}.conv3"), "norm1": convolved(x, weights, f"{name}.conv1")}
    if branches["norm3"].shape == x.shape:
        branches["identity"] = x
    return silu(sum(normalised(y, saved_norm(weights, f"{name}.{norm}")) for norm, y in branches.items()))


def convolved(x, weights, name):
    return F.conv2d(x, weights[f"{name}.weight"], padding="same")


def saved_norm(weights, name):
    fields = ("running_mean", "running_var", "weight", "bias")
    return SimpleNamespace(**{field: weights[f"{name}.{field}"] for field in fields})


def sizes(block):
    """Each convolution's (inputs, outputs, side), sorted."""
    convs = [layer for layer in block.modules() if isinstance(layer, nn.Conv2d)]
    return sorted((conv.in_channels, conv.out_channels, conv.kernel_size[0]) for conv in convs)


def reach(block, channels):
    """How many positions away an input still changes an output."""
    x = maps(channels, 1, 15).requires_grad_()
    block(x)[..., 0].sum().backward()
    return x.grad.abs().sum(dim=(0, 1, 2)).nonzero().max()


def test_rcs_convolves_the_second_half_and_shuffles_in_two_groups():
    rcs, x = worn(blocks.RCS(6).double()), maps(6)
    assert torch.equal(rcs(x)[:, 0::2], x[:, :3])
    assert_close(rcs(x)[:, 1::2], rep_conv(x[:, 3:], rcs.state_dict(), "conv"))


def test_rcs_osa_aggregates_three_depths_at_once():
    osa, x = worn(blocks.RCSOSA(6, 8).double()), maps(6)
    weights = osa.state_dict()
    depths = [rep_conv(x, weights, "reduce")]
    for name in ("first", "second"):
        changed = rep_conv(depths[-1][:, 2:], weights, f"{name}.conv")
        depths.append(F.channel_shuffle(cat(depths[-1][:, :2], changed), groups=2))
    assert_close(osa(x), rep_conv(cat(*depths), weights, "merge"))
    assert sizes(fuse(osa)) == [(2, 2, 3), (2, 2, 3), (6, 4, 3), (12, 8, 3)] and reach(osa, 6) == 4


def bep_unit(x, weights, name):
    return rep_conv(rep_conv(x, weights, f"{name}.first"), weights, f"{name}.second") + weights[f"{name}.alpha"] * x


def test_a_bep_unit_adds_its_input_times_a_scalar_that_starts_at_one():
    unit, x = blocks.BepUnit(4).double(), maps(4)
    assert unit.alpha.tolist() == [1]
    assert_close(worn(unit)(x), bep_unit(x, unit.state_dict(prefix="unit."), "unit"))
    assert sizes(fuse(unit)) == [(4, 4, 3), (4, 4, 3)] and reach(unit, 4) == 2


def test_efficient_rep_merges_a_chain_of_bep_units_with_a_bypass():
    stage, x = worn(blocks.EfficientRep(6, 8, n=2).double()), maps(6)
    weights = stage.state_dict()

    def conv(x, name):
        return silu(normalised(convolved(x, weights, f"{name}.conv"), saved_norm(weights, f"{name}.norm")))

    chain = bep_unit(bep_unit(conv(x, "entry"), weights, "body.0"), weights, "body.1")
    assert_close(stage(x), conv(cat(chain, conv(x, "bypass")), "merge"))
    assert sizes(fuse(stage)) == [*4 * [(4, 4, 3)], (6, 4, 1), (6, 4, 1), (8, 8, 1)] and reach(stage, 6) == 4


@given(st.integers(1, 4), st.integers(1, 3), st.integers(1, 9), sides, sides)
def test_hetconv_is_a_dense_convolution_masked_to_a_rotating_share_of_3x3_kernels(p, share, c_out, height, width):
    c_in = p * share
    het, x = blocks.HetConv(c_in, c_out, p).double(), maps(c_in, height, width)
    dense = torch.zeros(c_out, c_in, 3, 3, dtype=torch.float64)
    for j in range(c_out):
        spatial, pointwise = iter(het.spatial[j]), iter(het.pointwise[j])
        for c in range(c_in):
            if c % p == j % p:
                dense[j, c] = next(spatial)
            else:
                dense[j, c, 1, 1] = next(pointwise).squeeze()
    assert_close(het(x), F.conv2d(x, dense, padding="same"))
    weights = sum(parameter.numel() for parameter in het.parameters())
    assert weights == dense.count_nonzero() == round(c_in * c_out * (9 / p + 1 - 1 / p))


def test_hetconv_starts_with_an_ordinary_convolutions_gain():
    het, ordinary = blocks.HetConv(64, 128).dense_kernel(), nn.Conv2d(64, 128, 3).weight
    assert het.norm().item() == pytest.approx(ordinary.norm().item(), rel=0.015)


def test_widths_that_cannot_be_split_are_refused():
    with pytest.raises(ValueError, match="multiples of p = 4"):
        blocks.HetConv(6, 8, p=4)
    with pytest.raises(ValueError, match="odd"):
        blocks.RCS(5)


def test_fuse_gives_an_eval_mode_copy_and_leaves_the_original_alone():
    model, x = worn(nn.Sequential(blocks.RepConv(3, 3), nn.Dropout()).double()).train(), maps(3)
    folded = fuse(model)
    assert model.training and isinstance(model[0], blocks.RepConv)
    assert_close(folded(x), model.eval()(x))
    assert_close(fuse(folded)(x), folded(x))
