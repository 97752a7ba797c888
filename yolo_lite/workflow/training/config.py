"""Everything that decides a training run's result. The command line's flags come from these fields."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from yolo_lite.criterion import box_loss_names
from yolo_lite.models import MODELS
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.weights import MAX_SIZE

LR, LITE_LR, FINE_TUNING_LR = 5e-3, 1e-2, 1e-3
PRETRAINED_SHARE = 0.2  # of the learning rate, for a pretrained backbone


@dataclass(frozen=True)
class TrainConfig:
    """How to train a detector."""

    model: str | None = None
    """yolov8n, lite, yolov8n-t, yolov8n-s, yolov5s or yolov3-tiny. By default that of --init, or else yolov8n."""
    widths: tuple[int, int, int, int] | None = None
    """The backbone's channels at strides 4, 8, 16 and 32, in multiples of 8. By default the model's own."""
    activation: Literal["silu", "relu", "hardswish"] | None = None
    """By default the model's own."""
    box_loss: str = "ciou"
    """ciou, eiou, eiou+, eiou+raw (Eq. 5 with its gradient left as it is), wiou or mpdiou."""
    init: Path | None = None
    """Start from these weights, wherever their layers match."""
    backbone: str | None = None
    """Use one of timm's pretrained networks as the backbone: its name, which is downloaded, or its folder."""
    epochs: int | None = None
    """Passes over the training images. By default enough for 6,000 steps, and between 30 and 300."""
    size: int | None = None
    """Show photos whole, with this longer side, a multiple of 32. By default the labels decide."""
    batch: int = 16
    """Images in a step, over all processes."""
    seed: int = 0
    """Decides the first weights, the order and augmentation of images, and any split that has to be made."""
    keep_copies: bool = False
    """Train even on images that look like copies of validation or test photos. Real copies inflate the scores."""
    device: str | None = None
    """cpu, cuda or cuda:N. By default the GPU if there is one."""
    compile: bool = False
    """Put the forward pass through torch.compile. That takes minutes, so it pays only in long runs on a GPU."""
    validations: int = 10
    """How often to score on the validation split, evenly over the run and ending with its last epoch."""

    optimiser: Literal["muon", "adamw"] = "muon"
    """muon is Muon on the hidden convolutions and AdamW on the rest."""
    lr: float | None = None
    """The highest learning rate. By default 0.005, 0.01 for lite, or 0.001 with --init. A --backbone gets a fifth."""
    bias_boost: float = 4.0
    """Biases and norms learn this many times as fast."""
    momentum: float = 0.9
    """Muon's momentum and AdamW's first beta."""
    weight_decay: float = 0.05
    """Decoupled, and not on biases or norms."""
    warmup_epochs: float = 1.0
    """The learning rate rises for this long, but at most a quarter of the run."""
    schedule: Literal["trapezoid", "cosine"] = "trapezoid"
    """How it goes on to zero. trapezoid holds it for 40% of the way, and then falls in a straight line."""
    box_start: Literal["data", "uniform"] = "data"
    """Predicted boxes start at the dataset's sizes, or as in YOLOv8 at 15 strides wide."""
    ema: float = 0.03
    """The saved weights average about this share of the steps so far."""
    norm_images: int = 96
    """Before validating, measure BatchNorm's statistics on this many training images. 0 keeps its running ones."""

    mosaic: float = 0.5
    """The share of the run, from its start, in which an image is a mosaic of four."""
    zoom: float = 0.15
    """Images are scaled by up to this share either way."""
    shift: float = 0.1
    """Images are moved by up to this share of their size."""
    rotation: float = 0.0
    """Images are turned by up to this many degrees either way."""
    flip: float | None = None
    """The chance of a left-right flip. By default 0.5, or 0 if a class's name holds a side, such as shifted_left."""
    hue: float = 5.0
    """Hues are turned by up to this many degrees either way."""
    saturation: float = 0.6
    """Saturation changes by up to this share."""
    exposure: float = 0.3
    """Brightness changes by up to this share."""
    noise: float = 0.0
    """Pixel noise has a deviation of up to this, on a scale of 0 to 1."""

    teacher: Path | None = None
    """Distil from these weights."""
    unlabelled: tuple[str, ...] = ()
    """Folders, glob patterns or videos without labels, on which the student learns the teacher's answers."""
    method: Literal["cwd", "cwd+", "soft", "cwd+soft"] = "cwd+"
    """cwd and cwd+ are the paper's. soft learns the teacher's scores and boxes."""
    tau: float = 1.0
    """CWD's temperature."""
    cwd_weight: float = 1.0
    """The weight of Eq. 7, summed over the taps, against the detection loss."""
    l2_weight: float = 1.0
    """The weight of Eq. 9."""
    soft_weight: float = 2.0
    """The weight of the teacher's scores and boxes."""

    def __post_init__(self) -> None:
        if self.model is not None and self.model not in MODELS:
            raise UserError(f"there is no model {self.model!r}; choose from {', '.join(MODELS)}")
        if self.box_loss not in box_loss_names():
            raise UserError(f"there is no box loss {self.box_loss!r}; choose from {', '.join(box_loss_names())}")
        if any(width % 8 or not 8 <= width <= 2048 for width in self.widths or ()):
            raise UserError(f"widths must be multiples of 8 up to 2,048, not {self.widths}")
        if self.size and self.size % 32:
            raise UserError(f"size must be a multiple of 32, such as {max(64, self.size // 32 * 32)}, not {self.size}")
        for names, lowest, highest in RANGES:
            for name in names.split():
                if (value := getattr(self, name)) is not None and not lowest <= value <= highest:
                    raise UserError(f"{name} must be between {lowest} and {highest}, not {value}")

    def epochs_for(self, images: int) -> int:
        return self.epochs or min(max(round(6000 / math.ceil(images / self.batch)), 30), 300)


RANGES = [
    ("size", 64, MAX_SIZE),
    ("epochs batch validations", 1, 100_000),
    ("seed norm_images", 0, 2**31 - 1),
    ("ema mosaic shift flip saturation exposure noise", 0, 1),
    ("momentum zoom", 0, 0.99),
    ("rotation hue", 0, 180),
    ("lr bias_boost weight_decay warmup_epochs cwd_weight l2_weight soft_weight", 0, math.inf),
    ("tau", 0.01, 100),
]

RECIPES = {
    "default": TrainConfig(),
    # The paper's section 3.2, and the augmentations that its section 3.1 names without giving their strength.
    "paper": TrainConfig(
        epochs=200,
        size=416,
        optimiser="adamw",
        lr=1e-4,
        bias_boost=1,
        momentum=0.937,
        weight_decay=5e-4,
        warmup_epochs=3,
        schedule="cosine",
        box_start="uniform",
        norm_images=0,
        mosaic=1,
        zoom=0.5,
        rotation=10,
        noise=0.03,
    ),
}
DISTIL_RECIPES = {
    **{name: replace(config, model="yolov8n-s", box_loss="eiou+") for name, config in RECIPES.items()},
    "lite": TrainConfig(model="lite", method="soft"),
}
