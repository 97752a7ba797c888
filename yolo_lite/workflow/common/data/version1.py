"""The splits that format version 1 made. Its weights hold only a seed, so these rules must never change."""

import hashlib
import json
import os
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from yolo_lite.workflow.common.copies.matching import match_copies
from yolo_lite.workflow.common.weights import ModelCard

from .division import SAME_SET, SAMPLED, Division, Sets, by_name
from .kinship import Kinship, crowded_photos, objects_of
from .paths import composed, short_name
from .samples import Dataset, Sample

RECORD = "split.json"  # in a run's folder


def read_record(run: Path) -> dict[str, Any] | None:
    """The folder's `RECORD`, if version 1 made that split."""
    record = json.loads((run / RECORD).read_bytes()) if (run / RECORD).exists() else None
    return record if record is not None and record.get("version", 1) == 1 else None


def held_out(sets: Sets, split: str, card: ModelCard, run: Path) -> Dataset:
    """The dataset's own split, or else the one that the folder `run` records, or else the one that the seed makes."""
    train, record, detector = sets["train"], read_record(run) or {}, card.kind == "detector"
    repeated = (_repeated_by_detectors if detector else _repeated_by_classifiers)(sets)
    if split in sets and split not in repeated:
        return sets[split]
    named = {composed(short_name(image, train.root)): image for image in train.paths}
    listed = map(composed, record.get("made", {}).get(split) or record.get(split, []))
    if recorded := {named[name] for name in listed if name in named}:
        return train.only(recorded)
    if "train" in record and named.keys().isdisjoint(map(composed, record["train"])):
        return train
    if repeated.get(split) == "test":
        return sets[split]
    return (divide_detectors(sets, card.seed) if detector else divide_classifiers(sets, card.seed)).sets[split]


def sides(sets: Sets, card: ModelCard, run: Path) -> dict[Path, str]:
    """The sides that a detector gave these images, by its `RECORD` or else by its seed."""
    if record := read_record(run):
        named = {short_name(image, split.root): image for split in sets.values() for image in split.paths}
        return {named[name]: side for side in ("train", "val") for name in record.get(side, []) if name in named}
    division = divide_detectors(sets, card.seed)
    return {image: side for side, split in division.sets.items() for image in split.paths} if division.made else {}


def divide_detectors(sets: Sets, seed: int, keep_copies: bool = False) -> Division:
    train, made = sets["train"], "val" not in sets or "val" in _repeated_by_detectors(sets)
    val, test = (sets.get(name, train.only([])) for name in ("val", "test"))
    held, pool = (train.only([]), train.joined(val)) if made else (val, train)
    parts = [test.paths, *([image] for image in pool.paths)] if made else [test.paths + val.paths, train.paths]
    kin = Kinship({image: image for part in parts for image in part}) if keep_copies else _match(sets, parts)
    pool = pool.only({*pool.paths} - kin.copies_of(train.paths).keys() | {*train.paths})
    if len(kin.copies_of(test.paths).keys() & pool.paths) < SAME_SET * len(pool):
        held = held.joined(test)
    near = kin.copies_of(held.paths)
    left_out, pool = {p: near[p] for p in pool.paths if p in near}, pool.only({*pool.paths} - near.keys())
    if made:
        classes_of: defaultdict[Path, set[int]] = defaultdict(set)
        for sample in pool.samples:
            classes_of[kin.photo[sample.path]].update(sample.labels.tolist())
        frequency, groups = Counter(label for labels in classes_of.values() for label in labels), defaultdict(list)
        for image in sorted(classes_of, key=lambda p: hashlib.sha256(b"%d " % seed + os.fsencode(p.name)).digest()):
            groups[min(sorted(classes_of[image]), key=frequency.__getitem__, default=None)].append(image)
        chosen = [p for group in groups.values() for p in group[: round(min(0.2, 1000 / len(classes_of)) * len(group))]]
        chosen += max((group for label, group in groups.items() if label is not None), key=len, default=[])[:1]
        val = by_name(pool.only(kin.copies_of(chosen)))
        pool = by_name(pool.only({*pool.paths} - {*val.paths}))
    return Division({"train": pool, "val": val}, ["val"] * made, left_out)


def divide_classifiers(sets: Sets, seed: int) -> Division:
    train, own = sets["train"], sets.keys() - _repeated_by_classifiers(sets).keys()
    made = [name for name in ("test", "val") if name not in own]
    held = [image for name in ("test", "val") if name in own for image in sets[name].paths]
    parts = [held, *([image] for image in train.paths)] if made else [sets[n].paths for n in ("test", "val", "train")]
    kin = _match(sets, parts, look_alikes=True)
    near, together = kin.copies_of(held), defaultdict(list)
    for sample in train.only({*train.paths} - near.keys()).samples:
        together[kin.photo[sample.path]].append(sample)

    def name_of(sample: Sample) -> str:
        return composed(short_name(sample.path, train.root))

    counts = Counter(label for group in together.values() for sample in group for label in sample.labels.tolist())
    by_class, dealt = defaultdict(list), defaultdict[str, list[Sample]](list)
    lots = {hashlib.sha256(ascii((seed, name_of(group[0]))).encode()).digest(): group for group in together.values()}
    for group in map(lots.__getitem__, sorted(lots)):
        by_class[min((counts[label], label) for sample in group for label in sample.labels.tolist())].append(group)
    for groups in by_class.values():
        share = max(round(0.15 * len(groups)), 1) if len(groups) > len(made) else 0
        for name, group in zip([name for name in made for _ in range(share)] + ["train"] * len(groups), groups):
            dealt[name] += group
    divided = {name: replace(train, samples=sorted(dealt[name], key=name_of)) for name in ("train", *made)}
    return Division({**sets, **divided}, made, {image: near[image] for image in train.paths if image in near})


def _repeated_by_detectors(sets: Sets) -> dict[str, str]:
    sample = sets["train"].paths[:: -(-len(sets["train"]) // SAMPLED)]
    copies = _match(sets, [sets["val"].paths, sample]).copies_of(sets["val"].paths) if "val" in sets else {}
    return {"val": "train"} if len(copies.keys() & sample) >= SAME_SET * len(sample) else {}


def _repeated_by_classifiers(sets: Sets) -> dict[str, str]:
    names = [name for name in ("test", "val", "train") if name in sets]
    kin = _match(sets, [sets[name].paths for name in names], look_alikes=True)
    photos, repeated = {name: {kin.photo[image] for image in sets[name].paths} for name in names}, dict[str, str]()
    for place, name in enumerate(names[:-1]):
        for other in ("train", *names[:place]):
            if other not in repeated and len(photos[name] & photos[other]) >= SAME_SET * len(photos[other]):
                repeated.setdefault(name, other)
    return repeated


def _match(sets: Sets, parts: list[list[Path]], look_alikes: bool = False) -> Kinship:
    objects = objects_of(sample for split in sets.values() for sample in split.samples)
    photo, same_bytes = match_copies(parts, objects, closely=False), dict[bytes, Path]()
    crowded = crowded_photos(photo, objects) if look_alikes else []
    for image in [image for image in photo if photo[image] in crowded]:
        photo[image] = same_bytes.setdefault(hashlib.sha256(image.read_bytes()).digest(), image)
    return Kinship(photo)
