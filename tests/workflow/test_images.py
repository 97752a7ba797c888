"""Every way of storing a picture gives the same upright RGB pixels."""

import io
import itertools
import struct
import tracemalloc
import zlib

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from tests.workflow.dataset_files import save, texture, write
from yolo_lite import as_image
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


@pytest.mark.parametrize("mode", ["L", "I;16", "RGBA"])
@pytest.mark.parametrize("orientation", range(5, 9))
def test_a_plain_tiff_stored_on_its_side(tmp_path, mode, orientation):
    stored = Image.fromarray(GREY * np.uint16(257)) if mode == "I;16" else Image.fromarray(GREY).convert(mode)
    file = save(stored, tmp_path / "a.tif", tiffinfo={0x0112: orientation})
    upright = {5: GREY.T, 6: np.rot90(GREY, -1), 7: GREY[::-1, ::-1].T, 8: np.rot90(GREY)}[orientation]
    with Image.open(file) as opened:
        for source in (file, opened):
            assert np.array_equal(pixels(read_image(source))[..., 0], upright)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_large_image_is_the_same_band_by_band(orientation):
    stored = Image.fromarray(np.random.default_rng(0).integers(0, 256, (1100, 1000), dtype=np.uint8))
    stored.getexif()[0x0112] = orientation
    assert np.array_equal(read_image(stored)[1], ImageOps.exif_transpose(stored))


def test_a_large_image_is_copied_out_of_pillow_only_once():
    image = Image.new("RGB", (20_000, 600))
    tracemalloc.start()
    size = read_image(image).numel()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size < peak < 1.3 * size


def tiff(data, shape, bits=16, order="<", photometric=1, deflate=False):
    """A TIFF of one strip, written from its specification, since Pillow writes none of these."""
    data = zlib.compress(data) if deflate else data
    tags = {256: shape[1], 257: shape[0], 258: bits, 259: 8 if deflate else 1, 262: photometric, 273: 8}
    tags |= {277: 3 if photometric == 2 else 1, 278: shape[0], 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return header + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def deepened(values, bits):
    return np.rint(values * ((2**bits - 1) / 255)).astype(np.uint16)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_cameras_bits_fill_the_range_in_files_and_arrays(tmp_path, bits):
    grey = deepened(GREY, bits)
    sources = [save(Image.fromarray(grey), tmp_path / f"a.{suffix}") for suffix in ("png", "tif", "pgm")]
    sources += [grey, grey.astype(">u2"), torch.from_numpy(grey), np.dstack([grey, np.full_like(grey, 65535)])]
    inverted = (2**bits - 1 - grey).astype("<u2").tobytes()
    sources.append(write(tmp_path / "white-is-zero.tif", tiff(inverted, GREY.shape, photometric=0)))
    for source in sources:
        assert (pixels(as_image(source)) == GREY[..., None]).all()


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_a_colour_cameras_too(tmp_path, bits):
    colour = np.dstack([GREY, GREY[::-1], GREY // 2])
    deep = deepened(colour, bits)
    encoder = av.CodecContext.create("png", "w")
    encoder.height, encoder.width, encoder.pix_fmt = *GREY.shape, "rgb48be"
    files = [bytes(encoder.encode(av.VideoFrame.from_ndarray(deep, "rgb48le"))[0])]
    for order, deflate in itertools.product("<>", (False, True)):
        files.append(tiff(deep.astype(f"{order}u2").tobytes(), GREY.shape, 16, order, 2, deflate))
    for content in files:
        for source in (write(tmp_path / "a.tif", content), Image.open(io.BytesIO(content)), deep):
            assert np.array_equal(pixels(as_image(source)), colour)


def test_a_dark_picture_of_known_depth_stays_dark(tmp_path):
    dark = GREY // 8
    twelve = deepened(dark, 12)
    packed = bytes.fromhex("".join(f"{value:03x}" for value in twelve.ravel()))
    for source in (
        write(tmp_path / "a.tif", tiff(packed, GREY.shape, bits=12)),
        write(tmp_path / "a.pgm", b"P5 20 12 4095 " + twelve.astype(">u2").tobytes()),
        deepened(dark, 16),
    ):
        assert (pixels(as_image(source)) == dark[..., None]).all()
