"""Finding the scale of a photo whose size is unlike that of the training photos.

It may be the same view in more pixels, as when the training set was shrunk on export, or a wider view. A detector is
sure only of objects that are about as large as it has learnt them, so the scales are tried and the surest one wins.
A scale at which the photo is a blur counts for less.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Literal

import numpy as np
from torch import Tensor

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.weights import ModelCard

from .fitting import ALIKE, STRIDE, Fitted, Shape, same_pixels, same_view, scaled, shape_of

log = logging.getLogger(__name__)

View = Literal["auto", "same", "wider"] | int  # a number is the side, in pixels, of what one training photo showed
SURE, WORTH_SAYING = 0.4, 0.15  # of evidence: from the first on it tells the scale
BETWEEN = 0.8  # how much a scale counts that is neither the same view nor the same pixels
SHARP = 0.35  # a picture with less `detail` has been enlarged too far
LEAD = 6  # photos of one size vote, until one scale has this many points more than all others together
SAME_POINTS = 2  # for a vote for the same view: false alarms often make it look wider, and seldom the reverse
IN_A_ROW, APART, MOST_VOTES = 11, 10, 41  # a close vote goes on with every tenth photo, since a video's are alike


class Views:
    """`fit` scales images for a model. `search` gives a fitted image's scores, surest first."""

    def __init__(self, card: ModelCard, view: View, search: Callable[[Fitted], np.ndarray]) -> None:
        if view not in ("auto", "same", "wider") and not isinstance(view, int):
            raise UserError(f"the view is auto, same or wider, not {view!r}")
        if isinstance(view, int) and view < STRIDE:
            raise UserError(f"a tile's side is at least {STRIDE} pixels, not {view}")
        self.card, self.view, self.search = card, view, search
        self.verdicts: defaultdict[Shape, Counter[float]] = defaultdict(Counter)
        self.photos: Counter[Shape] = Counter()
        self.said: set[bool] = set()

    def fit(self, image: Tensor) -> Fitted:
        self.photos[shape_of(image)] += 1
        scales = self.scales(shape_of(image))
        return scaled(image, scales[0] if len(scales) == 1 else self.choose(image, scales))

    def scales(self, shape: Shape) -> list[float]:
        """Those that are worth trying: the same view's first, then in steps of about two to that of the same pixels."""
        same, pixels = same_view(self.card, shape), same_pixels(self.card)
        if self.view != "auto":
            return [
                self.card.size / self.view if isinstance(self.view, int) else same if self.view == "same" else pixels
            ]
        # A smaller photo may be a part of one, if the model has learnt from parts.
        unlike = pixels > ALIKE * same or (self.card.window and same > ALIKE * pixels)
        if not (unlike and self.card.photo_size):  # converted weights do not know their photos' size
            return [same]
        votes = self.verdicts[shape]
        points = Counter({scale: count * (SAME_POINTS if scale == same else 1) for scale, count in votes.items()})
        for leader, own in points.most_common(1):
            settled = own - (points.total() - own) >= LEAD or votes.total() >= MOST_VOTES
            if settled or (votes.total() >= IN_A_ROW and self.photos[shape] % APART):
                return [leader]
        return np.geomspace(same, pixels, 1 + max(1, round(abs(math.log2(pixels / same))))).tolist()

    def choose(self, image: Tensor, scales: list[float]) -> float:
        evidence = self.evidence(image, scales)
        scale, (height, width) = scales[evidence.argmax()], shape_of(image)
        if evidence.max() >= SURE:
            (votes := self.verdicts[height, width])[scale] += 1
            if votes.total() == IN_A_ROW:
                log.warning("Photos of %d x %d disagree on their view. Give --view or --tile-size.", width, height)
        if (is_same := scale == scales[0]) not in self.said and evidence.max() >= WORTH_SAYING:
            self.said.add(is_same)
            side = round(self.card.size / scale)
            seen = "the same view as the training photos" if is_same else f"another view, in which {side} px match one"
            flag = "--view same" if is_same else f"--tile-size {side}"
            log.info("A photo of %d x %d seems to show %s. `%s` would settle that.", width, height, seen, flag)
        return scale

    def evidence(self, image: Tensor, scales: list[float]) -> np.ndarray:
        """For each scale, the mean of its best few scores. More pixels must show more: they have more false alarms.

        A scale that could not win even with scores of 1 is not searched. Those are the blurred ones, and the dearest.
        """
        enlarged = max(1, same_pixels(self.card))  # a model that enlarges its photos is used to their blur
        details = np.array([detail(scaled(image, scale / enlarged).image) for scale in scales])
        trust = np.clip(details / SHARP, 0.3, 1) ** 2
        weights, evidence = trust / trust.max() * [1, *[BETWEEN] * (len(scales) - 2), 1], np.zeros(len(scales))
        for index, (scale, weight) in enumerate(zip(scales, weights)):
            if weight > evidence.max():
                count = math.ceil(max(1, scale / scales[0]) / 2)
                evidence[index] = weight * self.search(scaled(image, scale))[:count].sum() / count
        return evidence


def detail(image: Tensor) -> float:
    """How much of a picture's curvature is in its finest pixels: about 0.45 for a sharp photo, 0.25 for one doubled."""
    green = image[1]
    lines = [x[:: 1 + len(x) // 128].float() for x in (green, green.T) if x.shape[1] > 6]

    def curvature(step: int) -> float:
        return sum(float((x[:, 2 * step :] - 2 * x[:, step:-step] + x[:, : -2 * step]).square().mean()) for x in lines)

    return (max(curvature(1) - 2, 0) / max(curvature(3), 1)) ** 0.5  # 2 is what rounding to whole levels adds
