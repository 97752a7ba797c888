"""Every frame and page of the sources comes once, in order, as a viewer shows it."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from tests.workflow.dataset_files import save, texture, write
from yolo_lite import Sources, as_image
from yolo_lite.workflow.common import sources as module
from yolo_lite.workflow.common import video as video_module
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.images import image_shape


def flat(level, size=(32, 16)):
    return Image.new("RGB", size, (level,) * 3)


def seen(frames):
    """Each frame's file, number, and level in fives."""
    return [(frame.file, frame.number, round(frame.image.float().mean().item() / 5)) for frame in frames]


def write_video(path, pictures, codec="libx264", prepare=lambda stream: None, shift=0, muxer=None, **options):
    with av.open(path, "w", options=muxer) as video:
        stream = video.add_stream(codec, 10, options, width=pictures[0].width, height=pictures[0].height)
        stream.codec_context.pix_fmt = "rgb24" if codec == "png" else "yuv420p"
        prepare(stream)
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame.from_image(picture)
            frame.pts = number + shift
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    return path


def write_pages(path, pages):
    """From (picture, NewSubfileType) pairs."""
    first, *others = copies = [picture.copy() for picture, _ in pages]
    for copy, (_, kind) in zip(copies, pages):
        copy.encoderinfo = {"tiffinfo": {254: kind}}
    first.save(path, "TIFF", save_all=True, append_images=others)
    return path


def test_numbers_in_names_are_in_order(tmp_path):
    names = ["day2/9.png", "day2/010.png", "day10/1.png", "frame1.png", "frame2.png", "frame10.png"]
    for name in names:
        write(tmp_path / name, b"")
    assert Sources([tmp_path]).files == Sources([f"{tmp_path}/**/*.png"]).files == names


def test_going_on_after_any_frame_gives_the_rest(tmp_path):
    save(flat(5), tmp_path / "a.png")
    write_pages(tmp_path / "b.tif", [(flat(10), 0), (flat(15), 0)])
    write_video(tmp_path / "c.mp4", [flat(20), flat(25), flat(30)])
    flat(35).save(tmp_path / "d.gif", save_all=True, append_images=[flat(40)])
    sources = Sources([tmp_path])
    whole = seen(sources)
    assert [row[1:] for row in whole] == list(zip([None, 0, 1, 0, 1, 2, 0, 1], range(1, 9)))
    assert [frame.time for frame in sources] == [None] * 3 + [0, 0.1, 0.2] + [None] * 2
    write(tmp_path / "a.png", b"an earlier file is not opened")
    for place, (file, number, _) in enumerate(whole):
        assert seen(sources.after(file, number)) == whole[place + 1 :]
    assert seen(sources.after("c.mp4")) == whole[-2:] and not sources.failures
    with pytest.raises(UserError, match=r"gone\.png"):
        list(sources.after("gone.png"))


def test_previews_and_masks_are_not_pages(tmp_path):
    preview, mask = (flat(0, (8, 4)), 1), (Image.new("1", (32, 16)), 4)
    one = write_pages(tmp_path / "one.tif", [preview, (flat(5), 0), mask])
    two = write_pages(tmp_path / "two.tif", [(flat(10), 2), preview, (flat(15, (9, 9)).convert("L"), 2), preview])
    flat(20).save(tmp_path / "with-preview.jpg", "MPO", save_all=True, append_images=[preview[0]])
    expected = [("one.tif", None, 1), ("two.tif", 0, 2), ("two.tif", 1, 3), ("with-preview.jpg", None, 4)]
    assert seen(Sources([tmp_path])) == expected and image_shape(one) == (16, 32)
    for read in (as_image, image_shape):  # as a dataset reads it, whose labels could be of either page
        with pytest.raises(UserError, match=r"two\.tif.*2 pages"):
            read(two)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("lost", [500, 1650])  # part of the last page's pixels, or its header too
def test_a_cut_stack_keeps_its_first_pages(tmp_path, lost):
    file = write_pages(tmp_path / "a.tif", [(flat(5 * n), 0) for n in range(3)])
    sources = Sources([write(file, file.read_bytes()[:-lost])])
    assert seen(sources) == [("a.tif", 0, 0), ("a.tif", 1, 1)]
    assert "a.tif" in sources.failures[0] and "page 2" in sources.failures[0]


def test_large_images_are_not_read_ahead(tmp_path, monkeypatch):
    read = []
    monkeypatch.setattr("yolo_lite.workflow.common.threads.CHUNK_PIXELS", 100)
    monkeypatch.setattr("yolo_lite.workflow.common.threads.LARGE", 100)
    monkeypatch.setattr(module, "read_image", read.append)
    for count, _ in enumerate(Sources([save(flat(0), tmp_path / f"{n}.png") for n in range(6)]), start=1):
        assert len(read) == count
    assert count == 6


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("bad", [11, 15, 37])
def test_a_bad_packet_costs_only_the_frames_up_to_the_next_key_frame(tmp_path, monkeypatch, threads, bad):
    file = write_video(tmp_path / "a.mp4", [flat(5 * n) for n in range(40)], g="5", sc_threshold="0", qp="1")
    with av.open(file) as video:
        place = [packet.pos for packet in video.demux()][bad]
    content = file.read_bytes()
    sources = Sources([write(file, content[:place] + b"\x7f\xff\xff\xff" + content[place + 4 :])])
    monkeypatch.setattr(video_module, "THREADS", threads)
    found = seen(sources)
    assert set(found) >= {("a.mp4", n, n) for n in range(40) if n // 5 != bad // 5}
    assert len(sources.failures) == 1 and "a.mp4: the video is damaged" in sources.failures[0]


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_video_is_turned_and_mirrored_as_its_matrix_says(tmp_path, degrees, mirrored):
    stored = texture(0, (30, 16))
    file = write_video(tmp_path / "a.mov", [stored] * 2, "png", lambda s: s.set_display_rotation(degrees, mirrored))
    shown = np.rot90(stored, degrees // 90)  # anticlockwise, and then the mirror
    for frame in Sources([file]):
        assert np.array_equal(frame.image.permute(1, 2, 0), shown[:, ::-1] if mirrored else shown)
    assert frame.number == 1


@pytest.mark.parametrize(("degrees", "shape"), [(0, (16, 48)), (90, (48, 16))])
def test_oblong_pixels_are_made_square(tmp_path, degrees, shape):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        stream.set_display_rotation(degrees)

    [frame] = Sources([write_video(tmp_path / "a.mp4", [flat(100)], prepare=prepare)])
    assert frame.image.shape[1:] == shape and seen([frame]) == [("a.mp4", 0, 20)]


def test_a_trimmed_mp4_is_whole(tmp_path):
    """Its edit list hides the first 25 frames, which its header still counts."""
    pictures, muxer = [flat(5 * n) for n in range(30)], {"video_track_timescale": "10"}
    sources = Sources([write_video(tmp_path / "a.mp4", pictures, shift=-25, muxer=muxer, qp="1")])
    assert seen(sources) == [("a.mp4", n, 25 + n) for n in range(5)] and not sources.failures


@pytest.mark.parametrize("suffix", ["avi", "mkv", "ts", "h264"])
def test_frames_that_are_stored_out_of_order_get_their_own_times(tmp_path, suffix):
    frames = list(Sources([write_video(tmp_path / f"a.{suffix}", [flat(5 * n) for n in range(12)], qp="1")]))
    assert [row[1:] for row in seen(frames)] == [(n, n) for n in range(12)]
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) / 10)


def test_twelve_bits_in_a_16_bit_video(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as video:
        stream = video.add_stream("ffv1", 10, width=32, height=16, pix_fmt="gray16le")
        video.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((16, 32), 3212, np.uint16), "gray16le")))
        video.mux(stream.encode())
    assert seen(Sources([tmp_path])) == [("a.mkv", 0, 40)]
