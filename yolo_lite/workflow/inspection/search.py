"""The loop of `predict`: read, detect, follow and draw, all at once and a few frames at a time, into the journal."""

import posixpath
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from PIL import Image
from tqdm import tqdm

from yolo_lite.workflow.common.sources import Frame, Sources
from yolo_lite.workflow.common.threads import map_ahead
from yolo_lite.workflow.common.video import is_video
from yolo_lite.workflow.inference.detector import Conf, Detections, Detector, thresholds
from yolo_lite.workflow.inference.report import crop, overview

from .following import Follower
from .journal import Entry, Journal
from .labelling import FAINT, worth, write_sample
from .motion import Camera
from .pictures import Films, drawn, film_sized, frame_name, save


@dataclass
class Search:
    """`run` goes on from wherever the journal ends."""

    sources: Sources
    detector: Detector
    journal: Journal
    conf: Conf
    sequence: bool
    pictures: bool
    labels: bool

    def __post_init__(self) -> None:
        self.limits = thresholds(self.conf, self.detector.classes).tolist()
        self.numbers = numbers_in_folders(self.sources.files)
        self.films = Films(self.journal.folder / "pictures", self.numbers)
        self.following: str | None = None
        self.camera, self.follower = Camera(), Follower()

    def run(self) -> None:
        try:
            frames = self.catch_up()
            total = None if any(map(is_video, self.sources.files)) else len(self.sources.files)
            shown = tqdm(frames, total=total, initial=self.done, unit="image", leave=False, disable=None)
            noted = (self.note(frame, found) for frame, found in self.detect(shown))
            self.record(map_ahead(self.render, noted, pixels=lambda job: job[0].image.numel() // 3))
        except OSError as error:
            self.films.close(error)
            raise
        finally:
            self.films.close()

    def catch_up(self) -> Iterator[Frame]:
        """Take in what the journal holds, and return the frames that are left.

        Its last file is read again, though not searched: the camera needs the last frame, and a drawn video all.
        """
        self.done, last, start = 0, None, 0
        for key, entry in self.journal.entries():
            if last is None or entry.file != last.file:
                start = key
            self.done, last = self.done + 1, entry
            self.enter(entry.sequence)
            self.follow(entry)
        if last is None:
            return iter(self.sources)
        frames = self.sources.stream(self.sources.files[self.sources.files.index(last.file) :])
        for (_, entry), frame in zip(self.journal.entries(start), frames):
            if (frame.file, frame.number) != (entry.file, entry.number):
                raise OSError(f"cannot resume: {entry.file} no longer reads as it did")
            if self.pictures and entry.time is not None:
                self.films.add(entry.file, entry.time, drawn(film_sized(frame.image), entry, self.detector.classes))
        self.camera.move(frame.image, np.array(last.boxes).reshape(-1, 4))
        self.camera.step = last.step
        return frames

    def detect(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, Detections]]:
        waiting: deque[Frame] = deque()
        images = (waiting.append(frame) or frame.image for frame in frames)  # type: ignore[func-returns-value]
        for found in self.detector.detect(images, min(FAINT, *self.limits) if self.labels else self.conf):
            yield waiting.popleft(), found

    def note(self, frame: Frame, found: Detections) -> tuple[Frame, Entry, Detections]:
        """The frame's entry, whose crops are still empty."""
        boxes, scores, labels = (found[name].tolist() for name in ("boxes", "scores", "labels"))
        kept = [index for index, label in enumerate(labels) if scores[index] >= self.limits[label]]
        boxes, scores, labels = ([values[index] for index in kept] for values in (boxes, scores, labels))
        _, height, width = frame.image.shape
        entry = Entry(frame.file, frame.number, frame.time, (height, width), boxes, scores, labels)
        if frame.number is None and self.sequence:
            entry.sequence, entry.frame = posixpath.dirname(frame.file), self.numbers[frame.file]
        elif frame.number is not None and (self.sequence or frame.time is not None):
            entry.sequence, entry.frame = frame.file, frame.number
        self.enter(entry.sequence)
        if entry.sequence is not None:
            entry.step = self.camera.move(frame.image, np.array(boxes).reshape(-1, 4))
        entry.crops = dict.fromkeys(self.follow(entry), b"")
        return frame, entry, found

    def enter(self, sequence: str | None) -> None:
        if sequence != self.following:
            self.following, self.camera, self.follower = sequence, Camera(), Follower()

    def follow(self, entry: Entry) -> Iterable[int]:
        """The detections that may become a finding's view. Only they are worth a crop."""
        self.follower.settle()  # the findings themselves come from the journal, later
        return range(len(entry.boxes)) if entry.sequence is None else entry.follow(self.follower)

    def render(self, job: tuple[Frame, Entry, Detections]) -> tuple[Entry, Image.Image | None]:
        """On any thread: fill in the entry, and write the frame's own files. A video's frame is returned drawn."""
        frame, entry, found = job
        folder, classes = self.journal.folder, self.detector.classes
        image = frame.image if frame.time is None or not (self.pictures or entry.crops) else film_sized(frame.image)
        if entry.crops:
            entry.crops = {index: crop(frame.image, entry.boxes[index]) for index in entry.crops}
            entry.overview = overview(image)
        if self.labels and (frame.time is None or entry.boxes):
            entry.lesson = write_sample(folder, self.sources.root, frame, entry), *worth(found)
        if self.pictures and frame.time is None:
            name = save(drawn(image, entry, classes), folder / "pictures", frame_name(frame), self.numbers)
            entry.picture = f"pictures/{name}"
        return entry, drawn(image, entry, classes) if self.pictures and frame.time is not None else None

    def record(self, rendered: Iterator[tuple[Entry, Image.Image | None]]) -> None:
        reported = 0
        with self.journal.reopen() as file, closing(rendered):  # type: ignore[type-var]
            for entry, picture in rendered:
                if picture is None or entry.time is None:
                    self.films.close()  # a video's is whole before the journal goes on to another file
                else:
                    self.films.add(entry.file, entry.time, picture)
                entry.failures = self.sources.failures[reported:]
                reported += len(entry.failures)
                file.write(entry.line())
                file.flush()


def numbers_in_folders(files: Iterable[str]) -> dict[str, int]:
    """Each file's place among those of its folder, from 0."""
    counts: Counter[str] = Counter()
    numbers = {}
    for file in files:
        numbers[file] = counts[folder := posixpath.dirname(file)]
        counts[folder] += not is_video(file)
    return numbers
