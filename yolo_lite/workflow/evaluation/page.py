"""`eval --out`: one offline page of the worst photos and the suspect labels, and a CSV file with all of each.

The page has no script. Boxes are SVG over a picture that is stored once, and every name passes through `escape`.
"""

import base64
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from html import escape
from importlib import resources
from pathlib import Path
from string import Template
from typing import NamedTuple

from PIL import Image

from yolo_lite.workflow.common.data.paths import short_name
from yolo_lite.workflow.common.data.samples import Dataset, Sample
from yolo_lite.workflow.common.drawing import percent
from yolo_lite.workflow.common.files import write_csv, write_whole
from yolo_lite.workflow.common.images import read_reduced

from .mistakes import MISTAKES, RIGHT, Review, worst_first
from .suspects import Suspect

# Together these bound the page's size. The CSV files have every photo and every suspect.
MAX_PHOTOS, MAX_SUSPECTS, MAX_MARKS, MAX_LETTERS = 100, 48, 300, 30
PHOTO_SIDE, SUSPECT_SIDE = 800, 480
FEW_MARKS = 12  # in a picture with more, only the mistakes are named


class Mark(NamedTuple):
    kind: str  # its class in the style sheet
    box: list[float]
    name: str


def write_mistakes(
    out: Path, dataset: Dataset, reviews: list[Review], suspects: list[Suspect], title: str, scores: str
) -> Path:
    """`scores` is the text that `eval` prints. Returns the page's path."""
    reviews = worst_first(reviews)
    faulty = [photo for photo in reviews if photo.mistakes]
    page = Template(resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")).substitute(
        title=escape(title),
        scores=escape(scores),
        totals=tally(Counter(outcome.kind for photo in reviews for outcome in photo.outcomes), [RIGHT, *MISTAKES]),
        photo_count=f"{len(faulty):,} of {len(reviews):,}{cut_short(faulty, MAX_PHOTOS)}",
        photos="\n".join(photo_figure(photo, dataset, f"photo{n}") for n, photo in enumerate(faulty[:MAX_PHOTOS])),
        suspect_count=f"{len(suspects):,}{cut_short(suspects, MAX_SUSPECTS)}",
        suspects="\n".join(suspect_figure(s, dataset, f"suspect{n}") for n, s in enumerate(suspects[:MAX_SUSPECTS])),
    )
    out.mkdir(parents=True, exist_ok=True)
    write_csv(out / "photos.csv", (photo_row(photo, dataset) for photo in reviews))
    write_csv(out / "suspects.csv", (suspect_row(suspect, dataset) for suspect in suspects))
    write_whole(out / "mistakes.html", page.encode(errors="backslashreplace"))
    return out / "mistakes.html"


def photo_row(photo: Review, dataset: Dataset) -> dict[str, object]:
    row = {"file": file_name(photo.sample, dataset), "objects": len(photo.sample.labels), "mistakes": photo.mistakes}
    return row | {kind: photo.counts[kind] for kind in (*MISTAKES, RIGHT)}


def suspect_row(suspect: Suspect, dataset: Dataset) -> dict[str, object]:
    return {
        "file": file_name(suspect.sample, dataset),
        "labelled": "" if suspect.labelled is None else dataset.classes[suspect.labelled],
        "seen": dataset.classes[suspect.seen],
        "score": round(suspect.score, 4),
        **{corner: round(value, 1) for corner, value in zip(("x1", "y1", "x2", "y2"), suspect.box)},
    }


def photo_figure(photo: Review, dataset: Dataset, key: str) -> str:
    sample, classes = photo.sample, dataset.classes
    truth, found = [Mark("crowd", box, "crowd") for box in sample.crowd_boxes.tolist()], []
    for kind, i, j in photo.outcomes:
        if j >= 0:
            truth.append(Mark(kind, sample.boxes[j].tolist(), classes[sample.labels[j]][:MAX_LETTERS]))
        if i >= 0:
            name = f"{classes[photo.found['labels'][i]][:MAX_LETTERS]} {percent(float(photo.found['scores'][i]))}%"
            found.append(Mark(kind, photo.found["boxes"][i].tolist(), name))
    caption = tally(photo.counts, [kind for kind in MISTAKES if photo.counts[kind]])
    return figure(sample, dataset, key, PHOTO_SIDE, caption, {"Truth": truth, "Prediction": found})


def suspect_figure(suspect: Suspect, dataset: Dataset, key: str) -> str:
    _, sample, box, labelled, seen, score = suspect
    marks = [Mark(RIGHT, other, "") for other in sample.boxes.tolist()] + [Mark("suspect", box, "?")]
    label = "No label" if labelled is None else f"Labelled {dataset.classes[labelled]}"
    title = f"{label}; the model sees {dataset.classes[seen]} {percent(score)}%"
    return figure(sample, dataset, key, SUSPECT_SIDE, "", {title: marks})


def figure(
    sample: Sample, dataset: Dataset, key: str, side: int, caption: str, panels: Mapping[str, list[Mark]]
) -> str:
    """The photo once for each of `panels`, with its title and its marks. `key` is unique in the page."""
    height, width = sample.shape
    shown = "".join(
        f'<div><p>{escape(title + cut_short(marks, MAX_MARKS))}</p><svg style="--aspect: {width / height:.4g}">'
        f'<use href="#{key}"/>{drawn(marks, width, height)}</svg></div>'
        for title, marks in panels.items()
    )
    return (
        f"<figure><figcaption><b>{escape(file_name(sample, dataset))}</b> {caption}</figcaption>"
        f'<svg class="store"><image id="{key}" width="100%" height="100%" preserveAspectRatio="none" '
        f'href="data:image/jpeg;base64,{jpeg(sample.path, side)}"/></svg>'
        f'<div class="{"strips" if width > 3 * height else "panels"}">{shown}</div></figure>'
    )


def drawn(marks: list[Mark], width: int, height: int) -> str:
    """In shares of the picture, so that lines and letters keep their size on any screen. Mistakes lie on top."""
    shapes = []
    for kind, box, name in reversed(sorted(marks, key=lambda mark: mark.kind in (RIGHT, "crowd"))[:MAX_MARKS]):
        x1, y1, x2, y2 = (100 * value / side for value, side in zip(box, (width, height) * 2))
        shape = f'<rect x="{x1:.2f}%" y="{y1:.2f}%" width="{x2 - x1:.2f}%" height="{y2 - y1:.2f}%"/>'
        if kind != RIGHT or len(marks) <= FEW_MARKS:
            x, anchor = (x1, "start") if x1 < 60 else (x2, "end")  # so that it stays in the picture
            place = f'x="{x:.2f}%" y="{y1:.2f}%" dy="{-4 if y1 > 8 else 14}" text-anchor="{anchor}"'
            shape += f"<text {place}>{escape(name)}</text>"
        shapes.append(f'<g class="{kind}">{shape}</g>')
    return "".join(shapes)


def jpeg(path: Path, side: int) -> str:
    picture = Image.fromarray(read_reduced(path, side)[0].permute(1, 2, 0).numpy())
    picture.thumbnail((side, side))
    picture.save(file := io.BytesIO(), "JPEG")
    return base64.b64encode(file.getvalue()).decode()


def tally(counts: Counter[str], kinds: Sequence[str]) -> str:
    return " ".join(f'<span class="{kind}">{kind.replace("_", " ")}: {counts[kind]:,}</span>' for kind in kinds)


def cut_short(items: Sequence[object], most: int) -> str:
    return f" ({most} shown)" if len(items) > most else ""


def file_name(sample: Sample, dataset: Dataset) -> str:
    """Fit for UTF-8, which a name on disk need not be."""
    return short_name(sample.path, dataset.root).encode(errors="backslashreplace").decode()
