"""Every way of storing a picture gives the same upright RGB pixels."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from tests.workflow.dataset_files import save, texture, write
from yolo_lite.workflow.common.images import (
    fit_shape,
    image_shape,
    list_images,
    read_image,
    read_reduced,
    read_thumbnail,
    resize,
)

GREY = np.arange(240, dtype=np.uint8).reshape(12, 20)


def pixels(tensor):
    return tensor.permute(1, 2, 0).numpy().astype(int)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        *((f"{mode}.png", Image.fromarray(GREY).convert(mode)) for mode in ("L", "LA", "P", "RGB", "RGBA")),
        *((f"16.{suffix}", Image.fromarray(GREY.astype(np.uint16) * 257)) for suffix in ("png", "tif", "pgm")),
        ("cmyk.tif", Image.fromarray(GREY).convert("CMYK")),
        ("float.tif", Image.fromarray(GREY.astype(np.float32) / 255)),
        ("扣件 é.BMP", Image.fromarray(GREY)),
    ],
)
def test_modes_and_formats(tmp_path, name, image):
    for source in (save(image, tmp_path / name), image):
        read = read_image(source)
        assert read.dtype == torch.uint8 and read.permute(1, 2, 0).is_contiguous()
        assert (pixels(read) == GREY[..., None]).all()


@pytest.mark.filterwarnings("error")
def test_colours_survive_cmyk_and_a_transparent_palette(tmp_path):
    colour = Image.new("RGB", (8, 8), (200, 30, 90))
    files = [
        save(colour.convert("CMYK"), tmp_path / "a.jpg", quality=100),
        save(colour.quantize(), tmp_path / "a.png", transparency=bytes([128])),
    ]
    for file in files:
        assert np.abs(pixels(read_image(file)) - (200, 30, 90)).max() <= 2


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, suffix, orientation):
    stored = texture(0, (24, 16)).convert("L").convert("RGB")  # lossy formats would blur colours
    stored.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(stored)
    file = save(
        stored, tmp_path / f"a.{suffix}", exif=stored.getexif(), **({} if suffix == "tif" else {"quality": 100})
    )
    assert image_shape(file) == read_reduced(file, 4)[1] == (upright.height, upright.width)
    with Image.open(file) as opened:
        for source in (file, opened):
            assert np.abs(pixels(read_image(source)) - np.asarray(upright)).mean() < 2
    expected = upright.convert("L").resize((16, 16), Image.Resampling.BILINEAR)
    assert np.abs(read_thumbnail(file, 16).astype(int) - np.asarray(expected)).mean() < 3


def test_damaged_exif_does_not_cost_the_photo(tmp_path):
    file = save(texture(0, (24, 16)), tmp_path / "a.png", exif=b"Exif\0\0nonsense")
    assert read_image(file).shape == (3, 16, 24)


def test_a_reduced_read_keeps_twice_the_size_and_the_same_picture(tmp_path):
    file = save(texture(0, (640, 320)), tmp_path / "a.jpg", quality=95)
    image, shape = read_reduced(file, 64)
    assert (image.shape, shape) == ((3, 80, 160), (320, 640))
    assert np.abs(pixels(resize(image, 32, 64)) - pixels(resize(read_image(file), 32, 64))).mean() < 2


def test_resize_agrees_with_pillow():
    image = texture(0, (90, 60))
    for height, width in ((20, 31), (100, 120), (1, 1)):
        expected = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
        assert np.abs(pixels(resize(read_image(image).contiguous(), height, width)) - expected).max() <= 1
    assert fit_shape(300, 400, 100) == (75, 100) and fit_shape(5000, 1, 100) == (100, 1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "webp"])
def test_a_truncated_file_is_refused_by_name(tmp_path, suffix):
    file = save(texture(0), tmp_path / f"cut.{suffix}")
    write(file, file.read_bytes()[:-300])
    for read in (read_image, lambda file: read_reduced(file, 1)):
        with pytest.raises(ValueError, match=rf"cut\.{suffix}"):
            read(file)


def test_other_refusals(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone\.jpg"):
        read_image(tmp_path / "gone.jpg")
    with pytest.raises(ValueError, match=r"heat\.tif.*outside 0 to 1"):
        read_image(save(Image.fromarray(GREY.astype(np.float32)), tmp_path / "heat.tif"))
    with pytest.raises(ValueError, match="format that cannot be read"):  # Pillow would hand it to Ghostscript
        read_image(save(texture(0), tmp_path / "script.jpg", format="EPS"))


def test_listing_leaves_out_clutter_but_not_undecodable_photos(tmp_path):
    for name in ("b.JPG", "a/z.png", "c.HEIC", "._b.jpg", ".cache/x.jpg", "__MACOSX/b.jpg", "Thumbs.db", "b.txt"):
        write(tmp_path / name, b"")
    assert list_images(tmp_path) == [tmp_path / name for name in ("a/z.png", "b.JPG", "c.HEIC")]


def test_listing_follows_links_but_not_loops(tmp_path):
    write(tmp_path / "elsewhere/a.jpg", b"")
    (tmp_path / "set").mkdir()
    try:
        (tmp_path / "set/linked").symlink_to(tmp_path / "elsewhere")
        (tmp_path / "set/loop").symlink_to(tmp_path / "set")
    except OSError:
        pytest.skip("this account may not make links")
    assert list_images(tmp_path / "set") == [tmp_path / "set/linked/a.jpg"]
