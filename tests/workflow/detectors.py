"""Two detectors that need no training: one that finds painted rectangles exactly, and a real graph at random."""

from functools import cache

import numpy as np
import torch
from PIL import Image

from tests.workflow.dataset_files import texture
from yolo_lite import Detector, build_model
from yolo_lite.workflow.common.weights import ModelCard

CLASSES = ["normal", "missing"]


def paint(width, height, objects):
    """A black picture with a rectangle for each (class, x1, y1, x2, y2). Red tells the class, and blue the object."""
    picture = Image.new("RGB", (width, height))
    for number, (label, *box) in enumerate(objects):
        picture.paste((255 * label, 255, number), box)
    return picture


def find_rectangles(batch, _conf=0):
    """In place of a network, for what `paint` made: a cell for each object. Class 0 scores 0.905, class 1 0.605."""
    boxes, scores = torch.zeros(len(batch), 256, 4), torch.zeros(len(batch), 256, 2)
    for index, image in enumerate(batch.numpy()):
        painted = image[..., 1] > 127
        for number in np.unique(image[..., 2][painted]).tolist():
            ys, xs = np.nonzero(painted & (image[..., 2] == number))
            label = int(image[ys[0], xs[0], 0] > 127)
            boxes[index, number] = torch.tensor([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
            scores[index, number, label] = (0.905, 0.605)[label]
    return boxes, scores


def exact_detector(size=64, classes=CLASSES):
    detector = Detector(torch.nn.Identity(), ModelCard("detector", "yolov8n", classes, size), "cpu")
    detector.network = find_rectangles
    return detector


@cache
@torch.no_grad()
def lively_model(name="yolov8n-s"):
    """Random weights whose outputs vary with the image, which those of a fresh model in eval mode hardly do."""
    torch.manual_seed(0)
    model = build_model(name, len(CLASSES))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.fill_(0.2)  # a small gain about a bias is stable: it does not amplify rounding errors
            module.bias.fill_(0.5)
    for branch in (*model.head.boxes, *model.head.classes):
        branch[-1].weight.mul_(10)
        branch[-1].bias.zero_()
    pictures = np.stack([np.asarray(texture(seed)) for seed in range(8)])
    model(torch.from_numpy(pictures).permute(0, 3, 1, 2) / 255)
    return model.eval()


def card(name="yolov8n-s", size=96):
    return ModelCard("detector", name, CLASSES, size)


def rows(found):
    """Detections as a sorted list of (class, x1, y1, x2, y2)."""
    return sorted((label, *box) for label, box in zip(found["labels"].tolist(), found["boxes"].tolist()))
