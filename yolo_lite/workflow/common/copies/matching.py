"""Finding the images that are copies of one photo: flipped, turned, cropped, recoloured, noisy or saved again.

Each step is dearer than the one before and sees fewer pairs:

1. Files with the same bytes are copies.
2. `landmarks` proposes, for each thumbnail, the few others most like it and how they would lie on it.
3. The thumbnails are aligned. Their detail must correlate, and one must lie nearly within the other.
4. The files are read again, larger. No spot may show something in one picture that is not in the other.
5. The same holds at full size inside each labelled box, where a hairline crack is enough.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from yolo_lite.workflow.common.images import read_reduced, read_thumbnail, resize
from yolo_lite.workflow.common.threads import map_ahead

from .alignment import compare, correlation, despeckle, detail, is_plain, marks, overlap, refine, warped
from .landmarks import BLOCK, SIDE, best_matches, find_landmarks

LARGE, CLOSER = 160, (512, 1536)  # the side that step 4 compares at, and those of step 5
MIN_OVERLAP = 0.85  # tiles cut from one large picture may share less than this, and count as different photos
MAX_WORST_SPOT = 0.5
MIN_CORRELATION = 0.5  # low, since noise and compression can drown a faint texture
# With its centre moved, a picture is either a crop or a second shot of the same thing. Only a crop agrees this well.
MIN_CROP_CORRELATION = {SIDE // 2: 0.6, SIDE: 0.7, LARGE: 0.93}  # by the side compared at
SMALL = 0.05  # of the side: step 4 may overlook an object smaller than this

# Image -> (n, 5) rows of its labelled objects' class, x, y, width and height, as shares of its sides.
Objects = Mapping[Path, Tensor]
Prints = Mapping[Path, tuple[bytes, np.ndarray]]  # image -> the hash of its file, and its uint8 thumbnail (SIDE, SIDE)


def fingerprints(images: Iterable[Path]) -> Prints:
    return dict(map_ahead(lambda p: (p, (hashlib.sha256(p.read_bytes()).digest(), read_thumbnail(p, SIDE))), images))


def match_copies(
    parts: Sequence[Sequence[Path]], objects: Objects | None = None, prints: Prints | None = None, closely: bool = True
) -> dict[Path, Path]:
    """Each image -> the first image of the same photo, which is itself if it is no copy.

    An image is compared with those of earlier `parts`. To compare all with all, make each a part of its own.
    `objects` keeps apart a fixed camera's photos of small or thin objects. Without `closely` there is no step 5.
    """
    limits: dict[Path, int] = {}  # image -> how many images come before its part
    for part in parts:
        before = len(limits)
        for path in part:
            limits.setdefault(path, before)
    paths = list(limits)
    first = list(range(len(paths)))  # a forest of copies: each image points to an earlier one, or to itself

    def photo(index: int) -> int:
        while first[index] != index:
            first[index] = first[first[index]]
            index = first[index]
        return index

    if any(limits.values()):
        digests, thumbnails = zip(*map((prints or fingerprints(paths)).__getitem__, paths))
        seen: dict[bytes, int] = {}
        first = [seen.setdefault(digest, index) for index, digest in enumerate(digests)]
        distinct = torch.tensor(list(seen.values()))
        earlier = torch.searchsorted(distinct, torch.tensor(list(limits.values()))[distinct])
        read_large = lru_cache(maxsize=64)(_read_large)
        for pair, warp in _candidates(torch.from_numpy(np.stack(thumbnails))[distinct], earlier).items():
            i, j = distinct[list(pair)].tolist()
            older, newer = sorted((photo(i), photo(j)))
            if older != newer and _same_photo(paths[i], paths[j], warp, objects or {}, read_large, closely):
                first[newer] = older
    return {path: paths[photo(index)] for index, path in enumerate(paths)}


def _candidates(thumbnails: Tensor, limits: Tensor) -> dict[tuple[int, int], Tensor]:
    """Steps 2 and 3: the pairs of a thumbnail i and one before `limits[i]` that agree, each with its best warp."""
    centres, blobs = find_landmarks(thumbnails)
    # A blob's rings are small and all hold a blob, so they are more alike by chance.
    matches = [best_matches(centres, limits, likeness=0.55, keep=2), best_matches(blobs, limits, likeness=0.7, keep=1)]
    pairs, warps = (torch.cat(values) for values in zip(*matches))
    # At half size first, which reaches further and is cheap enough to weed out most pairs.
    for shrink, steps in ((2, 7), (1, 3)):
        agreement = torch.empty(len(pairs))
        for start in range(0, len(pairs), BLOCK):
            block = slice(start, start + BLOCK)
            grey = F.avg_pool2d(thumbnails[pairs[block]].float(), shrink)  # (B, 2, S, S)
            warps[block], agreement[block] = _align(grey, warps[block], steps)
        passed = (agreement > _needed(warps, SIDE // shrink)) & (overlap(warps) > MIN_OVERLAP)
        pairs, warps, agreement = pairs[passed], warps[passed], agreement[passed]
    # In order of pairs, so that a file is read again soon; the best warp of a pair comes last, and stays.
    ranked = sorted(zip(pairs.tolist(), agreement.tolist(), range(len(pairs))))
    return {(i, j): warps[index] for (i, j), _, index in ranked}


def _needed(warps: Tensor, side: int) -> Tensor:
    """The correlation (B,) that makes a copy at this side under warps (B, 3, 3). A move of 1% means a crop."""
    return torch.where(warps[:, :2, 2].norm(dim=1) > 0.02, MIN_CROP_CORRELATION[side], MIN_CORRELATION)


def _align(pairs: Tensor, warps: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Better warps (B, 3, 3) for pairs of grey pictures (B, 2, S, S), and their detail's correlation (B,)."""
    first, second = detail(pairs).unbind(1)
    warps = refine(first, second, warps, steps)
    return warps, correlation(first, *warped(second, warps))


def _read_large(path: Path) -> Tensor:
    image, _ = read_reduced(path, LARGE)
    # Specks go before shrinking, which would smear them. In a very large picture, shrinking alone averages them away.
    return _greys(despeckle(resize(image, *(min(side, 4 * LARGE) for side in image.shape[1:]))), LARGE)


def _greys(image: Tensor, side: int) -> Tensor:
    """(2, side, side): luma, which turning a photo grey keeps, and the brightest channel, which a new hue keeps."""
    red, green, blue = resize(image, side, side).float()
    return torch.stack([0.299 * red + 0.587 * green + 0.114 * blue, red.maximum(green).maximum(blue)])


def _same_photo(one: Path, other: Path, warp: Tensor, objects: Objects, read: Callable, closely: bool) -> bool:
    """Steps 4 and 5. Namesakes get the benefit of the doubt: they may differ in spots, as after a cutout."""
    names = [re.findall(r"^(.+)\.rf\.", path.name) for path in (one, other)]  # Roboflow's NAME.rf.HASH
    namesakes = names[0] == names[1] != []  # a hint and no proof, since cameras use their names again
    if one in objects and other in objects and not namesakes and _objects_differ(objects[one], objects[other], warp):
        return False
    first, second = read(one), read(other)
    warps, rough = _align(F.avg_pool2d(torch.stack([first[0], second[0]])[None], 2), warp[None], steps=8)
    needed = MIN_CORRELATION if namesakes else _needed(warps, LARGE)
    if rough < 0.85 * needed:  # too far off to be worth the dearest part
        return False
    keeps_frame = (warps - warps.round()).abs().max() < 0.01 and warps[0, :2, 2].abs().max() < 0.5  # flips and turns
    if not namesakes and not keeps_frame and is_plain(first[0]) and is_plain(second[0]):
        return False  # on a blank ground, one simple shape can be moved and stretched onto any other of its kind
    for mine, theirs, inside in zip(first, *warped(second, warps.expand(2, 3, 3))):
        agreement, worst_spot = compare(mine, theirs, inside)
        if agreement > needed and (worst_spot < MAX_WORST_SPOT or namesakes):
            return namesakes or not closely or not _shows_more(one, other, warps, objects)
    return False


def _shows_more(one: Path, other: Path, warps: Tensor, objects: Objects) -> bool:
    """Step 5: whether a box of either picture holds a mark that only one of them shows."""
    boxes = [objects.get(path, torch.zeros(0, 5)) for path in (one, other)]
    for most in CLOSER if any(map(len, boxes)) else ():
        images = [read_reduced(path, most // 2)[0] for path in (one, other)]
        side = max(min(most, *(max(image.shape) for image in images)), SIDE)
        if all(marks(pair, warps, boxes) for pair in torch.stack([_greys(image, side) for image in images], 1)):
            return True
        if side < most:
            break
    return False


def _objects_differ(first: Tensor, second: Tensor, warp: Tensor) -> bool:
    """Whether a small object of one picture lies where the other has none of its class. Rows are as in `Objects`."""
    for mine, theirs, onto in ((first, second, warp), (second, first, warp.pinverse())):
        small = mine[mine[:, 3:].amax(1) < SMALL][:100]  # enough to tell, and it bounds the table of distances
        places = (2 * small[:, 1:3] - 1) @ onto[:2, :2].T + onto[:2, 2]  # (n, 2), from -1 to 1 in the other picture
        # With the class as a third coordinate, an object of another class is far away.
        expected = torch.cat([small[:, :1], (places + 1) / 2], 1)[places.abs().amax(1) < 0.9]
        near = (expected[:, None] - theirs[:, :3]).norm(dim=2) < SMALL / 2
        if not near.any(1).all():
            return True
    return False
