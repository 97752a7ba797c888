"""However `predict` ends, its files are whole, and `--resume` ends as if it had never stopped."""

import errno
import io
import itertools
import json
import os
import re
import shutil
import signal
import sys
import threading
from pathlib import Path

import av
import pytest

from tests.workflow.dataset_files import save, write
from tests.workflow.detectors import find_rectangles
from tests.workflow.passes import WEIGHTS, exact_weights, film, predict, read, refusal, track, write_video

__all__ = ["exact_weights"]

FLAGS = ["in", "--sequence", "--labels", "--coco"]


@pytest.fixture(autouse=True)
def survey(tmp_path, monkeypatch, exact_weights):
    """Six frames as photos, a video of ten, and one more photo."""
    frames = film(track([0, 1, 0, 0, 1]), [0, 15, 30, 45, 60, 75, 60, 45, 60, 80])
    for number, frame in enumerate(frames[:6]):
        save(frame, tmp_path / f"in/a/{number}.png")
    write_video("in/b.mov", frames)
    save(frames[0], tmp_path / "in/c.png")
    exact_weights.batch_pixels = 1
    monkeypatch.setattr("yolo_lite.workflow.common.threads.CHUNK_ITEMS", 1)  # or these few frames would go as one


def contents(out):
    """Every file of a run, but for the report's date. An encoder's threads may change a video's bytes."""
    files = {path.relative_to(out).as_posix(): path.read_bytes() for path in Path(out).rglob("*") if path.is_file()}
    with av.open(io.BytesIO(files["pictures/b.mov.mp4"])) as video:
        files["pictures/b.mov.mp4"] = [frame.time for frame in video.decode()]
    return files | {"report.html": re.sub(rb'"date":"[^"]*"', b"", files["report.html"])}


def at_frame(exact_weights, number, action):
    """Do `action` when the network gets that frame. Returns a count of the frames that it gets."""
    count = itertools.count()

    def network(batch, _conf):
        if next(count) == number:
            action()
        return find_rectangles(batch)

    exact_weights.network = network
    return count


def assert_whole(out):
    for table in Path(out).glob("*.json"):
        json.loads(table.read_bytes())
    assert all(page.read_bytes().rstrip().endswith((b"</html>", b"</script>")) for page in Path(out).glob("*.html"))
    assert all(table.read_bytes().endswith(b"\r\n") for table in Path(out).glob("*.csv"))


@pytest.mark.parametrize(("name", "frame"), [("SIGINT", 7), ("SIGTERM", 12), ("SIGHUP", 16)])
def test_a_signal_leaves_what_was_found_and_only_the_rest_is_searched_on_resuming(exact_weights, name, frame):
    if (number := getattr(signal, name, None)) is None or signal.getsignal(number) == signal.SIG_IGN:
        pytest.skip(f"{name} does not reach this process")
    everything = predict(*FLAGS, out="unbroken")
    at_frame(exact_weights, frame, lambda: signal.raise_signal(number))
    with pytest.raises(SystemExit, match=str(128 + number)):
        predict(*FLAGS)
    assert read("findings") and read() == everything[: len(read())]
    assert b'"finished":false' in Path("out/report.html").read_bytes()
    done = len({(row["file"], row.get("frame")) for row in read()})

    searched = at_frame(exact_weights, None, None)
    predict(*FLAGS, "--resume")
    assert next(searched) == 17 - done and contents("out") == contents("unbroken")


def test_resuming_after_a_kill_that_cut_a_line(exact_weights):
    at_frame(exact_weights, 16, lambda: os.mkdir("killed") or shutil.copy("out/progress.jsonl", "killed"))
    predict(*FLAGS)
    for folder in ("images", "labels", "pictures/a"):
        shutil.copytree(f"out/{folder}", f"killed/{folder}")
    os.truncate("killed/progress.jsonl", os.path.getsize("killed/progress.jsonl") - 100)
    predict(*FLAGS, "--resume", out="killed")
    assert contents("killed") == contents("out")


def test_an_interrupt_at_any_line_leaves_whole_files_and_can_be_resumed():
    def run(out, stop_at=None):
        lines = itertools.count()

        def trace(frame, event, _):
            if event == "line" and next(lines) == stop_at:
                raise KeyboardInterrupt
            return trace if re.search(r"inspection|inference.predict|common.files", frame.f_code.co_filename) else None

        tracer = sys.gettrace()
        sys.settrace(trace)
        try:
            predict(*FLAGS, out=out)
        finally:
            sys.settrace(tracer)
        return next(lines)

    run("warm")  # imports
    total, expected = run("unbroken"), contents("unbroken")
    for line in range(total - 3, 0, -(total // int(os.environ.get("STOPS", 8)))):
        with pytest.raises(SystemExit, match="130"):
            run(f"out{line}", line)
        assert_whole(f"out{line}")
        predict(*FLAGS, "--resume", out=f"out{line}")
        assert contents(f"out{line}") == expected, line


class Filling(io.FileIO):
    """A file on a disk that has only so many bytes left."""

    room, lock = 0, threading.Lock()  # pictures are written on several threads

    def write(self, data):
        with self.lock:
            if len(data) and not Filling.room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            Filling.room -= (count := super().write(bytes(data)[: Filling.room]))
        return count


@pytest.mark.parametrize("share", [0.1, 0.4, 0.6, 0.99])
def test_a_full_disk_leaves_no_cut_file_and_can_be_resumed(monkeypatch, capsys, share):
    def open_filling(path, mode="r", *more, real=Path.open, **options):
        return io.BufferedWriter(Filling(path, mode)) if mode in ("wb", "ab") else real(path, mode, *more, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_filling)
        Filling.room = 10**9
        predict(*FLAGS, out="unbroken")
        Filling.room = int(share * (10**9 - Filling.room))
        assert "No space left" in refusal(capsys, *FLAGS, "--out", "out")
    assert_whole("out")
    assert not [*Path("out").rglob("*.partial")] and not Path("out/report.html").exists()
    predict(*FLAGS, "--resume")
    assert contents("out") == contents("unbroken")


def test_resuming_refuses_other_weights_sources_or_settings_and_remembers_unreadable_files(exact_weights, capsys):
    write(Path("in/a/0-broken.png"), "no image")
    at_frame(exact_weights, 14, lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        predict(*FLAGS)
    exact_weights.network, again = find_rectangles, [*FLAGS, "--out", "out", "--resume"]
    assert "add --resume" in refusal(capsys, *again[:-1])
    assert "conf was 0.25 and is now 0.5" in refusal(capsys, *again, "--conf", "0.5")
    assert "source was '9 files" in refusal(capsys, "in/a", *again[1:])
    Path(WEIGHTS).write_text("other weights")
    assert "weights was" in refusal(capsys, *again)
    Path(WEIGHTS).write_text("some weights")
    assert "1 of 9 files could not be read" in refusal(capsys, *again)
    assert "0-broken.png" in Path("out/report.html").read_text("utf-8")


def test_resuming_starts_a_new_run_and_leaves_a_finished_one_alone(capsys):
    predict(*FLAGS, "--resume")
    corrected = write(Path("out/labels/c.txt"), "corrected")
    predict(*FLAGS, "--resume")
    assert "finished already" in capsys.readouterr().out and corrected.read_text() == "corrected"
