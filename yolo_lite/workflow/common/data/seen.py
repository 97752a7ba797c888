"""What weights know of the images of their run: which side each was on, by its content, in 30 bytes.

An image is recognised by the hash of its file. One that was saved again, resized, flipped or given a quarter turn is
recognised by its look, 144 bits of its detail. A fixed camera's next photo has that look too, so the boxes must agree,
and where the look is common or nearly blank, the file's name as well.
"""

import base64
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from yolo_lite.workflow.common.copies.alignment import detail
from yolo_lite.workflow.common.copies.matching import Objects, Prints

SIDES = ("train", "val", "test", "left_out")  # an image that was on several counts as on the first
GRID, HASHED = 12, 6  # cells along a side of the look, and bytes that are kept of the hash
ENTRY = np.dtype([("hash", f"V{HASHED}"), ("look", "u1", 18), ("name", "<u2"), ("boxes", "u1", 3), ("side", "u1")])
MAX_MISMATCH = 0.015  # the share of an image's detail that may have the wrong sign
FEW = 4  # a look that more images have is common
UNKNOWN = 255  # in place of the boxes of an image without labels


def describe(sides: Mapping[Path, str], prints: Prints, objects: Objects) -> np.ndarray:
    """An `ENTRY` for each image of `sides`."""
    entries = np.zeros(len(sides), ENTRY)
    for index, (image, side) in enumerate(sides.items()):
        digest, thumbnail = prints[image]
        look = np.packbits(_look(thumbnail).numpy() > 0)
        entries[index] = digest[:HASHED], look, _name(image), _boxes(image, objects), SIDES.index(side)
    return entries


def as_text(records: Iterable[np.ndarray]) -> str:
    """For `ModelCard.trained_on`. The order is that of the hashes, so it says nothing of the files."""
    entries = {entry["hash"].tobytes(): entry.tobytes() for entry in _first_side_last(np.concatenate(list(records)))}
    return base64.b64encode(b"".join(sorted(entries.values()))).decode()


def from_text(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), ENTRY)


def trained(record: np.ndarray) -> np.ndarray:
    return record[record["side"] == SIDES.index("train")]


def recall(record: np.ndarray, prints: Prints, objects: Objects, relabelled: bool = False) -> dict[Path, str]:
    """The side of each image in `prints` that `record` knows. With `relabelled`, a rare look is enough."""
    by_hash = {entry["hash"].tobytes(): SIDES[entry["side"]] for entry in _first_side_last(record)}
    sides = {image: by_hash[digest[:HASHED]] for image, (digest, _) in prints.items() if digest[:HASHED] in by_hash}
    signs = torch.from_numpy(np.unpackbits(record["look"], axis=1)).float() * 2 - 1
    for image in [image for image in prints if image not in sides] if len(record) else []:
        look = _look(prints[image][1])
        turned = torch.stack([side.rot90(turns).flatten() for side in (look, look.T) for turns in range(4)])
        mismatch = (1 - (turned @ signs.T).amax(0) / look.abs().sum()).numpy() / 2
        alike = np.flatnonzero(mismatch < MAX_MISMATCH)
        if not len(alike):
            continue
        boxes, entries = _boxes(image, objects), record[alike]
        same = (np.abs(entries["boxes"] - boxes).max(1) <= 1) | (entries["boxes"][:, 0] == UNKNOWN)
        same |= boxes[0] == UNKNOWN or (relabelled and len(alike) <= FEW)
        if same.sum() > FEW or _is_blank(prints[image][1]):
            same &= entries["name"] == _name(image)
        if same.any():
            best = np.lexsort([mismatch[alike], entries["name"] != _name(image), ~same])[0]
            sides[image] = SIDES[entries["side"][best]]
    return sides


def _first_side_last(record: np.ndarray) -> Sequence[np.void]:
    return list(record[np.argsort(record["side"], kind="stable")[::-1]])


def _look(thumbnail: np.ndarray) -> torch.Tensor:
    """(GRID, GRID). The offset gives blank areas a sign that noise does not change."""
    return F.adaptive_avg_pool2d(detail(torch.tensor(thumbnail).float(), fine=1.0)[None], GRID)[0] - 0.05


def _is_blank(thumbnail: np.ndarray) -> bool:
    """Whether a third of it is one grey level. Simple shapes on such a ground share their looks by chance."""
    return bool(np.bincount(thumbnail.ravel()).max() > thumbnail.size / 3)


def _name(image: Path) -> int:
    return zlib.crc32(ascii(image.stem).encode()) % 2**16


def _boxes(image: Path, objects: Objects) -> np.ndarray:
    """How far off centre the boxes are, and how large: three numbers up to 200 that no flip or turn changes."""
    if image not in objects:
        return np.full(3, UNKNOWN)
    boxes = objects[image].numpy()
    rows = np.column_stack([np.sort(np.abs(2 * boxes[:, 1:3] - 1)), boxes[:, 3:].mean(1)])
    return np.rint(200 * rows.sum(0) / max(len(rows), 1)).astype(int)
