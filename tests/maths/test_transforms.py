"""BoltNet's Eq. 1 to 8, against Pillow, torchvision and loops."""

import math

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from torchvision.transforms.v2 import functional as vision

from boltnet.transforms import Normalise, Transforms, mean_and_deviation


def warped(image, degrees=0.0, stretch=(1.0, 1.0), shift=(0.0, 0.0)):
    """The central (8, 8, 3) of a (16, 16, 3) image after the warp, in 0..255."""
    amounts = (torch.tensor([amount]) for amount in (math.radians(degrees), stretch, shift))
    return 255 * Transforms(8).warp(image[None], *amounts)[0].permute(1, 2, 0)


@pytest.fixture
def image():
    return torch.randint(256, (16, 16, 3), dtype=torch.uint8)


def assert_centre_of(result, image, levels=1e-3):
    assert_close(result, torch.tensor(np.array(image))[4:12, 4:12].float(), rtol=0, atol=levels)


def test_a_negative_stretch_is_the_flip_of_eq_1_or_2(image):
    assert_centre_of(warped(image, stretch=(-1, 1)), np.fliplr(image.numpy()))
    assert_centre_of(warped(image, stretch=(1, -1)), np.flipud(image.numpy()))


@pytest.mark.parametrize("degrees", [0, 30, -75, 90])
def test_rotation_is_eq_3_and_4(image, degrees):
    wanted = Image.fromarray(image.numpy()).rotate(degrees, Image.Resampling.BILINEAR)
    assert_centre_of(warped(image, degrees), wanted, levels=1.01)  # Pillow rounds down


def test_a_shift_and_a_stretch_choose_what_is_seen(image):
    assert_centre_of(warped(image, shift=(2 / 16, -3 / 16)), image.roll((3, -2), dims=(0, 1)).numpy())
    halved = image.float().view(16, 8, 2, 3).mean(dim=2)[4:12]
    assert_close(warped(image, stretch=(2, 1)), halved, rtol=0, atol=1e-3)


def recoloured(images, autocontrast=False, hue=0.0, light=(1.0, 1.0, 1.0)):
    amounts = torch.tensor([autocontrast] * 2), torch.tensor([hue] * 2), torch.tensor([light] * 2).T
    return Transforms(5).recolour(images, *amounts).permute(0, 3, 1, 2)


@pytest.fixture
def images():
    return 0.3 + 0.4 * torch.rand(2, 3, 5, 5)


def test_autocontrast_is_eq_5_and_leaves_a_flat_channel(images):
    images[1, 2] = 0.3
    assert_close(recoloured(images, autocontrast=True), vision.autocontrast(images))
    assert_close(recoloured(images), images)


def test_no_saturation_is_the_grey_of_eq_7(images):
    red, green, blue = images.split(1, dim=1)
    grey = 0.299 * red + 0.587 * green + 0.114 * blue
    assert_close(recoloured(images, light=(1, 1, 0.0)), grey.expand_as(images))


def test_the_colour_changes_equal_one_after_another(images):
    wanted = vision.autocontrast(images).roll(1, dims=1)  # a third of a turn takes red to green
    grey = torch.einsum("c,nchw->nhw", torch.tensor([0.299, 0.587, 0.114]), wanted)[:, None]
    wanted = grey + 0.6 * (wanted - grey)
    wanted = 1.4 * (0.5 + 0.8 * (wanted - 0.5))
    assert_close(recoloured(images, True, 2 * math.pi / 3, (1.4, 0.8, 0.6)), wanted.clamp(0, 1))


def test_erasing_is_eq_8():
    images, noise = torch.rand(2, 10, 10, 3), torch.rand(10, 10, 3)
    wanted = images.clone()
    wanted[0, 1:4, 5:9] = noise[1:4, 5:9]
    start, sides = torch.tensor([[0.1, 0.5], [0.2, 0.2]]).T, torch.tensor([[0.3, 0.4], [0, 0]]).T
    assert torch.equal(Transforms(10).erase(images, start, sides, noise), wanted)


def test_eq_6_leaves_each_channel_a_mean_of_0_and_a_deviation_of_1():
    images = torch.rand(5, 3, 4, 6) * torch.tensor([1, 0.5, 0.2])[:, None, None]
    normalised = Normalise(*mean_and_deviation(images.split(2)))(images).numpy()
    assert normalised.mean(axis=(0, 2, 3)) == pytest.approx(0, abs=1e-5)
    assert normalised.std(axis=(0, 2, 3)) == pytest.approx(1, abs=1e-5)
    assert mean_and_deviation([torch.ones(1, 3, 2, 2)])[1] == pytest.approx([1 / 255] * 3)
