"""Grad-CAM as a picture."""

import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch import Tensor, nn

from boltnet.gradcam import grad_cam
from yolo_lite.workflow.common.drawing import font
from yolo_lite.workflow.common.images import fit_shape, resize

from .classifier import Classifier
from .pixels import to_input

SIDE = 384  # a picture's longer side: the heat map is far coarser than that


def backdrop(image: Tensor) -> Tensor:
    """uint8 (3, H, W) at the size that overlays are drawn in."""
    return resize(image, *fit_shape(image.shape[1], image.shape[2], SIDE))


def overlay(classifier: Classifier, frame: Tensor, scores: Tensor, picture: Tensor) -> Image.Image:
    """`picture` (3, h, w), tinted red to yellow where its `frame` (3, F, F) speaks for the best of `scores` (C,)."""
    assert isinstance(classifier.network, nn.Module), "an exported model has no gradients"
    label, inputs = int(scores.argmax()), to_input(frame.permute(1, 2, 0)[None], classifier.size)
    heat = grad_cam(classifier.network, inputs.to(classifier.device), label).cpu()  # (1, S, S)
    heat = F.pad(heat, [(frame.shape[1] - classifier.size) // 2] * 4)  # the network never saw the margin
    heat = F.interpolate(heat[None], picture.shape[1:], mode="bilinear")[0]  # (1, h, w)

    tint = 255 * torch.cat([torch.ones_like(heat), heat**2, torch.zeros_like(heat)])
    tinted = Image.fromarray(picture.float().lerp(tint, 0.6 * heat).round().byte().permute(1, 2, 0).numpy())
    caption = f"{classifier.classes[label]} {scores[label]:.2f}"
    ImageDraw.Draw(tinted).text((6, 4), caption, "white", font(20), stroke_width=2, stroke_fill="black")
    return tinted
