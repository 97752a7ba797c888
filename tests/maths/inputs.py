"""What the tests feed the mathematics: boxes, predictions, and modules that look trained."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch
from hypothesis import strategies as st

from tests.maths import oracles
from yolo_lite import blocks
from yolo_lite.assigner import Targets
from yolo_lite.yolov8 import Predictions

seeds = st.integers(0, 2**32 - 1)
# Quarters are exact in binary, and few enough that boxes often touch, nest or share an edge.
places, lengths = st.integers(-20, 20).map(lambda n: n / 4), st.integers(1, 60).map(lambda n: n / 4)
boxes = st.builds(lambda x, y, w, h: (x, y, x + w, y + h), places, places, lengths, lengths)

BLOCKS = {  # each from 8 channels to 8
    "Conv": lambda: blocks.Conv(8, 8, 3),
    "C2f": lambda: blocks.C2f(8, 8, residual=True),
    "SPPF": lambda: blocks.SPPF(8, 8),
    "ConvNeXtV2Block": lambda: blocks.ConvNeXtV2Block(8, drop_path=0.1),
    "RepConv": lambda: blocks.RepConv(8, 8),
    "RCS": lambda: blocks.RCS(8),
    "RCSOSA": lambda: blocks.RCSOSA(8, 8),
    "BepUnit": lambda: blocks.BepUnit(8),
    "RepBlock": lambda: blocks.RepBlock(8),
    "EfficientRep": lambda: blocks.EfficientRep(8, 8),
    "HetConv": lambda: blocks.HetConv(8, 8),
    "C2fHet": lambda: blocks.C2fHet(8, 8, residual=True),
}


def reseed(seed):
    torch.default_generator.manual_seed(seed)


def double(values):
    return torch.tensor(values, dtype=torch.float64)


def random_boxes(count, extent, longest):
    """(count, 4) in general position, with centres in 0..extent and sides in 1..longest."""
    centres = extent * torch.rand(count, 2, dtype=torch.float64)
    sides = 1 + (longest - 1) * torch.rand(count, 2, dtype=torch.float64)
    return torch.cat([centres - sides / 2, centres + sides / 2], dim=1)


@torch.no_grad()
def worn(module):
    """`module` in eval mode, with no scale left at 1 and no shift at 0, where it could hide a mistake."""
    for name, tensor in module.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*((0.5, 1.5) if name.endswith(("weight", "running_var", "alpha")) else (-0.5, 0.5)))
        elif tensor.ndim > 1:
            tensor.mul_(1.7)  # so that the signal does not fade in a deep graph
    return module.eval()


def random_predictions(batch, image_size, classes=3):
    """In float64, with sides about one and a half strides from each cell."""
    cells = double(oracles.grid(*image_size))
    box_logits = torch.randn(batch, len(cells), 4, 16, dtype=torch.float64) - 0.6 * torch.arange(16)
    class_logits = 2 * torch.randn(batch, len(cells), classes, dtype=torch.float64) - 1
    return Predictions(box_logits, class_logits, cells[:, :2], cells[:, 2:])


def random_truths(counts, extent=64, longest=48, classes=3):
    """A list of (box, label) for each image."""
    return [
        list(zip(random_boxes(count, extent, longest).tolist(), torch.randint(classes, (count,)).tolist()))
        for count in counts
    ]


def as_targets(truths, padding=1):
    """The padding rows hold a real-looking box, which only `valid` tells from the others."""
    rows = [(box, label, image, True) for image, pairs in enumerate(truths) for box, label in pairs]
    corners, *fields = zip(*rows, *padding * [((4, 4, 40, 40), 0, 0, False)])
    return Targets(double(corners), *map(torch.tensor, fields))


def as_cells(predictions):
    """The oracles' view: a list of cells for each image."""
    positions = torch.cat([predictions.centres, predictions.strides], dim=1).tolist()
    return [
        [oracles.Cell(*position, box, classes) for position, box, classes in zip(positions, *image)]
        for image in zip(predictions.box_logits.tolist(), predictions.class_logits.tolist())
    ]


def on_ranks(function, shares):
    """[function(share) for share in shares], as the ranks of a distributed run, each played by a thread."""
    barrier, offered = threading.Barrier(len(shares), timeout=10), {}

    def all_reduce(tensor):
        offered[threading.get_ident()] = tensor.clone()
        barrier.wait()
        tensor.copy_(sum(offered.values()))
        barrier.wait()

    group = {"is_initialized": lambda: True, "get_world_size": lambda: len(shares), "all_reduce": all_reduce}
    with mock.patch.multiple(torch.distributed, **group), ThreadPoolExecutor(len(shares)) as pool:
        return list(pool.map(function, shares))
