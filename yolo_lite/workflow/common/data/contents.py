"""The files in a dataset's folder: its photos, the pictures that are none, and the rest."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.images import is_image, list_files
from yolo_lite.workflow.common.video import is_video

from .paths import ImageIndex
from .problems import Problems

NO_PHOTOS = {"SegmentationClass", "SegmentationObject", "masks", "runs"}  # folders of masks, and of trainers' plots
PREDICTED = ("detections.json", "findings.json", "progress.jsonl", "report.html")  # what `predict` leaves


class Contents:
    """The folder is walked when first asked about, which a dataset with a `data.yaml` is mostly spared."""

    def __init__(self, root: Path, problems: Problems) -> None:
        self.root, self.problems = root, problems

    @cached_property
    def files(self) -> list[Path]:
        files = []
        for file in list_files(self.root):
            if NO_PHOTOS.isdisjoint(file.parts[len(self.root.parts) : -1]):
                files.append(file)
            elif is_image(file):
                self.problems.warn("images in a folder of masks or runs, left out", file.parent)
        return files

    @cached_property
    def images(self) -> list[Path]:
        return without_drawn([file for file in self.files if is_image(file)])

    @cached_property
    def others(self) -> list[Path]:
        return [file for file in self.files if not is_image(file)]

    @cached_property
    def index(self) -> ImageIndex:
        return ImageIndex(self.root, self.images)

    @cached_property
    def wrappers(self) -> list[Path]:
        """The root, and each folder that is the only one with images in the last. Unpacking an archive adds such."""
        folders, paths = [self.root], Counter(map(self.index.folders, self.images))
        while True:
            below = Counter({path[1:]: count for path, count in paths.items() if path})
            names = {path[0] for path in paths if path}
            if len(names) != 1 or below.total() <= paths[()]:
                return folders
            folders.append(folders[-1] / names.pop())
            paths = below

    def at_top(self) -> Iterator[Path]:
        """The files that may speak for the whole dataset: in a wrapper, or in a folder of one that has no images."""
        with_images = {
            above for folder in {image.parent for image in self.images} for above in (folder, *folder.parents)
        }
        beside = {
            folder for folder in {file.parent for file in self.others} - with_images if folder.parent in self.wrappers
        }
        tops = {*self.wrappers, *beside}
        return (file for file in self.others if file.parent in tops)


def is_prediction(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in PREDICTED)


def without_drawn(images: list[Path]) -> list[Path]:
    """Without `predict`'s `pictures`, whose boxes are drawn in. It is refused if they are all that its labels have."""
    folders = {image.parent for image in images}
    above = {place for folder in folders for place in (folder, *folder.parents)}
    drawn = [place for place in sorted(above) if place.name == "pictures" and is_prediction(place.parent)]
    if not drawn:
        return images
    left_out = {folder for folder in folders if any(map(folder.is_relative_to, drawn))}
    photos = [image for image in images if image.parent not in left_out]
    for pictures in drawn:
        out = pictures.parent
        # Version 1 saved a video's frames in `images`, but not the photos.
        of_stills = (out / "labels").is_dir() and not all(is_video(file.parent) for file in list_files(out / "labels"))
        has_stills = any(folder.is_relative_to(out) and not is_video(folder) for folder in folders - left_out)
        if not photos or (of_stills and not has_stills):
            raise UserError(
                f"{pictures}: `predict` drew its boxes into these pictures, so they cannot be trained on; "
                f"use the original photos, in {out / 'images'}"
            )
    return photos
