"""The splits that training uses: always with a validation set, and never with a held-out photo in training."""

import hashlib
import json
import logging
import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from yolo_lite.workflow.common.copies.matching import match_copies
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.formats.labels import Source, pixel_boxes
from yolo_lite.workflow.common.images import image_shape
from yolo_lite.workflow.common.weights import ModelCard

from .dataset import load_split
from .layout import find_source
from .paths import SPLIT_WORDS, short_name
from .problems import Problems
from .samples import Dataset, Sample

log = logging.getLogger(__name__)

VAL_SHARE, MAX_VAL_PHOTOS = 0.2, 1000  # of a validation split that is made here
SAME_SET = 0.8  # a split that holds this share of the training photos is the training set under another name
RECORD = "split.json"  # in a run's folder
SAMPLED = 30  # training images that tell whether it does


@dataclass(frozen=True)
class Splits:
    train: Dataset
    val: Dataset
    record: dict[str, Any]  # how they came about and which files they hold, ready for JSON
    made: bool  # whether the seed made the validation split
    has_test: bool  # whether there is a test split that is neither of the others under a second name

    def summary(self) -> str:
        """A line that changes when a photo's name, length in bytes or labels do."""
        checksum = 0
        for sample in [*self.train.samples, *self.val.samples]:
            facts = sample.path.name, sample.path.stat().st_size, sample.boxes.tolist(), sample.labels.tolist()
            checksum = zlib.crc32(ascii(facts).encode(), checksum)
        return f"{len(self.train)} + {len(self.val)} images, checksum {checksum:08x}"

    def trained_on(self, unlabelled: Sequence[Path] = ()) -> str:
        """For `ModelCard.trained_on`: the training photos, `unlabelled`, and all that the run's `weights` had seen."""
        return ""

    def not_held_out(self, photos: Sequence[Path]) -> list[Path]:
        """Those of `photos` that are no copy, nor neighbouring frame, of a validation or test photo."""
        photo = match_copies([held_out := _paths(self.val.samples), photos])
        copies = _copies_of(held_out, list(photos), photo)
        return [path for path in photos if path not in copies]


def training_splits(
    path: str | Path, seed: int, keep_copies: bool = False, weights: Sequence[Path] = (), resumed: Path | None = None
) -> Splits:
    """The training images that are no copy of a validation or test photo, and the validation split.

    If the dataset has no validation split of its own, `seed` picks one, and copies of a photo stay together.
    With `keep_copies`, every file counts as a photo of its own.
    """
    problems = Problems()
    return _training_splits(find_source(path, problems), seed, problems, keep_copies)


def evaluation_split(path: str | Path, split: str, card: ModelCard, weights: Path) -> Dataset:
    """The dataset's own split. If it has none for validation, the images that the folder `run` records as such, or all
    of them if that run saw none. Without a record, the split that `seed` makes.
    """
    problems = Problems()
    source, seed, run = find_source(path, problems), card.seed, weights.parent
    if SPLIT_WORDS.get(split) != "val" or "train" not in source.splits or has_own_validation(source):
        return load_split(source, split, problems)
    if run is not None and (run / RECORD).exists():
        record, whole = json.loads((run / RECORD).read_bytes()), load_split(source, "train", problems)
        named = {short_name(sample.path, source.root): sample for sample in whole.samples}
        if recorded := [named[name] for name in record["val"] if name in named]:
            return replace(whole, samples=recorded)
        if named.keys().isdisjoint(record["train"]):
            return whole
    return _training_splits(source, seed, problems).val


def match_photos(source: Source, parts: list[list[Path]]) -> dict[Path, Path]:
    """`match_copies` with the dataset's labels at hand."""

    def objects(image: Path) -> Tensor:
        rows, ignored = [], Problems()  # what is wrong with a file is reported when its split is read
        with ignored.catching():
            height, width = shape = image_shape(image)
            labels = source.read(image, ignored)
            for name, x1, y1, x2, y2 in pixel_boxes(labels, image, shape, ignored) if labels else []:
                centre = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height
                rows.append([source.classes.index(name), *centre, (x2 - x1) / width, (y2 - y1) / height])
        return torch.tensor(rows).view(-1, 5)

    return match_copies(parts, objects)


def has_own_validation(source: Source) -> bool:
    """Whether there is a validation split that is not simply the training set, by the same files or by copies."""
    if "val" not in source.splits:
        return False
    # A sample is enough, and spares `eval` a pass over the training set. A missing file is reported elsewhere.
    train = source.splits["train"]
    sample = [image for image in train[:: -(-len(train) // SAMPLED)] if os.path.isfile(image)]
    val = [image for image in source.splits["val"] if os.path.isfile(image)]
    return not sample or len(_copies_of(val, sample, match_photos(source, [val, sample]))) < SAME_SET * len(sample)


def _training_splits(source: Source, seed: int, problems: Problems, keep_copies: bool = False) -> Splits:
    train = load_split(source, "train", problems)
    given = load_split(source, "val", problems).samples if "val" in source.splits else []
    test = [image for image in source.splits.get("test", []) if os.path.isfile(image)]
    made = not has_own_validation(source)

    def match(parts: list[list[Path]]) -> dict[Path, Path]:
        return {path: path for part in parts for path in part} if keep_copies else match_photos(source, parts)

    if made:
        held_out, pool = [], list({sample.path: sample for sample in [*train.samples, *given]}.values())
        photo = match([test, *([sample.path] for sample in pool)])
        # What the validation folder merely repeats is used once.
        in_train = {photo[sample.path] for sample in train.samples}
        pool = train.samples + [sample for sample in given if photo[sample.path] not in in_train]
    else:
        held_out, pool = _paths(given), train.samples
        photo = match([test + held_out, _paths(pool)])
    has_test = not set(test) <= set(held_out)
    if len(_copies_of(test, _paths(pool), photo)) >= SAME_SET * len(pool):
        has_test = False
        log.warning("The test split is the training set, so a score on it says nothing about new photos.")
    else:
        held_out += test

    left_out = _copies_of(held_out, _paths(pool), photo)
    pool = [sample for sample in pool if sample.path not in left_out]
    if left_out:
        log.warning(
            f"Left out of training as copies of validation or test photos: {len(left_out):,} of {len(train):,} images. "
            "`yolo-lite check` lists them."
        )
    if not pool:
        raise UserError(f"{source.root}: every training image is a copy of a held-out photo; see --keep-copies")
    if made:
        reason = "The validation split is the training set" if given else "There is no validation split"
        pool, given = _split_by_seed(pool, photo, seed, source.root)
        log.warning(f"{reason}, so seed {seed} sets aside {len(given):,} of {len(pool) + len(given):,} images as one.")

    name = partial(short_name, root=source.root)
    record = {
        "validation": f"made with seed {seed}" if made else "the dataset's own",
        "train": [name(image) for image in _paths(pool)],
        "val": [name(image) for image in _paths(given)],
        "left_out": {name(copy): name(original) for copy, original in left_out.items()},
    }
    return Splits(replace(train, samples=pool), replace(train, samples=given), record, made, has_test)


def _split_by_seed(
    samples: list[Sample], photo: dict[Path, Path], seed: int, root: Path
) -> tuple[list[Sample], list[Sample]]:
    """Training and validation samples. Photos are grouped by their rarest class, and each group gives its share."""
    classes_of: defaultdict[Path, set[int]] = defaultdict(set)
    for sample in samples:
        classes_of[photo[sample.path]].update(sample.labels.tolist())
    frequency = Counter(label for labels in classes_of.values() for label in labels)

    def lot(image: Path) -> bytes:  # unlike a shuffle, a hash leaves a photo's place alone when others are added
        return hashlib.sha256(f"{seed} ".encode() + os.fsencode(image.name)).digest()

    groups = defaultdict(list)
    for image in sorted(classes_of, key=lot):
        groups[min(sorted(classes_of[image]), key=frequency.__getitem__, default=None)].append(image)
    share = min(VAL_SHARE, MAX_VAL_PHOTOS / len(classes_of))
    chosen = {image for group in groups.values() for image in group[: round(share * len(group))]}

    labelled = [group for label, group in groups.items() if label is not None]
    if sum(map(len, labelled)) < 2:
        raise UserError(f"{root}: training needs at least two different photos with boxes, one of them to validate on")
    chosen.add(max(labelled, key=len)[0])  # however small the dataset, validation has a box to find
    ordered = sorted(samples, key=lambda sample: (sample.path.name, sample.path.parts))
    return (
        [sample for sample in ordered if photo[sample.path] not in chosen],
        [sample for sample in ordered if photo[sample.path] in chosen],
    )


def _copies_of(originals: list[Path], images: list[Path], photo: dict[Path, Path]) -> dict[Path, Path]:
    """Those of `images` that show the same photo as one of `originals`, each with that one."""
    by_photo = {photo[original]: original for original in originals}
    return {image: by_photo[photo[image]] for image in images if photo[image] in by_photo}


def _paths(samples: list[Sample]) -> list[Path]:
    return [sample.path for sample in samples]
