"""Grad-CAM (Selvaraju et al., 2017): where in an image a classifier found its evidence. It imports only torch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def grad_cam(
    model: nn.Module, images: Tensor, classes: Tensor | int | None = None, layer: nn.Module | str | None = None
) -> Tensor:
    """Heat maps (N, H, W) in 0..1 for images (N, C, H, W), from any model that gives logits (N, classes).

    With A the feature maps of `layer` and y the logit of an image's class:

    (1) a_k = mean over positions of dy/dA_k
    (2) map = ReLU(sum over k of a_k A_k)

    Each map is then enlarged to the image and divided by its peak. One with no positive evidence stays 0.

    `classes` is one index or (N,) of them, by default each image's predicted class. `layer` is a submodule or its
    name, by default the last one to give a feature map of more than one position. The model runs in eval mode, and
    its mode, statistics and gradients are left as they were.
    """
    with torch.inference_mode(False), torch.enable_grad():
        # An input that wants gradients builds the graph even if the model is frozen.
        logits, maps = _run(model, images.detach().clone().requires_grad_(), layer)
        chosen = logits.argmax(dim=1) if classes is None else torch.as_tensor(classes, device=logits.device).clone()
        # In eval mode the images do not interact, so the gradient of the sum is each image's own.
        y = logits.gather(1, chosen.expand(len(logits))[:, None]).sum()
        gradients = torch.autograd.grad(y, maps, allow_unused=True)
    used = [(a.detach(), gradient) for a, gradient in zip(maps, gradients) if gradient is not None]  # not a side head's
    if not used:
        raise ValueError("the logits do not depend on that layer")
    features, gradient = used[-1]  # (N, K, h, w) each
    weights = gradient.mean(dim=(2, 3), keepdim=True)  # Eq. 1, (N, K, 1, 1)
    heat = (weights * features).sum(dim=1, keepdim=True).relu()  # Eq. 2, (N, 1, h, w)
    heat = F.interpolate(heat, images.shape[2:], mode="bilinear")[:, 0]
    peak = heat.amax(dim=(1, 2), keepdim=True)
    return heat / peak.masked_fill(peak == 0, 1)


def _run(model: nn.Module, images: Tensor, layer: nn.Module | str | None) -> tuple[Tensor, list[Tensor]]:
    """The logits in eval mode, and the feature maps that `layer`, or else every submodule, gave on the way."""
    maps: list[Tensor] = []

    def record(module: nn.Module, inputs: object, output: object) -> Tensor | None:
        if not (isinstance(output, Tensor) and output.ndim == 4 and output.requires_grad):
            return None
        if layer is None and output.shape[2:] == (1, 1):
            return None
        maps.append(output)
        return output.clone()  # or an in-place ReLU that follows would change what was recorded

    layer = model.get_submodule(layer) if isinstance(layer, str) else layer
    modes = {module: module.training for module in model.modules()}
    hooks = [module.register_forward_hook(record) for module in (modes if layer is None else [layer])]
    try:
        logits = model.eval()(images)
    finally:
        for hook in hooks:
            hook.remove()
        for module, training in modes.items():
            module.training = training
    if not maps:
        raise ValueError("Grad-CAM needs a layer that gives feature maps (N, K, h, w), and found none")
    return logits, maps
