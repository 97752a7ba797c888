"""What is asked of the stored files when they are written, and again in every later release."""

import torch

from boltnet import Classifier
from tests.workflow.tiny import trainer
from yolo_lite import load_model


def answers(file, kind):
    """A few of the model's outputs on a fixed image."""
    image = (torch.arange(3 * 64 * 64) % 251).view(3, 64, 64).to(torch.uint8)
    if kind == "classifier":
        return Classifier.load(file, "cpu")([image])[0]["scores"].tolist()
    predictions = load_model(file)[0](image[None] / 255)
    return torch.cat([predictions.boxes(), predictions.class_logits], dim=-1)[0, ::20].flatten().tolist()


def student_trainer(root):
    return trainer(root, model="yolov8n-s", box_loss="wiou")
