"""Searching a survey image as if it were many photos side by side."""

from torch import Tensor

from .detector import CONF, Conf, Detections, Detector
from .views import Views


def detect_tiled(detector: Detector, image: Tensor, side: int | None = None, conf: Conf = CONF) -> Detections:
    """Detections in a uint8 (3, H, W) image in which `side` pixels show as much as a training photo did.

    By default that is a training photo's own side. The image is not cut into tiles, so no object is either.
    """
    views = Views(detector.card, "wider" if side is None else side, detector.views.search)
    return next(detector.detect_fitted([views.fit(image)], conf))
