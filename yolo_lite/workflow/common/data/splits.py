"""The splits that training and scoring use. No held-out photo trains, and no training photo is scored."""

import logging
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from yolo_lite.workflow.common.copies.matching import fingerprints
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.formats.labels import Source
from yolo_lite.workflow.common.weights import ModelCard, load_weights

from . import seen, version1
from .dataset import load_split, read_split
from .division import Division, Sets, divide
from .kinship import Survey
from .layout import find_source
from .paths import SPLIT_WORDS, short_name
from .problems import Problems
from .samples import Dataset

log = logging.getLogger(__name__)

RECORD = version1.RECORD


@dataclass(frozen=True)
class Splits:
    train: Dataset
    val: Dataset
    test: Dataset  # empty if there is none
    record: dict[str, Any]  # how they came about and which files they hold, ready for JSON
    has_test: bool  # whether there is a test split that repeats no other, and that no earlier weights have seen
    known: np.ndarray  # a `seen.ENTRY` for each of these images, and for those that earlier weights trained on

    def summary(self) -> str:
        """A line that changes when a photo's name, length in bytes or labels do."""
        checksum = 0
        for sample in [*self.train.samples, *self.val.samples]:
            facts = sample.path.name, sample.path.stat().st_size, sample.boxes.tolist(), sample.labels.tolist()
            checksum = zlib.crc32(ascii(facts).encode(), checksum)
        return f"{len(self.train)} + {len(self.val)} images, checksum {checksum:08x}"

    def trained_on(self, unlabelled: Sequence[Path] = ()) -> str:
        """For `ModelCard.trained_on`: each image's side, `unlabelled`, and all that the run's `weights` had seen."""
        more = seen.describe(dict.fromkeys(unlabelled, "train"), fingerprints(unlabelled), {})
        return seen.as_text([self.known, more])

    def not_held_out(self, photos: Sequence[Path]) -> list[Path]:
        """Those of `photos` that are no copy, nor neighbouring frame, of a validation or test photo."""
        held_out = self.val.paths + self.test.paths
        near = Survey([self.val, self.test], photos).kinship([held_out, list(photos)]).near(held_out)
        return [path for path in photos if path not in near]


def training_splits(
    path: str | Path, seed: int, keep_copies: bool = False, weights: Sequence[Path] = (), resumed: Path | None = None
) -> Splits:
    """A detector's splits. If the dataset has no validation split of its own, `seed` picks one.

    With `keep_copies`, every file counts as a photo of its own. Nothing that `weights` trained on validates.
    `resumed` is the folder of the run that goes on.
    """
    problems = Problems()
    source = find_source(path, problems)
    sets = {name: load_split(source, name, problems) for name in ["train", *{"val"} & source.splits.keys()]}
    return split_sets(sets | _read(source, ["test"]), ["val"], seed, keep_copies, weights, resumed)


def split_sets(
    sets: Sets,
    wanted: Sequence[str],
    seed: int,
    keep_copies: bool = False,
    weights: Sequence[Path] = (),
    resumed: Path | None = None,
) -> Splits:
    """`training_splits` for images that are already read. Those of the `wanted` splits that are lacking are made."""
    root, survey = sets["train"].root, Survey(sets.values())
    for name, use in {"train": "learn from", "val": "choose an epoch by"}.items():
        if name in sets and not sets[name].has_boxes:
            raise UserError(f"{root}: the {name} split has no boxes, so there is nothing to {use}")
    before, records = _seen_by(weights, sets, survey)
    old = resumed is not None and version1.read_record(resumed) is not None
    if not old:
        division = divide(sets, survey, wanted, seed, keep_copies, before)
    elif "test" in wanted:
        division = version1.divide_classifiers(sets, seed)
    else:
        division = version1.divide_detectors(sets, seed, keep_copies)
    _check(division, wanted, bool(before))

    train, val, test = (division.sets.get(name, sets["train"].only([])) for name in ("train", "val", "test"))
    sides = dict.fromkeys([*sets["train"].paths, *sets.get("val", val).paths], "left_out")
    sides |= {image: name for name, split in division.sets.items() for image in split.paths}
    sides |= {image: side for image, side in before.items() if side == "train"}
    known = np.concatenate([seen.describe(sides, survey.prints, survey.objects), *map(seen.trained, records)])
    short = partial(short_name, root=root)
    record = {
        "version": 1 if old else 2,
        "validation": f"made with seed {seed}" if "val" in division.made else "the dataset's own",
        **{name: list(map(short, division.sets[name].paths)) for name in ("train", *wanted)},
        "left_out": {short(image): short(held_out) for image, held_out in division.left_out.items()},
    }
    return Splits(train, val, test, record, {sides[image] for image in test.paths} == {"test"}, known)


def _seen_by(weights: Sequence[Path], sets: Sets, survey: Survey) -> tuple[dict[Path, str], list[np.ndarray]]:
    """The sides that these images had in the runs of `weights`, and those runs' records."""
    found, records = list[tuple[Path, str]](), []
    for file in weights:
        card = load_weights(file, "detector")[1]
        if card.trained_on:
            records.append(seen.from_text(card.trained_on))
            found += seen.recall(records[-1], survey.prints, survey.objects, relabelled=True).items()
        elif sorted(card.classes) == sorted(sets["train"].classes):  # version 1, and most likely of this dataset
            found += version1.sides(sets, card, file.parent).items()
    return dict(sorted(found, key=lambda pair: -seen.SIDES.index(pair[1]))), records


def _check(division: Division, wanted: Sequence[str], after_others: bool) -> None:
    """Refuse splits that cannot be used, and say what they lack."""
    train = division.sets["train"]
    if not train.has_boxes:
        raise UserError(f"{train.root}: every training image with boxes repeats a held-out photo; see --keep-copies")
    for name in division.made:
        if not division.sets[name].has_boxes:
            cause = "that --init or --teacher has not trained on " * after_others
            raise UserError(
                f"{train.root}: too few distinct photos with boxes {cause}to make a {name} split. Copies, and frames "
                "that share half their view, count as one photo; add photos, or see --keep-copies"
            )
    if division.left_out:
        log.warning(
            f"Left out of training as copies or neighbouring frames of held-out photos: {len(division.left_out):,} of "
            f"{len(train) + len(division.left_out):,} images. {RECORD} lists them."
        )
    shown = {name: {c for s in division.sets[name].samples for c in s.labels.tolist()} for name in ("train", *wanted)}
    for name, verb in {"train": "learnt", "val": "validated", "test": "tested"}.items():
        if name in shown and (lacking := sorted(set().union(*shown.values()) - shown[name])):
            names = ", ".join(train.classes[label] for label in lacking)
            log.warning(f"No {name} image shows these classes, so they cannot be {verb}: {names}")


def evaluation_split(path: str | Path, split: str, card: ModelCard, weights: Path) -> Dataset:
    """The images of a split that a detector has not trained on. Without a validation split, those of the dataset."""
    problems, name = Problems(), SPLIT_WORDS.get(split, split)
    source = find_source(path, problems)
    given = "train" if name == "val" and source.splits.keys() & {"train", "val"} == {"train"} else name
    dataset = load_split(source, given, problems)
    if name == "train" or (name == "test" and not card.trained_on):
        return dataset
    return unseen_images(dataset, name, given == name, lambda: _read(source, list(source.splits)), card, weights)


def unseen_images(
    dataset: Dataset, split: str, own: bool, read_sets: Callable[[], Sets], card: ModelCard, weights: Path
) -> Dataset:
    """What to score as `split`. `dataset` is that split if the dataset has its `own`, and otherwise all the images."""
    if not card.trained_on:
        sets = read_sets()
        return version1.held_out(sets, split, card, weights.parent) if "train" in sets else dataset
    record, survey = seen.from_text(card.trained_on), Survey([dataset])
    sides = seen.recall(record, survey.prints, survey.objects)
    chosen = dataset.only({image for image in dataset.paths if sides.get(image, split) == split})
    replaced = own and len(chosen) < len(dataset) / 2
    if replaced and (train := read_sets().get("train")):
        # The run may have replaced this split with one that lies among the training images.
        theirs, here = Survey([train]), {survey.prints[image][0] for image in chosen.paths}
        made = seen.recall(record, theirs.prints, theirs.objects).items()
        chosen = chosen.joined(train.only({p for p, side in made if side == split and theirs.prints[p][0] not in here}))
    if own and not (replaced and len(chosen)):
        chosen = dataset.only({image for image in dataset.paths if sides.get(image) != "train"})

    # A photo that the run never met may yet be an altered copy, or the next frame, of a training image at hand.
    if new := [image for image in dataset.paths if sides.get(image, "left_out") == "left_out"]:
        survey = Survey([dataset, *read_sets().values()])
        sides = seen.recall(record, survey.prints, survey.objects)
        if trained := [image for image, side in sides.items() if side == "train"]:
            near = survey.kinship([trained, new]).near(trained).keys() & new
            chosen = chosen.only({*chosen.paths} - near)
    if not len(chosen):
        raise UserError(f"{dataset.root}: {weights} was trained on every image there is to score as the {split} split")
    if dropped := len({*dataset.paths} - {*chosen.paths}):
        log.warning(f"Not scored, since the run used them or their copies otherwise: {dropped:,} of {len(dataset):,}")
    return chosen


def _read(source: Source, names: Sequence[str]) -> dict[str, Dataset]:
    """What can be read of these splits. What cannot is reported when that split is trained on or scored."""
    sets = {name: read_split(source, name, Problems()) for name in names if source.splits.get(name)}
    return {name: split for name, split in sets.items() if len(split)}
