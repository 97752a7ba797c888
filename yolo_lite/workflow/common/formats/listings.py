"""A dataset whose label files each list many images: COCO, CVAT, Label Studio or CSV."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from yolo_lite.workflow.common.data.contents import Contents
from yolo_lite.workflow.common.data.paths import SPLITS, splits_named
from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.errors import UserError

from .coco import read_coco
from .cvat import read_cvat
from .label_studio import read_label_studio
from .labels import Box, Entry, Labels, Listing, Source, classes_in_use
from .table import read_table

# The first of these that finds labels is used, since a folder may hold several exports of the same ones.
READERS: list[tuple[tuple[str, ...], Callable[[Path, Problems], Listing | None]]] = [
    ((".json",), read_coco),
    ((".xml",), read_cvat),
    ((".json",), read_label_studio),
    ((".csv", ".tsv"), read_table),
]


def listed_source(contents: Contents, stated: dict[str, list[Path]], problems: Problems) -> Source | None:
    """An image's split is the `stated` one, or else the one that its entry, its label file's path or its own names."""
    listings, index = _read_listings(contents.others, problems), contents.index
    names = {file: (*index.folders(file), file.stem) for file in listings}
    named = splits_named(names.values())
    splits: defaultdict[str, list[Path]] = defaultdict(list)
    entries: dict[Path, tuple[Path, Entry]] = {}
    classes: dict[str, None] = {}
    for file in sorted(listings, key=lambda file: named[names[file]] != "train"):  # the classes take training's order
        classes.update(dict.fromkeys(listings[file].classes))
        for entry in listings[file].entries:
            split = entry.split if entry.split in ("val", "test") else named[names[file]] or entry.split
            with problems.catching():
                image = index.find(entry.name, file, split)
                first_file, first = entries.setdefault(image, (file, entry))
                if first is not entry and _boxes(first, image) != _boxes(entry, image):
                    raise UserError(f"{file}: it labels {image} a second time, and not as {first_file.name} does")
                if split or first is entry:  # a file for the whole set may lie beside those of its splits
                    splits[split or index.split(image) or ""].append(image)
    if not entries:
        return None
    in_a_split = {image for split in SPLITS for image in splits[split]}
    splits["train"] += [image for image in splits.pop("", []) if image not in in_a_split]

    # A table has no row for a photo without objects. Such a photo goes with its folder, if that is of one split.
    sides = defaultdict(set)
    for split, members in splits.items():
        for image in members:
            if listings[entries[image][0]].omits_background:
                sides[image.parent].add(split)
    known = set(entries)
    for image in contents.images:
        if image not in known and len(sides[image.parent]) == 1:
            splits[min(sides[image.parent])].append(image)
            known.add(image)
        elif image not in known:
            problems.warn("images that no label file lists, left out", image)

    def read(image: Path, problems: Problems) -> Labels | None:
        return entries[image][1].read(image, problems) if image in entries else None

    undeclared = [image for image, (file, _) in entries.items() if not listings[file].classes]
    classes.update(dict.fromkeys(classes_in_use(undeclared, read)))
    chosen = {split: [image for image in members if image in known] for split, members in (stated or splits).items()}
    return Source(contents.root, chosen, list(classes), read)


def _boxes(entry: Entry, image: Path) -> set[Box]:
    return set(entry.read(image, Problems()).boxes)


def _read_listings(files: list[Path], problems: Problems) -> dict[Path, Listing]:
    listings = {}
    for suffixes, reader in READERS:
        for file in files:
            if file.suffix.lower() in suffixes:
                with problems.catching():
                    if listing := reader(file, problems):
                        listings[file] = listing
        if any(listing.entries for listing in listings.values()):
            break
    return listings
