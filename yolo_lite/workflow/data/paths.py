"""What the names of a dataset's files and folders mean, and which file a path written on another computer names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

SPLITS = ("train", "val", "test")
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
IMAGE_FOLDERS = {"images", "image", "imgs", "img", "jpegimages"}
LABEL_FOLDERS = {"labels", "label", "annotations", "annotation", "xmls", "xml"}


@lru_cache(maxsize=1024)
def split_named(name: str) -> str | None:
    """The split that a name such as `valid`, `train2017` or `obj_Test_data` stands for."""
    named = {SPLIT_WORDS[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_WORDS}
    return named.pop() if len(named) == 1 else None


def split_of(folders: Sequence[str]) -> str | None:
    """The split that nested folders put a file in.

    A plain `train` outranks a name such as `rail_test_v2`, which may be the whole dataset's or one recording's.
    """
    plain = [SPLIT_WORDS[name.lower()] for name in folders if name.lower() in SPLIT_WORDS]
    named = plain or [split for name in folders if (split := split_named(name))]
    return named[-1] if named else None


def composed(name: str) -> str:
    """A name with its accents in one form: macOS stores é as two characters, and other systems as one."""
    return unicodedata.normalize("NFC", name)


def path_parts(written: str) -> list[str]:
    """The names in a path that was written on any system."""
    return [part for part in re.split(r"[/\\]", written) if part not in ("", ".")]


def locate(written: str, bases: Sequence[Path]) -> Path | None:
    """The file or folder that a path in `data.yaml` or in a list of images stands for.

    It is looked for under each of `bases` as written, and then without its first folders, which may be those of
    another computer. Roboflow's `../train/images` means `train/images`, so that reading comes first.
    """
    written = os.path.expanduser(written.replace("\\", "/"))
    parts = path_parts(written)
    readings = [written.removeprefix("../"), written]
    for start in range(1, len(parts)):
        if len(parts) - start <= 2 and split_named(parts[start - 1]):
            break  # `images` is not `test/images`
        readings.append("/".join(parts[start:]))
    candidates = (os.path.abspath(os.path.join(base, reading)) for reading in readings for base in bases)
    return next((Path(candidate) for candidate in candidates if os.path.exists(candidate)), None)


class ImageIndex:
    """A dataset's images by the ends of their paths, for label files that name an image but not its folder."""

    def __init__(self, root: Path, images: Iterable[Path]) -> None:
        self.root = root
        self.by_ending: defaultdict[tuple[str, ...], list[Path]] = defaultdict(list)
        for image in images:
            folders = [composed(name) for name in self.folders(image)]
            for name in (image.name, image.stem):  # VOC's lists leave the suffix out
                for start in range(len(folders) + 1):
                    self.by_ending[(*folders[start:], composed(name))].append(image)

    def folders(self, file: Path) -> tuple[str, ...]:
        """The folders between the root and a file."""
        return file.parts[len(self.root.parts) : -1]

    def find(self, written: str, listed_in: Path, split: str | None) -> Path:
        """The image whose path ends most like `written`. Among several, the one in `split` or nearest to the list."""
        parts = path_parts(composed(written))
        endings = (tuple(parts[start:]) for start in range(len(parts)))
        found = next((self.by_ending[ending] for ending in endings if ending in self.by_ending), [])
        if not found:
            raise ValueError(f"{listed_in}: its image {written:.200} is not in {self.root}")
        if len(found) == 1:
            return found[0]

        def closeness(image: Path) -> tuple[int, bool, int]:
            shared = len(Path(os.path.commonpath([image, listed_in])).parts)
            return shared, split_of(self.folders(image)) == split, -len(image.parts)

        best, second = sorted(found, key=closeness, reverse=True)[:2]
        if closeness(best) == closeness(second):
            raise ValueError(f"{listed_in}: its image {written:.200} could be {best} or {second}")
        return best
