"""Following objects through a sequence, so that each is counted once.

Objects lie still on the ground while the camera moves. So each has a place on a map, where it is looked for in every
frame that shows that place, also when the camera comes back to it.
"""

import math
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .motion import Step, areas, overlaps

REMEMBERED = 2_000  # objects out of view; older ones are let go, so that memory does not grow
SLACK = 0.01  # of the frame's sides: how far a place may be off, and how near an edge a box counts as cut by it
SAME = 0.35  # the least affinity of a detection with an object's place
WHOLE = 0.8  # a place is in full view from this share of its area
CUT = 0.25  # the weight of a view that the frame's edge cuts
WALKING = 0.02  # of the frame a step. Slower frames repeat each other, and weigh less
OFTEN, SURE, STEADY = 0.5, 0.3, 15  # see `is_flicker`


class View(NamedTuple):
    merit: tuple[bool, float]  # whether the object is whole, and then its score
    key: int  # of the frame, as given to `Follower.update`
    detection: int  # its index among the frame's
    travelled: float  # how far the camera was from its start, in pixels


@dataclass
class Followed:
    first_frame: int
    last_frame: int
    missed: float  # the weight of the frames that showed its place, and no detection there
    seen: float = 0.0  # the same for those with one
    scores: float = 0.0  # summed over its frames, whatever their weight
    votes: Counter[int] = field(default_factory=Counter)
    views: dict[int, View] = field(default_factory=dict)  # the best as each class

    @property
    def view(self) -> View:
        """The best of those that show it as the class that won the vote."""
        return self.views[self.votes.most_common(1)[0][0]]

    @property
    def share(self) -> float:
        return self.seen / (self.seen + self.missed)

    @property
    def is_flicker(self) -> bool:
        """Found in at most half of the frames that showed its place, and neither with sure scores nor for long."""
        mean_score = self.votes.total() / (self.seen + self.missed)  # a miss scores 0
        return self.share <= OFTEN and mean_score < SURE and self.scores < STEADY


class Follower:
    """Give `update` each frame of one sequence in turn. Objects come out of `settle`, each one once."""

    def __init__(self) -> None:
        self.objects: list[Followed] = []
        self.places = np.zeros((0, 4))  # their corners on the map, whose origin is the first frame's
        self.away = np.zeros(0, dtype=bool)  # whether each has been out of view since it was last found
        self.camera = np.zeros(4)  # (x, y, x, y) on the map, to add to a frame's corners
        self.trail: deque[tuple[float, float, float]] = deque(maxlen=32)  # the last frames' x, y and weight
        self.settled: list[Followed] = []

    def update(
        self,
        number: int,
        shape: tuple[int, int],
        step: Step | None,
        boxes: np.ndarray,
        scores: list[float],
        labels: list[int],
        key: int = 0,
    ) -> list[int]:
        """Take in a frame's detections. Returns the indices of those that are an object's best view so far."""
        size = np.array(shape[::-1] * 2, dtype=float)  # (w, h, w, h)
        weight = self.move(step, size)
        margins = SLACK * size * [-1, -1, 1, 1]
        cut = np.hstack([boxes[:, :2] <= -margins[:2], boxes[:, 2:] >= size[2:] - margins[2:]])  # (n, 4) sides
        boxes = boxes + self.camera

        corner, places = self.camera[:2], self.places
        in_view = (places[:, 2] > corner[0]) & (places[:, 0] < corner[0] + size[0])
        in_view &= (places[:, 3] > corner[1]) & (places[:, 1] < corner[1] + size[1])
        self.away |= ~in_view
        near = np.flatnonzero(in_view)
        visible = np.minimum(np.maximum(places[near], self.camera), self.camera + size)
        whole = dict(zip(near.tolist(), (areas(visible) > WHOLE * areas(places[near])).tolist()))
        owners = self.match(near, visible + margins, boxes + margins, labels)
        self.correct_drift(owners, boxes, cut)

        better, travelled = [], math.hypot(*corner)
        for index, (score, label, sides) in enumerate(zip(scores, labels, cut.tolist())):
            row = owners[index] if index in owners else self.add(number, boxes[index], size)
            if in_full_view := whole.pop(row, True):
                self.places[row] = np.where(cut[index], hull(self.places[row], boxes[index]), boxes[index])
            view = View((in_full_view and not any(sides), score), key, index, travelled)
            vote, followed = weight * (1 if view.merit[0] else CUT), self.objects[row]
            followed.last_frame = number
            followed.scores += score
            followed.seen += vote
            followed.votes[label] += vote * score  # type: ignore[assignment]
            if label not in followed.views or view.merit > followed.views[label].merit:
                followed.views[label] = view
                better.append(index)
        for row, in_full_view in whole.items():
            self.objects[row].missed += weight * in_full_view
        self.trail.append((corner[0], corner[1], weight))
        if len(self.objects) > 1.1 * (room := REMEMBERED + len(near) + len(boxes)):
            self.keep(room)
        return better

    def move(self, step: Step | None, size: np.ndarray) -> float:
        """Returns the frame's weight, which is small at a stop, so that one view cannot outvote all the others."""
        if step is None:
            self.keep(0)
            self.trail.clear()
            return 1.0
        self.camera = self.camera + step * 2
        return min(1, max(0.1, math.hypot(step[0] / size[0], step[1] / size[1]) / WALKING))

    def match(self, rows: np.ndarray, places: np.ndarray, boxes: np.ndarray, labels: list[int]) -> dict[int, int]:
        """Detection -> object, the best pairs first. A box that is cut, or was, lies inside its object's other box."""
        over_union, over_smaller = overlaps(places, boxes)
        affinity, pairs = (over_union + over_smaller) / 2, []
        for place, index in np.argwhere(affinity > SAME).tolist():
            followed = self.objects[row := int(rows[place])]
            # An object that is found often, and as this class, comes before the stray double that lies on it.
            claim = followed.share * followed.votes[labels[index]] / max(followed.votes.total(), 1e-9)
            pairs.append((affinity[place, index] + 0.3 * claim, row, index))
        owners: dict[int, int] = {}
        taken = set()
        for _, row, index in sorted(pairs, reverse=True):
            if index not in owners and row not in taken:
                owners[index] = row
                taken.add(row)
        return owners

    def correct_drift(self, owners: dict[int, int], boxes: np.ndarray, cut: np.ndarray) -> None:
        """The steps' errors add up. Objects that come back into view show how far off those still away are."""
        if back := [index for index, row in owners.items() if self.away[row]]:
            rows, counts = [owners[index] for index in back], ~cut[back].reshape(-1, 2)
            errors = (boxes[back] - self.places[rows]).reshape(-1, 2) * counts  # a row for each corner
            self.places[self.away] += np.tile(errors.sum(axis=0) / (counts.sum(axis=0) + 1), 2)  # + 1: boxes err too
            self.away[rows] = False

    def add(self, number: int, place: np.ndarray, size: np.ndarray) -> int:
        """A new object, which the last frames missed if they showed its place. Returns its row."""
        x1, y1, x2, y2 = place.tolist()
        width, height = size[:2].tolist()
        missed = sum(w for x, y, w in self.trail if x <= x1 and y <= y1 and x2 <= x + width and y2 <= y + height)
        self.objects.append(Followed(number, number, missed))
        self.places, self.away = np.vstack([self.places, place]), np.append(self.away, False)
        return len(self.objects) - 1

    def keep(self, count: int) -> None:
        """Let all go but so many of the objects that were found last."""
        order = np.argsort([-followed.last_frame for followed in self.objects], kind="stable")
        kept = np.sort(order[:count])
        self.settled += [self.objects[row] for row in np.sort(order[count:])]
        self.objects, self.places, self.away = [self.objects[row] for row in kept], self.places[kept], self.away[kept]

    def settle(self, ended: bool = False) -> list[Followed]:
        """The objects let go since the last call, flickers too. When the sequence has `ended`, all the rest."""
        if ended:
            self.keep(0)
        settled, self.settled = self.settled, []
        return settled


def hull(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.concatenate([np.minimum(one[:2], other[:2]), np.maximum(one[2:], other[2:])])
