"""How far the camera moved between two frames, from small thumbnails.

Fasteners look alike and repeat evenly, so their boxes fit several motions. The ballast between them fits only one.
"""

import numpy as np
from PIL import Image
from torch import Tensor

SIDE = 64  # of a thumbnail
REACH = SIDE // 2  # the longest shift that is sought: half a frame
PADDED = (SIDE + REACH, SIDE + REACH)  # so that no such shift wraps round in the Fourier transform
SHIFTS = np.arange(-REACH, REACH + 1)
SHARED = np.outer(*[1 - abs(SHIFTS) / SIDE] * 2).astype(np.float32)  # of the frames' area, at each shift
ALIKE = 0.25  # the least correlation of two frames that show the same ground

Step = tuple[float, float]  # the camera's motion to the right and down, in the frame's pixels


class Camera:
    """Give `move` each frame of one sequence in turn."""

    def __init__(self) -> None:
        self.shape: tuple[int, ...] = ()
        self.spectrum: np.ndarray = np.zeros(0)
        self.boxes: np.ndarray = np.zeros((0, 4))
        self.step: Step | None = None

    def move(self, image: Tensor, boxes: np.ndarray) -> Step | None:
        """The step to a uint8 (3, H, W) frame with these corners (n, 4) in it, or None if it shows a new scene."""
        before, self.spectrum = self.spectrum, np.fft.rfft2(texture(image), PADDED)
        earlier, self.boxes = self.boxes, boxes
        shape, self.shape = self.shape, tuple(image.shape)
        self.step = self.choose(correlation(before, self.spectrum), earlier) if shape == self.shape else None
        return self.step

    def choose(self, likeness: np.ndarray, earlier: np.ndarray) -> Step | None:
        def fits_boxes(step: Step) -> bool:
            return bool((overlaps(earlier - np.tile(step, 2), self.boxes)[0] > 0.5).any())

        pixel = np.array(self.shape[:0:-1]) / (SIDE + 4)  # a thumbnail's, in the frame's
        if self.step:  # of motions that fit alike, take the one nearest the last
            across, down = (1 - abs(SHIFTS - shift) / (4 * SIDE) for shift in self.step / pixel)
            likeness = likeness * np.outer(down, across)
        if likeness.max() < ALIKE:  # a dark or spoilt frame, which the camera goes on through, or else a cut
            goes_on = self.step and (not len(earlier) or not len(self.boxes) or fits_boxes(self.step))
            return self.step if goes_on else None
        shift = peak(likeness)
        if abs(shift).max() < 0.5 and not fits_boxes((0, 0)):  # what stands still may be the vehicle's own body
            likeness[REACH - 2 : REACH + 3, REACH - 2 : REACH + 3] = 0
            if fits_boxes(tuple((other := peak(likeness)) * pixel)):
                shift = other
        return tuple((shift * pixel).round(2).tolist())


def texture(image: Tensor) -> np.ndarray:
    """The fine detail (SIDE, SIDE) of a frame, with a norm of 1. Faint detail counts nearly as much as strong edges."""
    _, height, width = image.shape
    green = image.numpy()[1, :: max(1, height // (3 * SIDE)), :: max(1, width // (3 * SIDE))]
    small = Image.fromarray(np.ascontiguousarray(green)).resize((SIDE + 4, SIDE + 4), Image.Resampling.BILINEAR)
    grey = np.asarray(small, dtype=np.float32)
    detail = grey[2:-2, 2:-2] - (grey[:-4, 2:-2] + grey[4:, 2:-2] + grey[2:-2, :-4] + grey[2:-2, 4:]) / 4
    detail /= abs(detail) + 2  # 2 grey levels: less than that is mostly noise
    return detail / max(float(np.linalg.norm(detail)), 1e-6)  # a blank frame stays 0


def correlation(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Of two textures, from their spectra, at each of the camera's `SHIFTS` down and to the right."""
    sums = np.fft.irfft2(before * after.conj(), PADDED)[SHIFTS][:, SHIFTS]
    return sums / np.sqrt(SHARED)  # chance alone then gives as much at one shift as at another


def peak(likeness: np.ndarray) -> np.ndarray:
    """The (x, y) shift of the highest value, between pixels.

    The peak is pointed, so two lines of opposite slope are fitted. A parabola would take a third off a slow motion.
    """
    row, column = (int(index) + 1 for index in divmod(likeness[1:-1, 1:-1].argmax(), len(SHIFTS) - 2))
    left, top, right = np.array([likeness[row, column - 1 : column + 2], likeness[row - 1 : row + 2, column]]).T
    between = (right - left) / np.maximum(2 * (top - np.minimum(left, right)), 1e-6)  # flat along a bare rail
    return SHIFTS[[column, row]] + between.clip(-0.5, 0.5)


def overlaps(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Corners (m, 4) and (n, 4) -> their intersections (m, n) over their unions, and over the smaller box."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared, one, other = np.maximum(sides, 0).prod(axis=2), areas(first)[:, None], areas(second)
    return shared / (one + other - shared), shared / np.minimum(one, other)


def areas(boxes: np.ndarray) -> np.ndarray:
    return np.maximum((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]), 1e-6)  # they are divided by
