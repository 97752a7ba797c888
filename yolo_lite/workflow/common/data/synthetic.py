"""Synthetic track scenes, seen from above, with fasteners in the four states of the fastener paper.

A scene is painted as colour and height, and then lit. Points are complex numbers x + iy, so that a product turns
and scales them. Lengths are in base plates; x runs across the rail and y along it.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import yaml
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFilter

CLASSES = ["normal", "shifted", "damaged", "missing"]

FINE = 2  # scenes are painted this many times too large, which smooths their edges
RUST = np.array([128, 76, 48])
BALLASTS = np.array([[140, 138, 134], [150, 132, 112], [112, 114, 120], [138, 122, 108]])
SLEEPERS = np.array([[186, 182, 172], [168, 160, 146], [150, 150, 148], [138, 112, 86]])
CLIPS = np.array([[196, 62, 48], [70, 150, 104], [76, 124, 196], [170, 172, 178], [222, 160, 84]])
# Half of a W-shaped elastic clip, with its bolt at 0: from the toe on the rail's foot, round the heel, to the middle.
ARM = np.array([-0.5 + 0.1j, -0.5 + 0.38j, 0.1 + 0.44j, 0.44 + 0.38j, 0.44 + 0.14j, 0.1 + 0.13j, -0.24 + 0.13j, -0.24])


@dataclass(frozen=True)
class Brush:
    """Paints colour, and a height from 0 to 255 in the fourth channel, in its own frame of reference."""

    draw: ImageDraw.ImageDraw
    origin: complex  # in the canvas's pixels
    unit: complex  # where the point 1 lies from the origin

    def moved(self, to: complex, turn: float = 0.0) -> Self:
        return replace(self, origin=self.origin + self.unit * to, unit=self.unit * np.exp(1j * turn))

    def pixels(self, points: ArrayLike) -> np.ndarray:
        """Complex (..., n) -> (..., 2n) as x, y, x, y."""
        return (self.origin + self.unit * np.asarray(points, dtype=complex)).view(float)

    def polygon(self, points: ArrayLike, colour: ArrayLike, height: int) -> None:
        self.draw.polygon(self.pixels(points).tolist(), fill=ink(colour, height))

    def wire(self, points: np.ndarray, colour: np.ndarray) -> None:
        """A round steel bar: a wide, dark stroke under narrower, higher and brighter ones."""
        for width, shade, height in [(0.125, 0.7, 185), (0.085, 1.0, 205), (0.035, 1.2, 215)]:
            pixels = max(round(width * abs(self.unit)), 1)
            self.draw.line(self.pixels(points).tolist(), ink(colour * shade, height), pixels, joint="curve")


def ink(colour: ArrayLike, height: int) -> tuple[int, ...]:
    return (*(min(int(value), 255) for value in np.broadcast_to(colour, 3)), height)


def rectangle(half_width: float, half_length: float) -> np.ndarray:
    return half_width * np.array([-1, 1, 1, -1]) + half_length * np.array([-1j, -1j, 1j, 1j])


def ring(sides: int) -> np.ndarray:
    return np.exp(2j * np.pi * np.arange(sides) / sides)


def rounded(points: np.ndarray) -> np.ndarray:
    """Cut a path's corners twice (Chaikin 1974)."""
    for _ in range(2):
        cuts = np.stack([3 * points[:-1] + points[1:], points[:-1] + 3 * points[1:]], axis=1) / 4
        points = np.concatenate([points[:1], cuts.ravel(), points[-1:]])
    return points


def weathered(rng: np.random.Generator, colour: ArrayLike, rust: float) -> np.ndarray:
    share = rust * rng.uniform(0.5, 1)
    return ((1 - share) * np.asarray(colour) + share * RUST) * rng.uniform(0.9, 1.1)


def paint_ballast(brush: Brush, rng: np.random.Generator, length: int = 1) -> None:
    """Crushed stones over a column of `length` unit squares, each stone with a raised facet."""
    across = rng.integers(13, 19)
    count = length * across**2
    grid = (np.arange(across) + 1j * np.arange(length * across)[:, None]).ravel() + 0.5 + 0.5j
    centres = (rng.permutation(grid) + rng.normal(0, 0.22, (count, 2)).view(complex)[:, 0])[:, None] / across
    turned = ring(6) * np.exp(1j * (rng.uniform(0, 1, (count, 1)) + rng.uniform(-0.35, 0.35, (count, 6))))
    outlines = turned * rng.uniform(0.55, 1, (count, 6)) * rng.uniform(0.65, 1.1, (count, 1)) / across
    facets = 0.6 * outlines + 0.3 * outlines[:, :1]
    colours = rng.choice(BALLASTS) * rng.uniform(0.65, 1.3, (count, 1)) + rng.normal(0, 2, (count, 3))
    stones = np.column_stack([colours, rng.uniform(35, 70, count)])
    inks = np.stack([stones, stones * [1.1, 1.1, 1.1, 1.25]], axis=1).clip(0, 255).astype(int)
    shapes = brush.pixels(centres[:, None] + np.stack([outlines, facets], axis=1))
    for shape, fill in zip(shapes.reshape(2 * count, -1).tolist(), inks.reshape(2 * count, 4).tolist()):
        brush.draw.polygon(shape, fill=tuple(fill))


def paint_rail(brush: Brush, rng: np.random.Generator, rust: float, half_length: float) -> None:
    """From the foot up to the head, whose running band the wheels have polished."""
    steel, shine = weathered(rng, (84, 78, 76), 0.3 + rust), rng.uniform(0.8, 1.1) * np.array([200, 204, 212])
    layers = [(0.62, steel, 150), (0.38, 0.8 * steel, 165), (0.3, steel, 240), (0.24, 0.75 * shine, 250)]
    for half_width, colour, height in [*layers, (rng.uniform(0.1, 0.17), shine, 255)]:
        brush.polygon(rectangle(half_width, half_length), colour, height)


def paint_fastener(brush: Brush, rng: np.random.Generator, state: str, colour: np.ndarray) -> np.ndarray:
    """The clip and its bolt, with the rail towards -x. Returns the fastener's box in the canvas's pixels."""
    outline = brush.pixels(rectangle(0.54, 0.5))
    if state == "missing":
        brush.polygon(0.17 * ring(16), RUST, 135)
        brush.polygon(0.11 * ring(16), 12, 90)  # the bolt's hole
    else:
        arms = [rounded(ARM), rounded(ARM).conj()]
        turn, clip = rng.uniform(-0.05, 0.05), brush
        if state == "shifted":  # swung round its bolt and off the rail
            turn, clip = rng.choice([-1, 1]) * rng.uniform(0.55, 1.0), brush.moved(rng.uniform(0.03, 0.1))
        if state == "damaged":  # one arm has snapped off near the bolt
            broken = rng.integers(2)
            arms[broken] = arms[broken][-rng.integers(9, 15) :]
        clip = clip.moved(0, turn)
        for arm in arms:
            clip.wire(arm, colour)
        outline = np.concatenate([outline, *(clip.pixels(1.12 * arm) for arm in arms)])  # 1.12: the bar's thickness
        steel = weathered(rng, (170, 170, 172), 0.5)
        brush.polygon(0.18 * ring(16), 0.65 * steel, 220)  # the washer
        brush.moved(0, rng.uniform(0, 1)).polygon(0.125 * ring(6), steel, 250)
        brush.polygon(0.05 * ring(8), 0.75 * steel, 255)
    points = outline.reshape(-1, 2)
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def light(canvas: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Colour and height -> a photo: sun on slopes, cast shadows, dark crevices, cloud, grain and a colour cast."""
    *colours, relief = (band.reduce(FINE) for band in canvas.split())
    size, length = relief.size

    def heights(blur: float) -> np.ndarray:
        return np.asarray(relief.filter(ImageFilter.GaussianBlur(blur * size)), dtype=np.float32) / 255

    def blotches(across: int) -> np.ndarray:
        coarse = Image.fromarray(rng.standard_normal((across * length // size, across), dtype=np.float32))
        return np.asarray(coarse.resize(relief.size, Image.Resampling.BICUBIC))

    height, sun = heights(0.002), complex(np.exp(1j * rng.uniform(0, 2 * np.pi)))
    down, right = np.gradient(height)
    slope = (-0.018 * size * (right * sun.real + down * sun.imag)).clip(-0.4, 0.4)
    reach = sun * rng.uniform(0.008, 0.022) * size
    rows, columns = ((np.arange(n) + round(by)).clip(0, n - 1) for n, by in [(length, reach.imag), (size, reach.real)])
    shadow = (5 * (heights(0.004)[rows][:, columns] - height - 0.03)).clip(0, 1)
    crevice = (2 * (heights(0.015) - height)).clip(0, 0.4)
    shade = (1 + slope) * (1 - rng.uniform(0.15, 0.45) * shadow) * (1 - crevice)
    shade *= 1 + 0.1 * blotches(3) + 0.035 * blotches(24) + 0.03 * blotches(size)
    tint = rng.uniform(0.8, 1.2) * (1 + rng.uniform(-0.06, 0.06) * np.array([1, 0, -1]))
    bands = [(np.asarray(band) * shade * gain).clip(0, 255) for band, gain in zip(colours, tint.tolist())]
    return Image.fromarray(np.stack(bands, axis=-1).astype(np.uint8))


def paint_track(
    track: Brush, rng: np.random.Generator, sleepers: list[float], shares: list[float] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Sleepers at these places along a rail. Returns the fasteners' boxes on the canvas, and their labels.

    `shares` are the chances of the states, by default even.
    """
    seats = [track.moved(1j * y, turn).moved(0.97) for y in sleepers for turn in (0, np.pi)]
    rust, sleeper_colour, clip_colour = rng.uniform(0, 0.5), rng.choice(SLEEPERS), rng.choice(CLIPS)
    for y in sleepers:
        colour = weathered(rng, sleeper_colour, 0.3 * rust)
        track.moved(1j * y).polygon(rectangle(9, 0.74), 0.88 * colour, 95)
        track.moved(1j * y).polygon(rectangle(9, 0.66), colour, 110)
    for seat in seats:
        iron = weathered(rng, (52, 52, 56), 0.8 * rust)
        seat.polygon(rectangle(0.54, 0.5), iron, 130)
        seat.moved(0.46).polygon(rectangle(0.06, 0.46), 1.2 * iron, 150)  # the rib that the clip's heel rests on
    paint_rail(track, rng, rust, max(9, 2 * max(sleepers)))

    labels = rng.choice(len(CLASSES), size=len(seats), p=shares)
    boxes = [
        paint_fastener(seat, rng, CLASSES[label], weathered(rng, clip_colour, 0.7 * rust))
        for seat, label in zip(seats, labels)
    ]
    return np.stack(boxes), labels


def ballast(rng: np.random.Generator, side: int, length: int) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    """A canvas `length` times as high as it is wide, and what draws on it."""
    canvas = Image.new("RGBA", (side, length * side), (58, 52, 48, 10))
    paint_ballast(Brush(draw := ImageDraw.Draw(canvas), 0, side), rng, length)
    return canvas, draw


def draw_scene(rng: np.random.Generator, size: int) -> tuple[Image.Image, np.ndarray, np.ndarray]:
    """A size x size RGB scene, its fasteners' boxes (n, 4) as corners in pixels, and their labels (n,) in `CLASSES`."""
    canvas, draw = ballast(rng, side := FINE * size, 1)
    plate = rng.uniform(0.17, 0.205)  # as a share of the picture
    centre = complex(rng.uniform(0.43, 0.57), rng.uniform(0.46, 0.54))
    track = Brush(draw, side * centre, side * plate * np.exp(1j * rng.uniform(-0.25, 0.25)))
    gap = rng.uniform(0.22, 0.26) / plate
    boxes, labels = paint_track(track, rng, [-gap, gap] if rng.random() < 0.85 else [rng.uniform(-0.6, 0.6)])
    return light(canvas, rng), (boxes / FINE).clip(0, size), labels


def draw_track(
    rng: np.random.Generator, size: int, length: int, shares: list[float] | None = None
) -> tuple[Image.Image, np.ndarray, np.ndarray]:
    """The same for straight track, `length` scenes long from top to bottom, with two evenly spaced sleepers to each."""
    canvas, draw = ballast(rng, side := FINE * size, length)
    plate = rng.uniform(0.17, 0.205)
    sleepers = [(0.25 + 0.5 * number) / plate for number in range(2 * length)]
    boxes, labels = paint_track(Brush(draw, side / 2, side * plate), rng, sleepers, shares)
    return light(canvas, rng), boxes / FINE, labels


def camera_path(reach: int, step: float, stop: int, back: int) -> list[int]:
    """Where a camera is in each frame, from 0 to `reach` pixels at `step` pixels a frame.

    Two thirds of the way along, it stands for `stop` frames and goes `back` pixels back before it goes on.
    """
    turn = 2 * reach / 3
    behind = max(0, turn - back)
    legs = [
        np.arange(0, turn, step),
        np.full(stop, turn),
        np.arange(turn, behind, -step),
        np.arange(behind, reach, step),
    ]
    return [*np.concatenate(legs).round().astype(int).tolist(), reach]


def write_dataset(root: Path, train: int, val: int, test: int, size: int, seed: int = 0) -> None:
    """Write that many scenes a split as a YOLO dataset with a data.yaml. `root` must not hold one already."""
    counts = {"train": train, "val": val, "test": test}
    splits = {split: f"images/{split}" for split, count in counts.items() if count}
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True)  # refuses to write into someone's dataset
    for stream, (split, count) in enumerate(counts.items()):
        rng = np.random.default_rng([seed, stream])  # a split's scenes do not depend on the other splits' sizes
        for index in range(count):
            image, boxes, labels = draw_scene(rng, size)
            centres_and_sizes = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]) / size
            photo, label_file = (root / kind / split / f"{split}-{index:05}" for kind in ("images", "labels"))
            photo.parent.mkdir(exist_ok=True)
            label_file.parent.mkdir(exist_ok=True)
            image.save(photo.with_suffix(".jpg"), quality=92)
            np.savetxt(label_file.with_suffix(".txt"), np.column_stack([labels, centres_and_sizes]), "%d" + 4 * " %.6f")
    with (root / "data.yaml").open("x", encoding="utf-8") as file:
        yaml.safe_dump({**splits, "names": CLASSES}, file, sort_keys=False)
