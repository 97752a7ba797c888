"""Put a block of your own into the detector, train it and load it again, without editing the package.

Run this file to see it done from Python. The commands take it too:

    yolo-lite train DATA --out RUN --model gated --import examples/new_block.py
    yolo-lite predict RUN/best.safetensors photo.jpg --out found --import examples/new_block.py
"""

import tempfile
from pathlib import Path

from torch import Tensor, nn

from yolo_lite import MODELS, YOLO, C2f, Conv, Detector, TrainConfig, train, write_dataset, yolov8n


class GatedBottleneck(nn.Module):
    """A residual 3x3 Conv whose output a 1x1 convolution lets through or not, place by place."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.value, self.gate = Conv(channels, channels, 3), nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.value(x) * self.gate(x).sigmoid()


def gated_yolo(num_classes: int) -> YOLO:
    return yolov8n(num_classes, stage4=C2f(128, 128, n=2, block=GatedBottleneck))


# Weights hold the model's name and no code, so a program that loads them must run this line too.
MODELS["gated"] = gated_yolo


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        data, run = Path(folder, "data"), Path(folder, "run")
        write_dataset(data, train=16, val=4, test=0, size=64)
        train(data, run, TrainConfig(model="gated", size=64, epochs=2))  # only to show the way: far too short to learn

        detector = Detector.load(run / "best.safetensors")
        (found,) = detector([data / "images/val/val-00000.jpg"], conf=0.0001)
        print(f"Loaded {detector.card.model!r} for {', '.join(detector.classes)}. Boxes: {len(found['boxes'])}")


if __name__ == "__main__":
    main()
