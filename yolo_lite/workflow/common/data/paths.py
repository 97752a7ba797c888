"""What the names of a dataset's files and folders mean, and which file a path written on another computer names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import unquote

from yolo_lite.workflow.common.errors import UserError

SPLITS = ("train", "val", "test")
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
IMAGE_FOLDERS = {"images", "image", "imgs", "img", "jpegimages"}
LABEL_FOLDERS = {"labels", "label", "annotations", "annotation", "xmls", "xml", "jsons", "json"}
_FILLERS = IMAGE_FOLDERS | LABEL_FOLDERS | {"obj", "data", "dataset", "set", "split", "instances", "coco"}


@lru_cache(maxsize=1024)
def split_named(name: str, loosely: bool = False) -> str | None:
    """The split that a name such as `valid`, `train2017` or `obj_Test_data` stands for; `loosely`, `clips_val` too."""
    words = set(re.findall(r"[^\W\d_]+", name.lower()))
    named = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    return named.pop() if len(named) == 1 and (loosely or words <= _FILLERS.union(SPLIT_WORDS)) else None


def splits_named(paths: Iterable[tuple[str, ...]]) -> dict[tuple[str, ...], str | None]:
    """The split that each path's innermost telling name stands for, if any.

    `clips_train` counts only beside another split's name, since on a railway `train_wheels` may be just a subject.
    """

    def innermost(path: tuple[str, ...], loosely: bool) -> str | None:
        return next(filter(None, (split_named(name, loosely) for name in reversed(path))), None)

    strict = {path: innermost(path, loosely=False) for path in set(paths)}
    loose = {path: split or innermost(path, loosely=True) for path, split in strict.items()}
    found = set(loose.values()) - {None}
    return loose if "train" in found and len(found) > 1 else strict


def composed(name: str) -> str:
    """A name with its accents in one form: macOS stores é as two characters, and other systems as one."""
    return unicodedata.normalize("NFC", name)


def short_name(file: Path, root: Path) -> str:
    """A file's path from the dataset's folder, if it is in there."""
    return (file.relative_to(root) if file.is_relative_to(root) else file).as_posix()


def path_parts(written: str) -> list[str]:
    """The names in a path that was written on any system. No real path is as long as the part that is looked at."""
    return [part for part in re.split(r"[/\\]", written[-4096:]) if part not in ("", ".")]


def address_path(address: str) -> str:
    """The file in a web address, which for Label Studio's local files follows `?d=`."""
    return address.partition("?d=")[2].partition("&")[0] or address.partition("?")[0]


def upload_name(name: str) -> str:
    """What a web server keeps of a file's name: no spaces, and few marks."""
    return re.sub(r"[^-\w.]", "", composed(name).replace(" ", "_"))


def names_before_upload(written: str) -> list[str]:
    """The `upload_name`s that a name may stand for if Label Studio percent-encoded it or put a hash in front."""
    name = re.split(r"[/\\]|\?d=", unquote(written))[-1]
    plain = re.sub(r"^[0-9a-f]{8}(-|__)", "", name)
    return [upload_name(each) for each in dict.fromkeys((name, plain))] if "%" in written or plain != name else []


def locate(written: str, bases: Sequence[Path]) -> Path | None:
    """The file or folder that a path in `data.yaml` or in a list of images stands for."""
    return next((Path(place) for place in places_for(written, bases) if os.path.exists(place)), None)


def places_for(written: str, bases: Sequence[Path]) -> Iterator[str]:
    """Where a path may lead, the likeliest first.

    It is looked for under each of `bases` as written, and then without its first folders, which may be those of
    another computer. Roboflow's `../train/images` means `train/images`, so that reading comes first.
    """
    written = os.path.expanduser(written.replace("\\", "/"))
    parts = path_parts(written)
    readings = [written[3:], written] if re.fullmatch(r"\.\./(train|valid|test)/images", written) else [written]
    for start in range(1, len(parts)):
        if len(parts) - start <= 2 and split_named(parts[start - 1]):
            break  # `images` is not `test/images`
        readings.append("/".join(parts[start:]))
    return (os.path.abspath(os.path.join(base, reading)) for reading in readings for base in bases)


class ImageIndex:
    """A dataset's images by the ends of their paths, for label files that name an image but not its folder."""

    def __init__(self, root: Path, images: Sequence[Path]) -> None:
        self.root, self.images = root, images
        self.named = splits_named(map(self.folders, images))
        self.by_ending: defaultdict[tuple[str, ...], list[Path]] = defaultdict(list)
        for image in images:
            folders = [composed(name) for name in self.folders(image)]
            for name in (image.name, image.stem):  # VOC's lists leave the suffix out
                for start in range(len(folders) + 1):
                    self.by_ending[(*folders[start:], composed(name))].append(image)

    @cached_property
    def by_upload_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for image in self.images:
            found[upload_name(image.name)].append(image)
        return found

    def folders(self, file: Path) -> tuple[str, ...]:
        """The folders between the root and a file."""
        return file.parts[len(self.root.parts) : -1]

    def split(self, image: Path) -> str | None:
        """The split that an image's folders put it in."""
        return self.named[self.folders(image)]

    def find(self, written: str, listed_in: Path, split: str | None) -> Path:
        """The image whose path ends most like `written`. Among several, the one in `split` or nearest to the list."""
        readings = (path_parts(composed(reading)) for reading in (written, unquote(written)))
        endings = (tuple(parts[start:]) for parts in readings for start in range(len(parts)))
        found = next(filter(None, map(self.by_ending.get, endings)), None)
        found = found or next(
            filter(None, (self.by_upload_name.get(name) for name in names_before_upload(written))), None
        )
        if not found:
            raise UserError(f"{listed_in}: its image {written:.200} is not in {self.root}")
        if len(found) == 1:
            return found[0]

        def closeness(image: Path) -> tuple[int, bool, int]:
            shared = len(Path(os.path.commonpath([image, listed_in])).parts)
            return shared, self.split(image) == split, -len(image.parts)

        best, second = sorted(found, key=closeness, reverse=True)[:2]
        if closeness(best) == closeness(second):
            raise UserError(f"{listed_in}: its image {written:.200} could be {best} or {second}")
        return best
