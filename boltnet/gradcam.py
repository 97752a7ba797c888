"""Grad-CAM (Selvaraju et al., 2017): where in an image a network found its evidence. It imports only torch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def grad_cam(
    model: nn.Module,
    images: Tensor,
    classes: Tensor | int | None = None,
    layer: nn.Module | str | None = None,
    boxes: Tensor | None = None,
) -> Tensor:
    """Heat maps (N, H, W) in 0..1 for images (N, C, H, W), from a classifier or a detector.

    With A the feature maps of `layer` and y the logit of an image's class:

    (1) a_k = mean over positions of dy/dA_k
    (2) map = ReLU(sum over k of a_k A_k)

    Each map is then enlarged to the image and divided by its peak. One with no positive evidence stays 0.

    A classifier gives logits (N, classes). `classes` is one index or (N,) of them, by default each image's predicted
    class. `layer` is a submodule or its name, by default the last one to give a feature map of more than one position.

    A detector gives yolo-lite's `Predictions`. y is then the logit of one detection in each image: the one at `boxes`,
    (4,) or (N, 4) corners in the pixels of `images`, or else the surest. Eq. 1 takes no mean, which would light up
    every object of the class. The default layer is `backbone`, and the heat of its levels adds up.

    The model runs in eval mode, and its mode, statistics and gradients are left as they were.
    """
    if layer is None and hasattr(model, "feature_taps"):
        layer = "backbone"
    with torch.inference_mode(False), torch.enable_grad():
        # An input that wants gradients builds the graph even if the model is frozen.
        output, calls = _run(model, images.detach().clone().requires_grad_(), layer)
        detects = hasattr(output, "class_logits")
        if not detects and not (isinstance(output, Tensor) and output.ndim == 2 and boxes is None):
            raise ValueError("Grad-CAM needs a detector that gives Predictions, or logits (N, classes) and no boxes")
        if detects and layer is None:
            raise ValueError("this detector is no YOLO, so name the `layer` that gives its backbone's maps")
        logits = _detection_logits(output, boxes, images.shape[2:]) if detects else output
        chosen = logits.argmax(dim=1) if classes is None else torch.as_tensor(classes, device=logits.device).clone()
        # In eval mode the images do not interact, so the gradient of the sum is each image's own.
        y = logits.gather(1, chosen.expand(len(logits))[:, None]).sum()
        gradients = iter(torch.autograd.grad(y, [a for maps in calls for a in maps], allow_unused=True))

    # A side head's maps have no gradient.
    levels = [[(a.detach(), slope) for a, slope in zip(maps, gradients) if slope is not None] for maps in calls]
    if not (used := [level for level in levels if level]):
        raise ValueError("the logits do not depend on that layer")
    heat, first = images.new_zeros(()), used[-1][0][0]
    for features, gradient in used[-1]:  # (N, K, h, w) each
        weights = gradient if detects else gradient.mean(dim=(2, 3), keepdim=True)  # Eq. 1
        evidence = (weights * features).sum(dim=1, keepdim=True).relu()  # Eq. 2, (N, 1, h, w)
        density = features.shape[2:].numel() / first.shape[2:].numel()  # a coarser level spreads it over more pixels
        heat = heat + density * F.interpolate(evidence, images.shape[2:], mode="bilinear")[:, 0]
    peak = heat.amax(dim=(1, 2), keepdim=True)
    return heat / peak.masked_fill(peak == 0, 1)


def _detection_logits(predictions: Any, boxes: Tensor | None, size: torch.Size) -> Tensor:
    """For each class, the logit of the surest cell that predicts the image's box, or of any cell: (N, classes)."""
    logits = predictions.class_logits  # (N, A, classes)
    if boxes is not None:
        cells = predictions.boxes().detach()  # (N, A, 4)
        cells = cells.clamp(min=0).minimum(cells.new_tensor([size[1], size[0]] * 2))  # as a detection is
        box = torch.as_tensor(boxes).to(cells).clone()
        if box.shape not in [(4,), (1, 4), (len(cells), 4)]:
            raise ValueError(f"boxes is one box, or one for each of the {len(cells)} images, not {tuple(box.shape)}")
        box = box.view(-1, 1, 4)
        shared = (cells[..., 2:].minimum(box[..., 2:]) - cells[..., :2].maximum(box[..., :2])).relu().prod(dim=-1)
        areas = (cells[..., 2:] - cells[..., :2]).prod(dim=-1) + (box[..., 2:] - box[..., :2]).prod(dim=-1)
        iou = (shared / (areas - shared)).nan_to_num()  # (N, A)
        best = iou.amax(dim=1, keepdim=True)
        if not (best > 0).all():
            raise ValueError("the detector predicts nothing at that box; give it in the pixels of `images`")
        # Many cells predict nearly the same box, and suppression keeps the surest of them.
        logits = logits.masked_fill((iou < 0.9 * best)[..., None], -torch.inf)
    return logits.max(dim=1).values


def _run(model: nn.Module, images: Tensor, layer: nn.Module | str | None) -> tuple[Any, list[list[Tensor]]]:
    """The output in eval mode, and the feature maps of each call of `layer`, or else of every submodule."""
    calls: list[list[Tensor]] = []

    def record(module: nn.Module, inputs: object, output: Any) -> Tensor | list[Tensor] | None:
        several = layer is not None and isinstance(output, list)
        maps = output if several else [output]
        if not all(isinstance(a, Tensor) and a.ndim == 4 and a.requires_grad for a in maps):
            return None
        if layer is None and output.shape[2:] == (1, 1):
            return None
        if several:  # copies, so that a level gets no gradient through the coarser ones that were made from it
            maps = [a.clone() for a in maps]
        calls.append(maps)
        passed = [a.clone() for a in maps]  # or an in-place ReLU that follows would change what was recorded
        return passed if several else passed[0]

    layer = model.get_submodule(layer) if isinstance(layer, str) else layer
    modes = {module: module.training for module in model.modules()}
    hooks = [module.register_forward_hook(record) for module in (modes if layer is None else [layer])]
    try:
        output = model.eval()(images)
    finally:
        for hook in hooks:
            hook.remove()
        for module, training in modes.items():
            module.training = training
    if not calls:
        raise ValueError("Grad-CAM needs a layer that gives feature maps (N, K, h, w), and found none")
    return output, calls
