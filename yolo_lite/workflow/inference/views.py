"""Finding the scale of a photo whose size is unlike that of the training photos.

It may be the same view in more pixels, as when the training set was shrunk on export, or a wider view. A detector is
sure only of objects that are about as large as it has learnt them, so the scales are tried and the surest one wins.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Literal

import numpy as np
from torch import Tensor

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.weights import ModelCard

from .fitting import ALIKE, STRIDE, Fitted, Shape, same_pixels, same_view, scaled, shape_of

log = logging.getLogger(__name__)

View = Literal["auto", "same", "wider"] | int  # a number is the side, in pixels, of what one training photo showed
SURE = 0.4  # evidence from here on tells the scale
SETTLED = 3  # once this many photos of one size agree, the others of that size are taken to be like them


class Views:
    """`fit` scales images for a model. `search` gives a fitted image's scores, surest first."""

    def __init__(self, card: ModelCard, view: View, search: Callable[[Fitted], np.ndarray]) -> None:
        if view not in ("auto", "same", "wider") and not isinstance(view, int):
            raise UserError(f"the view is auto, same or wider, not {view!r}")
        if isinstance(view, int) and view < STRIDE:
            raise UserError(f"a tile's side is at least {STRIDE} pixels, not {view}")
        self.card, self.view, self.search = card, view, search
        self.verdicts: defaultdict[Shape, list[float]] = defaultdict(list)
        self.said: set[bool] = set()

    def fit(self, image: Tensor) -> Fitted:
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
        if pixels <= ALIKE * same and not (self.card.window and same > ALIKE * pixels):
            return [same]
        verdicts = self.verdicts[shape]
        if len(verdicts) >= SETTLED and len(set(verdicts)) == 1:
            return verdicts[:1]
        return np.geomspace(same, pixels, 1 + max(1, round(abs(math.log2(pixels / same))))).tolist()

    def choose(self, image: Tensor, scales: list[float]) -> float:
        evidence = [self.evidence(image, scale, max(1, scale / scales[0])) for scale in scales]
        scale, (height, width) = scales[int(np.argmax(evidence))], shape_of(image)
        if max(evidence) >= SURE:
            self.verdicts[height, width].append(scale)
            if (is_same := scale == scales[0]) not in self.said:
                self.said.add(is_same)
                side = round(self.card.size / scale)
                seen = (
                    "the same view as the training photos"
                    if is_same
                    else f"a view in which {side} px match a training photo"
                )
                flag = "--view same" if is_same else f"--tile-size {side}"
                log.info("Photos of %d x %d seem to be %s. `%s` would settle that.", width, height, seen, flag)
        return scale

    def evidence(self, image: Tensor, scale: float, zoom: float) -> float:
        """The mean of the best few scores. A larger image must show more, since it has more room for false alarms."""
        count = math.ceil(zoom / 2)
        return float(self.search(scaled(image, scale))[:count].sum()) / count
