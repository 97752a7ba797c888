"""The one splitter: which of a dataset's images train, which are held out, and which must be left out between them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from .holding_out import Choice, hold_out
from .kinship import Kinship, Survey
from .samples import Dataset

log = logging.getLogger(__name__)

SHARES = {1: 0.2, 2: 0.15}  # of each split that is made, by how many are
SAME_SET = 0.8  # a split that holds this share of another's photos is that split under a second name
SAMPLED = 30  # training images that tell whether it does

Sets = Mapping[str, Dataset]  # those of "train", "val" and "test" that there are


class Division(NamedTuple):
    sets: Sets
    made: list[str]  # the splits that the dataset lacked
    left_out: dict[Path, Path]  # of training, each with the held-out image that it is a copy or neighbour of


def repeated_splits(sets: Sets, survey: Survey, order: Sequence[str], videos: bool = True) -> dict[str, str]:
    """Each split that only repeats training or one before it in `order`, with that one's name.

    Frames that were dealt out at random repeat training too: nearly every one of them has a neighbour there.
    """
    train, given = sets["train"].paths, {name: sets[name].paths for name in order if name in sets}
    sample, repeated = train[:: -(-len(train) // SAMPLED)], dict[str, str]()
    kin = survey.kinship([*given.values(), sample] if given else [], videos)
    for place, (name, images) in enumerate(given.items()):
        copies, frames = kin.copies_of(images).keys(), kin.near(images).keys() & kin.frame.keys()
        if len(copies & sample) >= SAME_SET * len(sample) or len(frames.intersection(train)) > len(train) / 2:
            repeated[name] = "train"
        for other, theirs in list(given.items())[:place]:
            if other not in repeated and len(copies & theirs) >= SAME_SET * min(len(images), len(theirs)):
                repeated.setdefault(name, other)
    return repeated


def divide(
    sets: Sets, survey: Survey, wanted: Sequence[str], seed: int, keep_copies: bool, before: Mapping[Path, str]
) -> Division:
    """The `wanted` splits are made where they are lacking. `before` gives the sides that earlier weights know."""
    repeated = repeated_splits(sets, survey, [*wanted, *{"test"} - {*wanted}], videos=not keep_copies)
    for name, other in repeated.items():
        outcome = "a new one takes its place" if name in wanted else "a score on it says nothing new"
        log.warning(f"The {name} split repeats the {other} split, so {outcome}.")
    own = {name: split for name, split in sets.items() if name != "train" and repeated.get(name) != "train"}
    own = {name: split for name, split in own.items() if not (name in repeated and name in wanted)}

    def kinship(pool: Dataset) -> Kinship:
        if keep_copies:
            return Kinship({image: image for image in survey.prints})
        held_out = [image for name in ("test", "val") if name in own for image in own[name].paths]
        return survey.kinship([held_out, *([pool.paths] if own.keys() >= {*wanted} else survey.singly(pool.paths))])

    pool, trained = sets["train"], [image for image, side in before.items() if side == "train"]
    for name in wanted:
        pool = pool.joined(sets[name]) if repeated.get(name) == "train" else pool
    kin = kinship(pool)
    if repeated:  # what a second folder merely repeats is used once
        repeats, equal = kin.copies_of(train := sets["train"].paths), {survey.prints[image][0] for image in train}
        pool = pool.only({*train, *(p for p in pool.paths if p not in repeats and survey.prints[p][0] not in equal)})

    if "val" in own and (seen := kin.near(trained).keys() & own["val"].paths):
        log.warning(f"--init or --teacher has trained on {len(seen):,} validation images, which therefore train again.")
        val = own.pop("val")
        unseen = val.only({*val.paths} - seen)
        if len(unseen) >= len(seen) and unseen.has_boxes:
            own["val"], pool = unseen, pool.joined(val.only(seen))
        else:  # too few are left to choose an epoch on, so they only begin a new split
            pool, before = pool.joined(val), {**before, **dict.fromkeys(unseen.paths, "val")}
            kin = kinship(pool)

    near = kin.near(image for split in own.values() for image in split.paths)
    made, whole = [name for name in wanted if name not in own], pool
    for name in made:
        classes = {sample.path: set(sample.labels.tolist()) for sample in pool.samples if sample.path not in near}
        choice, held_before = Choice(classes, kin, kin.near(trained)), {p for p in before if before[p] == name}
        hold_out(choice, SHARES[len(made)], f"{name} {seed}", survey.prints, held_before)
        own[name] = by_name(pool.only(choice.held))
        near, pool = kin.near(own[name].paths) | near, pool.only({*pool.paths} - choice.held)
        if len(kin.videos) > 1:  # Two passes along one track were taken for look-alikes. Now only a stretch is sought.
            held, others = ([p for p in split.paths if p in kin.frame] for split in (own[name], pool))
            near = survey.kinship([held, others]).near(held) | near
        log.warning(f"Seed {seed} sets aside {len(own[name]):,} of {len(whole):,} images as the {name} split.")

    if "test" in own and "test" not in wanted and "test" in repeated:
        del own["test"]  # its photos stay out of training, but it is no second opinion
    left_out = {image: near[image] for image in pool.paths if image in near}
    return Division({"train": by_name(pool.only({*pool.paths} - near.keys())), **own}, made, left_out)


def by_name(dataset: Dataset) -> Dataset:
    return replace(dataset, samples=sorted(dataset.samples, key=lambda sample: (sample.path.name, sample.path.parts)))
