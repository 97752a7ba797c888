"""`yolo-lite check`: what a dataset holds and everything that is wrong with it, in one pass."""

import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, count, zip_longest
from pathlib import Path

import torch

from yolo_lite.workflow.common.data.dataset import read_split
from yolo_lite.workflow.common.data.layout import find_source
from yolo_lite.workflow.common.data.paths import short_name
from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.data.samples import Dataset, Sample
from yolo_lite.workflow.common.data.splits import has_own_validation, match_photos
from yolo_lite.workflow.common.drawing import contact_sheet, draw_boxes
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.files import refuse_inside
from yolo_lite.workflow.common.formats.labels import Source
from yolo_lite.workflow.common.images import fit_shape, read_reduced, resize

SHEET_SAMPLES, SHEET_CELL = 24, 320
TINY = 4  # pixels at the training size: half a cell of the finest level


def check(data: Path, /, out: Path | None = None, size: int = 416) -> None:
    """List a dataset's counts, box sizes, problems and copied photos, and draw a sheet of labelled samples.

    The status is 1 if there are errors. The dataset is only read.

    Args:
        data: The dataset's folder or its data.yaml.
        out: The folder for the sheet. By default the current one, or a temporary one if that is inside the dataset.
        size: The training size, at which box sizes are given.
    """
    if size < 1:
        raise UserError(f"--size must be at least 1, not {size}")
    problems = Problems()
    source = None
    with problems.catching():
        source = find_source(data, problems)
    if source and source.splits:
        folder = _sheet_folder(out, source.root)
        splits = {split: _decodable(read_split(source, split, problems), problems) for split in source.splits}
        print(
            source.root, _counts(splits, source.classes), _sizes(splits, source.classes, size), sep="\n\n", end="\n\n"
        )
        _note_weak_spots(source, splits, size, problems)
        print(_copies(source, splits), end="\n\n")
        with problems.catching():
            print(f"Labelled samples: {_write_sheet(splits, source.classes, folder)}\n")

    for paragraph in problems.describe_warnings():
        print(f"warning: {paragraph}")
    for error in problems.errors:
        print(f"error: {error}")
    print(f"Errors: {len(problems.errors):,}. Kinds of warning: {len(problems.warnings)}.")
    if problems.errors:
        raise SystemExit(1)


def _decodable(dataset: Dataset, problems: Problems) -> Dataset:
    """Without the images whose pixels cannot be read. A header alone does not show that a file is cut short."""

    def failure(sample: Sample) -> str | None:
        try:
            read_reduced(sample.path, 1)
        except (ValueError, OSError) as error:
            return str(error)
        return None

    with ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool:
        failures = list(pool.map(failure, dataset.samples))
    for message in filter(None, failures):
        problems.error(message)
    return replace(dataset, samples=[sample for sample, failed in zip(dataset.samples, failures) if not failed])


def _boxes_by_class(dataset: Dataset) -> Counter[int]:
    return Counter(label for sample in dataset.samples for label in sample.labels.tolist())


def _counts(splits: dict[str, Dataset], classes: list[str]) -> str:
    boxes = [_boxes_by_class(dataset) for dataset in splits.values()]
    empty = [sum(not len(sample.labels) for sample in dataset.samples) for dataset in splits.values()]
    return _table(
        ["", *splits],
        ["images", *map(len, splits.values())],
        ["  without boxes", *empty],
        ["boxes", *(counts.total() for counts in boxes)],
        *([f"  {name}", *(counts[label] for counts in boxes)] for label, name in enumerate(classes)),
    )


def _sides(sample: Sample, size: int) -> list[list[float]]:
    """Each box's width and height once the image's longer side is `size`."""
    scale = size / max(sample.shape)
    return [[(x2 - x1) * scale, (y2 - y1) * scale] for x1, y1, x2, y2 in sample.boxes.tolist()]


def _sizes(splits: dict[str, Dataset], classes: list[str], size: int) -> str:
    samples = [sample for dataset in splits.values() for sample in dataset.samples]
    by_class = defaultdict(list)
    for sample in samples:
        for label, sides in zip(sample.labels.tolist(), _sides(sample, size)):
            by_class[label].append(sides)
    rows = []
    for label, boxes in sorted(by_class.items()):
        boxes.sort(key=lambda sides: sides[0] * sides[1])
        chosen = (boxes[0], boxes[len(boxes) // 2], boxes[-1])
        rows.append([f"  {classes[label]}", *(f"{width:.0f} x {height:.0f}" for width, height in chosen)])

    shapes = Counter(sample.shape for sample in samples)
    common = [f"{width} x {height} ({images:,})" for (height, width), images in shapes.most_common(3)]
    others = f" and {len(shapes) - 3:,} more" if len(shapes) > 3 else ""
    table = _table([f"box sizes at {size}", "smallest", "median", "largest"], *rows)
    return f"{table}\n\nImage sizes: {', '.join(common)}{others}"


def _table(*rows: list) -> str:
    """Names on the left, and the other columns on the right."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells))
    return "\n".join("   ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in cells)


def _note_weak_spots(source: Source, splits: dict[str, Dataset], size: int, problems: Problems) -> None:
    """Warn of what loads, but will train or score badly."""
    if "train" not in splits:
        problems.warn("no train split, so it serves for evaluation only", source.root)
    for split in ("train", "val"):
        boxes = _boxes_by_class(splits[split]) if split in splits else None
        if absent := [name for label, name in enumerate(source.classes) if boxes is not None and not boxes[label]]:
            problems.warn(f"classes without a box in {split} ({', '.join(absent)})", source.root, len(absent))
    spellings = Counter(name.casefold() for name in source.classes)
    if alike := [name for name in source.classes if spellings[name.casefold()] > 1]:
        problems.warn(f"classes that differ only in case ({', '.join(alike)})", source.root, len(alike))
    for sample in {sample.path: sample for dataset in splits.values() for sample in dataset.samples}.values():
        tiny = sum(max(sides) < TINY for sides in _sides(sample, size))
        problems.warn(f"boxes under {TINY} pixels at --size {size}, which are hard to learn", sample.path, tiny)


def _copies(source: Source, splits: dict[str, Dataset]) -> str:
    """The photos that sit in more than one split, each with all of its files."""
    images = {split: [sample.path for sample in dataset.samples] for split, dataset in splits.items() if len(dataset)}
    lines = []
    if "train" in images and not has_own_validation(replace(source, splits=images)):
        lines.append("There is no validation split apart from the training set, so `train` will make one by seed.")
        images["train"] = list(dict.fromkeys(images["train"] + images.pop("val", [])))
    photo = match_photos(source, [images.get("test", []), images.get("val", []), images.get("train", [])])

    files = defaultdict(list)
    for split, members in images.items():
        for image in members:
            files[photo[image]].append((split, image))
    shared = [group for group in files.values() if len({split for split, _ in group}) > 1]
    lines.append(f"Photos in more than one split: {len(shared):,}")
    for group in shared:
        lines.append("  " + "  =  ".join(f"{short_name(image, source.root)} ({split})" for split, image in group))
    if leaked := sum(split == "train" for group in shared for split, _ in group):
        lines.append(f"Training images among them, which would inflate the scores and `train` leaves out: {leaked:,}")
    return "\n".join(lines)


def _sheet_folder(out: Path | None, root: Path) -> Path:
    if out is None:
        return Path(tempfile.mkdtemp(prefix="yolo-lite-")) if Path.cwd().is_relative_to(root.resolve()) else Path()
    refuse_inside(out, root)
    return out


def _write_sheet(splits: dict[str, Dataset], classes: list[str], folder: Path) -> Path:
    """Draw samples from across the dataset, taking the classes in turn so that rare ones are seen too."""
    by_class = defaultdict(list)
    for dataset in splits.values():
        for sample in dataset.samples:
            for label in set(sample.labels.tolist()) or {-1}:
                by_class[label].append(sample)
    each = -(-SHEET_SAMPLES // max(len(by_class), 1))
    spread = [samples[:: max(len(samples) // each, 1)] for _, samples in sorted(by_class.items())]
    chosen = {sample.path: sample for sample in chain(*zip_longest(*spread)) if sample}

    pictures = []
    for sample in list(chosen.values())[:SHEET_SAMPLES]:
        image, (height, width) = read_reduced(sample.path, SHEET_CELL)
        image = resize(image, *fit_shape(height, width, SHEET_CELL))
        pictures.append(draw_boxes(image, sample.boxes * SHEET_CELL / max(sample.shape), sample.labels, classes))
    folder.mkdir(parents=True, exist_ok=True)
    names = chain(["samples.jpg"], (f"samples-{number}.jpg" for number in count(2)))
    sheet = next(folder / name for name in names if not (folder / name).exists())
    with sheet.open("xb") as file:
        contact_sheet(pictures, columns=6, cell=SHEET_CELL).save(file, "JPEG", quality=90)
    return sheet
