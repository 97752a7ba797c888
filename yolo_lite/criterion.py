"""YOLOv8's detection loss: a box term, a class term and a distribution focal term, over the assigned cells.

B images have A cells and C classes. The batch has T padded boxes, and each keeps K cells.
"""

from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from .assigner import Targets, assign, candidates
from .losses import WiseIoULoss, balanced_eiou_plus_loss, ciou_loss, eiou_loss, eiou_plus_loss, mpdiou_loss, widen
from .yolov8 import BINS, Predictions, decode_boxes

BOX_GAIN, CLASS_GAIN, DFL_GAIN = 7.5, 0.5, 1.5

# A name and a function (pred, target) -> loss per box. Add an entry to train with a loss of your own.
BOX_LOSSES: dict[str, Callable[..., Tensor]] = {
    "ciou": ciou_loss,
    "eiou": eiou_loss,
    "eiou+": balanced_eiou_plus_loss,
    "eiou+raw": eiou_plus_loss,
    "mpdiou": mpdiou_loss,
}


def box_loss_names() -> list[str]:
    return [*BOX_LOSSES, "wiou"]  # WIoU has state, so each DetectionLoss owns one


class DetectionLoss(nn.Module):
    """`Predictions`, `Targets` and the images' (height, width) -> (3,): the box, class and DFL terms with their gains.

    The training loss is their sum times the batch size. It is computed in at least float32. No cell is taught to be
    background within the `unknown` regions, such as a crowd, or a photo without labels.
    """

    def __init__(self, box_loss: str = "ciou") -> None:
        super().__init__()
        if box_loss not in box_loss_names():
            raise ValueError(f"there is no box loss {box_loss!r}; choose from {', '.join(box_loss_names())}")
        self.box_loss = box_loss
        self.wise_iou = WiseIoULoss() if box_loss == "wiou" else None

    def forward(
        self, predictions: Predictions, targets: Targets, image_size: tuple[int, int], unknown: Targets | None = None
    ) -> Tensor:
        with torch.no_grad():
            cells, assigned, weights = assign(predictions.boxes(), predictions.scores(), predictions.centres, targets)
        total_weight = mean_total(weights.sum(), across_ranks=self.training)  # W

        # Classes: an assigned cell should say its weight for its box's class, and 0 is right everywhere else.
        class_logits = widen(predictions.class_logits)
        _, cell_count, class_count = class_logits.shape
        places = targets.images[:, None] * cell_count + cells  # (T, K), among the batch's B * A cells
        slots = places * class_count + targets.labels[:, None]
        wanted = class_logits.new_zeros(class_logits.numel()).scatter_add(0, slots.flatten(), weights.flatten())
        wanted = wanted.view_as(class_logits)  # (B, A, C)
        known = None if unknown is None else ~covered(unknown, predictions) | wanted.any(dim=-1, keepdim=True)
        classes = F.binary_cross_entropy_with_logits(class_logits, wanted, known, reduction="sum")

        # Boxes: only the assigned cells have one to learn.
        box_logits = predictions.box_logits.flatten(0, 1).index_select(0, places.flatten())
        box_logits = widen(box_logits).unflatten(0, places.shape)  # (T, K, 4, BINS)
        centres, strides = predictions.centres[cells], predictions.strides[cells]  # (T, K, 2), (T, K, 1)
        truth = targets.boxes[:, None]  # (T, 1, 4)
        boxes = self.compare(decode_boxes(box_logits, centres, strides), truth, assigned, image_size)  # (T, K)
        distances = torch.cat([centres - truth[..., :2], truth[..., 2:] - centres], dim=-1) / strides  # (T, K, 4)
        dfl = distribution_focal_loss(box_logits, distances).mean(dim=-1)  # (T, K)

        terms = [BOX_GAIN * (weights * boxes).sum(), CLASS_GAIN * classes, DFL_GAIN * (weights * dfl).sum()]
        return torch.stack(terms) / total_weight

    def compare(self, pred: Tensor, target: Tensor, assigned: Tensor, image_size: tuple[int, int]) -> Tensor:
        """The chosen box loss. All are free of scale, so pixels give what strides would, MPDIoU's image included."""
        if self.wise_iou is not None:
            return self.wise_iou(pred, target, mask=assigned)
        if self.box_loss == "mpdiou":
            return mpdiou_loss(pred, target, image_size)
        return BOX_LOSSES[self.box_loss](pred, target)


def covered(regions: Targets, predictions: Predictions) -> Tensor:
    """(B, A, 1): the cells that lie in any of their image's regions."""
    inside = candidates(predictions.centres, regions.boxes) & regions.valid[:, None]  # (T, A)
    counts = torch.zeros_like(predictions.class_logits[..., 0], dtype=torch.float32)
    return counts.index_add(0, regions.images, inside.float())[..., None] > 0


def distribution_focal_loss(logits: Tensor, distances: Tensor) -> Tensor:
    """DFL (Li et al. 2020): cross-entropy against the two bins around each distance. (..., BINS), (...) -> (...)."""
    return -(two_hot(distances) * logits.log_softmax(dim=-1)).sum(dim=-1)


def two_hot(distances: Tensor) -> Tensor:
    """Distances in strides as distributions, (...) -> (..., BINS): 3.25 is 0.75 of bin 3 and 0.25 of bin 4."""
    distances = distances.clamp(0, BINS - 1.01)  # so that there is a bin above
    bins = torch.arange(BINS, dtype=distances.dtype, device=distances.device)
    return (1 - (bins - distances[..., None]).abs()).clamp(min=0)


def mean_total(weight: Tensor, across_ranks: bool = True) -> Tensor:
    """max(the whole batch's weight, 1). Ranks average their gradients, so each takes an equal share of it."""
    if across_ranks and dist.is_available() and dist.is_initialized():
        dist.all_reduce(weight)
        return weight.clamp(min=1) / dist.get_world_size()
    return weight.clamp(min=1)
