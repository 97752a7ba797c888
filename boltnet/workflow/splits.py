"""Training, validation and test splits that share no photo, nor a copy of one."""

import hashlib
import json
import logging
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from yolo_lite.workflow.common.copies.matching import match_copies
from yolo_lite.workflow.common.data.splits import RECORD, SAME_SET
from yolo_lite.workflow.common.errors import UserError

from .photos import Photo, Photos

log = logging.getLogger(__name__)

HELD_OUT = 0.15  # of each class, for each split that has to be made
FEW_COPIES = 5  # this many images of one photo are taken as copies, however small their class


def make_splits(photos: Photos, seed: int) -> tuple[Photos, dict[str, Any]]:
    """All three splits, and a record of the photos that were moved or left out to get them."""
    if "train" not in photos.splits:
        raise UserError(f"{photos.root}: it has no labelled training images")
    paths = {name: [photo.path for photo in photos.splits.get(name, [])] for name in ("test", "val", "train")}
    original = find_copies(list(paths.values()), photos)
    given = own_splits({name: {original[path] for path in split} for name, split in paths.items()})
    held_out = [path for name in given for path in paths[name]]
    if missing := [name for name in ("test", "val") if name not in given]:  # now copies within training matter too
        original = find_copies([held_out, *([path] for path in paths["train"])], photos)

    taken = {original[path] for path in held_out}
    left_out = [photo for photo in photos.splits["train"] if original[photo.path] in taken]
    if left_out:
        log.warning("Left out of training, as copies of validation or test photos: %d (see %s)", len(left_out), RECORD)
    together = defaultdict(list)
    for photo in photos.splits["train"]:
        if original[photo.path] not in taken:
            together[original[photo.path]].append(photo)

    splits = divide(list(together.values()), missing, seed, photos) | {name: photos.splits[name] for name in given}
    if not all(splits.values()):
        raise UserError(f"{photos.root}: too few distinct photos to fill a training, a validation and a test split")
    for name in missing:
        log.info("Made a %s split of %d photos with seed %d", name, len(splits[name]), seed)
    record = {
        "dataset": str(photos.root),
        "summary": photos.summary(),
        "seed": seed,
        "made": {name: [photos.name(photo) for photo in splits[name]] for name in missing},
        "copies_left_out": [photos.name(photo) for photo in left_out],
    }
    return replace(photos, splits=splits), record


def find_copies(parts: list[list[Path]], photos: Photos) -> dict[Path, Path]:
    """`match_copies`, except where one "photo" would make up most of a class.

    Those are look-alikes, such as clean renderings of one part. Of them, only files with the same bytes are copies.
    """
    at = {photo.path: photo for split in photos.splits.values() for photo in split}
    original = match_copies(parts, lambda path: at[path].objects())
    labels = {path: set(photo.labels) for path, photo in at.items()}
    in_class = Counter(label for path in original for label in labels[path])
    in_group = Counter((first, label) for path, first in original.items() for label in labels[path])
    alike = {first for (first, label), count in in_group.items() if count > max(in_class[label] / 2, FEW_COPIES)}
    for first in sorted(alike):
        log.warning("Most of a class looks like %s, so those images count as copies only if their bytes match", first)
    same_bytes: dict[bytes, Path] = {}
    for path, first in original.items():
        if first in alike:
            original[path] = same_bytes.setdefault(hashlib.sha256(path.read_bytes()).digest(), path)
    return original


def own_splits(originals: dict[str, set[Path]]) -> list[str]:
    """Which of "test" and "val" the dataset has, not counting one that is another split under a second name."""
    own = ["train"]
    for name in ("test", "val"):
        if same := [o for o in own if repeats(originals[name], originals[o])]:
            log.warning("The %s split repeats the %s split, so a new one takes its place", name, same[0])
        elif originals[name]:
            own.append(name)
    return own[1:]


def repeats(originals: set[Path], others: set[Path]) -> bool:
    """Whether one split's original photos include nearly all of another's."""
    return len(originals & others) >= SAME_SET * len(others)


def repeats_training(held_out: list[Photo], train: list[Photo], photos: Photos) -> bool:
    """Whether a split is the training split under a second name, or a copy of it."""
    if not train or len(held_out) < SAME_SET * len(train):  # the usual case, which needs no image to be read
        return False
    original = find_copies([[photo.path for photo in split] for split in (held_out, train)], photos)
    return repeats({original[photo.path] for photo in held_out}, {original[photo.path] for photo in train})


def divide(groups: list[list[Photo]], held_out: list[str], seed: int, photos: Photos) -> dict[str, list[Photo]]:
    """Deal whole groups, class by class, to the `held_out` splits, and the rest to "train"."""
    counts = Counter(label for group in groups for photo in group for label in photo.labels)
    by_class = defaultdict(list)
    # Shuffled by a hash of the names, so that adding photos to a dataset hardly moves the others.
    for group in sorted(
        groups, key=lambda group: hashlib.sha256(ascii((seed, photos.name(group[0]))).encode()).digest()
    ):
        rarest = min((counts[label], label) for photo in group for label in photo.labels)
        by_class[rarest].append(group)

    splits: dict[str, list[Photo]] = {name: [] for name in ["train", *held_out]}
    for members in by_class.values():
        share = max(round(HELD_OUT * len(members)), 1) if len(members) > len(held_out) else 0  # training comes first
        names = [name for name in held_out for _ in range(share)]
        for name, group in zip(names + ["train"] * len(members), members):
            splits[name] += group
    return {name: sorted(split, key=photos.name) for name, split in splits.items()}


def evaluation_split(photos: Photos, split: str, seed: int, run: Path) -> list[Photo]:
    """The dataset's own split, or else the one that training made, as recorded in the folder `run` or by its seed."""
    own, train = photos.splits.get(split), photos.splits.get("train", [])
    if (run / RECORD).exists():
        record = json.loads((run / RECORD).read_bytes())
        names = set(record.get("made", {}).get(split, []))  # a detector's record has no such entry
        recorded = [photo for photo in train if photos.name(photo) in names]
        if recorded and (own is None or record["summary"] == photos.summary()):
            return recorded
    if own and not repeats_training(own, train, photos):
        return own
    if not train:
        raise UserError(f"{photos.root}: it has no {split} split, only {', '.join(photos.splits)}; see --split")
    log.warning(
        "%s has no %s split of its own. To score all its images, put them in a `%s` folder", photos.root, split, split
    )
    return make_splits(photos, seed)[0].splits[split]
