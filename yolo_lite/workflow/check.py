"""`yolo-lite check`: what a dataset holds and everything that is wrong with it, in one pass."""

import filecmp
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, count, zip_longest
from pathlib import Path

import torch
from PIL import Image, ImageDraw

from yolo_lite.metrics import of_one_class, overlaps
from yolo_lite.workflow.common.data.dataset import read_split
from yolo_lite.workflow.common.data.division import repeated_splits
from yolo_lite.workflow.common.data.kinship import Survey
from yolo_lite.workflow.common.data.layout import find_source
from yolo_lite.workflow.common.data.paths import SPLITS, short_name
from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.data.samples import Dataset, Sample
from yolo_lite.workflow.common.drawing import class_colour, contact_sheet, draw_boxes, font
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.files import refuse_inside
from yolo_lite.workflow.common.formats.labels import Source
from yolo_lite.workflow.common.images import fit_shape, read_reduced, resize
from yolo_lite.workflow.common.weights import ModelCard
from yolo_lite.workflow.inference.fitting import same_view
from yolo_lite.workflow.training.scale import choose_scale

SHEET_SAMPLES, SHEET_CELL, CAPTION = 24, 320, 18
NAMED = 3  # of one photo's copies, in each split
TINY = 4  # pixels at the training size: half a cell of the finest level


def check(data: Path, /, out: Path | None = None, size: int | None = None) -> None:
    """List a dataset's counts, box sizes, problems and copied photos, and draw a sheet of labelled samples.

    The status is 1 if there are errors. The dataset is only read.

    Args:
        data: The dataset's folder or its data.yaml.
        out: The folder for the sheet. By default the current one, or a temporary one if that is inside the dataset.
        size: The training size, at which box sizes are given. By default the one that `train` would choose.
    """
    if size is not None and size < 1:
        raise UserError(f"--size must be at least 1, not {size}")
    problems = Problems()
    source = None
    with problems.catching():
        source = find_source(data, problems)
    if source and source.splits:
        folder = _sheet_folder(out, source.root)
        splits = {split: _decodable(read_split(source, split, problems), problems) for split in source.splits}
        print(source.root, _counts(splits, source.classes), sep="\n\n", end="\n\n")
        _note_weak_spots(source, splits, problems)
        if filled := [dataset for dataset in splits.values() if len(dataset)]:  # training's comes first
            scale = choose_scale(filled[0], size)
            card = ModelCard("detector", "yolov8n", source.classes, **scale._asdict())
            print(f"In training, {scale}.", _sizes(splits, card, problems), sep="\n\n", end="\n\n")
            print(_copies(source, splits, problems), end="\n\n")
            with problems.catching():
                print(f"Labelled samples: {_write_sheet(splits, source, folder)}\n")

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


def _sizes(splits: dict[str, Dataset], card: ModelCard, problems: Problems) -> str:
    """The boxes' sizes as the model will see them."""
    samples = list({sample.path: sample for dataset in splits.values() for sample in dataset.samples}.values())
    by_class = defaultdict(list)
    for sample in samples:
        scale = same_view(card, sample.shape)
        sizes = [((x2 - x1) * scale, (y2 - y1) * scale) for x1, y1, x2, y2 in sample.boxes.tolist()]
        thin = sum(min(sides) < TINY for sides in sizes)
        problems.warn(
            f"boxes under {TINY} pixels across at size {card.size}, which are hard to learn", sample.path, thin
        )
        for label, sides in zip(sample.labels.tolist(), sizes):
            by_class[label].append(sides)
    rows = []
    for label, boxes in sorted(by_class.items()):
        boxes.sort(key=lambda sides: sides[0] * sides[1])
        chosen = (boxes[0], boxes[len(boxes) // 2], boxes[-1])
        rows.append([f"  {card.classes[label]}", *(f"{width:.0f} x {height:.0f}" for width, height in chosen)])

    shapes = Counter(sample.shape for sample in samples)
    common = [f"{width} x {height} ({images:,})" for (height, width), images in shapes.most_common(3)]
    others = f" and {len(shapes) - 3:,} more" if len(shapes) > 3 else ""
    table = _table([f"box sizes at {card.size}", "smallest", "median", "largest"], *rows)
    return f"{table}\n\nImage sizes: {', '.join(common)}{others}"


def _table(*rows: list) -> str:
    """Names on the left, and the other columns on the right."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells))
    return "\n".join("   ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in cells)


def _note_weak_spots(source: Source, splits: dict[str, Dataset], problems: Problems) -> None:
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


def _copies(source: Source, splits: dict[str, Dataset], problems: Problems) -> str:
    """The photos that sit in more than one split, and those whose copies are labelled differently."""
    samples = {sample.path: sample for dataset in splits.values() for sample in dataset.samples}
    sets = {split: dataset for split, dataset in splits.items() if len(dataset)}
    survey, images, lines = Survey(sets.values()), {split: dataset.paths for split, dataset in sets.items()}, []
    if "train" in sets and ("val" not in sets or repeated_splits(sets, survey, ["val"])):
        lines.append("There is no validation split apart from the training set, so `train` will make one by seed.")
        images["train"] = list(dict.fromkeys([*images["train"], *images.pop("val", [])]))
    kin = survey.kinship([part for split in reversed(SPLITS) for part in survey.singly(images.get(split, []))])

    groups: defaultdict[Path, dict[str, list[Path]]] = defaultdict(dict)  # photo -> split -> files
    for split, members in images.items():
        for image in members:
            groups[kin.photo[image]].setdefault(split, []).append(image)
    shared = [group for group in groups.values() if len(group) > 1]
    lines.append(f"Photos in more than one split: {len(shared):,}")
    lines += [_side_by_side(group, source.root) for group in shared]
    held_out = [*images.get("val", []), *images.get("test", [])]
    if leaked := len(kin.near(held_out).keys() & images.get("train", [])):
        lines.append(f"Copies and neighbouring frames of held-out photos, which `train` leaves out: {leaked:,}")

    disputed = [
        (first, labelled)
        for first, group in groups.items()
        if len(labelled := _labellings([samples[image] for image in chain(*group.values())], source.classes)) > 1
    ]
    lines.append(f"Photos whose copies have labels that disagree: {len(disputed):,}")
    for first, labelled in disputed:
        lines.append(_side_by_side(labelled, source.root))
        problems.warn("photos whose copies have labels that disagree", first)
    return "\n".join(lines)


def _labellings(copies: list[Sample], classes: list[str]) -> dict[str, list[Path]]:
    """Copies by their objects. A copy may be flipped or turned, so places are compared only between equal files."""
    found: dict[str, list[Path]] = {}
    firsts: dict[str, Sample] = {}
    for sample in copies:
        counts = sorted(Counter(sample.labels.tolist()).items())
        objects = ", ".join(f"{number} {classes[label]}" for label, number in counts) or "no boxes"
        first = firsts.setdefault(objects, sample)
        if first is not sample and counts and filecmp.cmp(first.path, sample.path, shallow=False):
            pairs = of_one_class(overlaps(sample.boxes, first.boxes, least=0.5), sample.labels, first.labels)
            objects += "" if len({mine for mine, _, _ in pairs}) == len(sample.labels) else ", in other places"
        found.setdefault(objects, []).append(sample.path)
    return found


def _side_by_side(group: dict[str, list[Path]], root: Path) -> str:
    """One photo's files, each with its heading. More than two get a line for each heading."""
    parts = [
        ", ".join(short_name(file, root) for file in files[:NAMED])
        + (f" and {len(files) - NAMED:,} more" if len(files) > NAMED else "")
        + f" ({heading})"
        for heading, files in group.items()
    ]
    return "  " + ("  =  " if sum(map(len, group.values())) == 2 else "\n    =  ").join(parts)


def _sheet_folder(out: Path | None, root: Path) -> Path:
    if out is None:
        return Path(tempfile.mkdtemp(prefix="yolo-lite-")) if Path.cwd().is_relative_to(root.resolve()) else Path()
    refuse_inside(out, root)
    return out


def _write_sheet(splits: dict[str, Dataset], source: Source, folder: Path) -> Path:
    """Draw samples from across the dataset, taking the classes in turn so that rare ones are seen too."""
    by_class = defaultdict(list)
    for dataset in splits.values():
        for sample in dataset.samples:
            for label in set(sample.labels.tolist()) or {-1}:
                by_class[label].append(sample)
    each = -(-SHEET_SAMPLES // max(len(by_class), 1))
    spread = [samples[:: max(len(samples) // each, 1)] for _, samples in sorted(by_class.items())]
    chosen = {sample.path: sample for sample in chain(*zip_longest(*spread)) if sample}

    pictures = [_captioned(sample, source) for sample in list(chosen.values())[:SHEET_SAMPLES]]
    folder.mkdir(parents=True, exist_ok=True)
    names = chain(["samples.jpg"], (f"samples-{number}.jpg" for number in count(2)))
    sheet = next(folder / name for name in names if not (folder / name).exists())
    with sheet.open("xb") as file:
        contact_sheet(pictures, columns=6, cell=SHEET_CELL).save(file, "JPEG", quality=90)
    return sheet


def _captioned(sample: Sample, source: Source) -> Image.Image:
    """A cell of the sheet: the photo with its boxes, above its file's name."""
    side, letters = SHEET_CELL - CAPTION, font(12)
    image, shape = read_reduced(sample.path, side)
    image = resize(image, *fit_shape(*shape, side))
    boxes, labels = sample.boxes * side / max(shape), sample.labels.tolist()
    named = list({label: index for index, label in enumerate(labels)}.values())  # more captions would hide the objects
    picture = draw_boxes(image, boxes[named], sample.labels[named], source.classes)
    for box, label in zip(boxes.tolist(), labels):
        ImageDraw.Draw(picture).rectangle(box, outline=class_colour(label))
    cell = Image.new("RGB", (SHEET_CELL, picture.height + CAPTION), "white")
    cell.paste(picture, ((SHEET_CELL - picture.width) // 2, 0))
    name = " ".join(short_name(sample.path, source.root).encode(errors="replace").decode().split())
    # Folders go first, and then the middle, since names differ at their start or at their end.
    name = name if letters.getlength(name) <= SHEET_CELL else name.rpartition("/")[2]
    shorter = (f"{name[:kept]}…{name[-kept:]}" for kept in range(min(len(name) // 2, 60), 0, -1))
    caption = next(text for text in chain([name], shorter) if letters.getlength(text) <= SHEET_CELL)
    ImageDraw.Draw(cell).text((SHEET_CELL / 2, picture.height + 2), caption, "black", letters, anchor="ma")
    return cell
