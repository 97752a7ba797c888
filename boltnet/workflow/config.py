"""Every setting of a training run, and the two recipes."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from yolo_lite.workflow.common.data.directions import SIDEWAYS, UPRIGHT, naming_a_direction
from yolo_lite.workflow.common.errors import UserError

from .architectures import NETWORKS

log = logging.getLogger(__name__)

SIZES = range(32, 1025)
IMAGES_SHOWN = 15_000  # by default, a run is as long as it takes to show the network this many images,
EPOCHS = (20, 150)  # within these limits


@dataclass(frozen=True)
class Augmentation:
    """How each training image is changed at random."""

    flip: float | None = None
    """Chance of a horizontal flip, and of a vertical one. By default 0.5, or 0 if a class names a direction."""
    degrees: float | None = None
    """Largest rotation either way. By default 45, or 10 if a class names a direction."""
    zoom: float = 0.25
    """Each side is stretched by a factor of up to exp(zoom) either way."""
    shift: float = 0.08
    """Largest shift, as a share of the side."""
    autocontrast: float = 0.2
    """Chance that each channel is stretched over the full range."""
    grey: float = 0.1
    """Chance of losing all colour."""
    hue: float = 30
    """Largest turn of the hue either way, in degrees."""
    light: float = 0.3
    """Brightness, contrast and saturation each change by a factor of up to exp(light) either way."""
    erase: float = 0.25
    """Chance that a rectangle is filled with noise."""

    def completed(self, classes: Sequence[str], earlier: Mapping[str, Any]) -> Augmentation:
        """With the flips and turns that change no class, or else those of the `earlier` part of the run."""
        directed = naming_a_direction(classes, f"{SIDEWAYS} {UPRIGHT}")
        usual = earlier or ({"flip": 0, "degrees": 10} if directed else {"flip": 0.5, "degrees": 45})
        chosen = {name: usual[name] for name in ("flip", "degrees") if getattr(self, name) is None}
        if directed and chosen and not earlier:
            flags = " ".join(f"--{name} {value}" for name, value in chosen.items())
            log.info("A flip or a wide turn would change the classes %s, so this run takes %s", directed, flags)
        return replace(self, **chosen)


@dataclass(frozen=True)
class TrainConfig:
    """Everything that decides a run's result, apart from the data."""

    model: str = "lite"
    """lite, paper, se, resnet18, alexnet, inception_v3, mobilenet_v2, vit_b_16, or one that --import adds."""
    epochs: int | None = None
    """By default enough to show 15,000 images, but 20 to 150."""
    size: int | None = None
    """The input's side in pixels. By default the model's own."""
    batch: int = 32
    """The most images in a step."""
    seed: int = 0
    """Decides the first weights, the augmentation and any split that has to be made."""
    optimiser: Literal["muon", "adamw", "sgd"] = "muon"
    """Muon leaves the last layer, biases and norms to AdamW. SGD has no momentum."""
    lr: float | None = None
    """The highest learning rate. By default the model's own, which suits Muon."""
    weight_decay: float = 0.2
    schedule: Literal["linear", "plateau"] = "linear"
    """Warm up and then fall to 0, or fall to a tenth whenever the validation loss stalls."""
    patience: int | None = None
    """Stop after this many epochs without a lower validation loss. By default, never stop early."""
    smoothing: float = 0.1
    """Label smoothing."""
    augmentation: Augmentation = Augmentation()
    keep_copies: bool = False
    """Train on copies and neighbouring frames of held-out photos too, which inflates the scores."""

    def __post_init__(self) -> None:
        if self.model not in NETWORKS:
            raise UserError(f"the model is one of {', '.join(NETWORKS)}, not {self.model!r}")
        own = NETWORKS[self.model]
        if self.size not in (None, own.size) and not own.any_size:
            raise UserError(f"{self.model} takes only size {own.size}, not {self.size}")
        if self.size is not None and self.size not in SIZES:
            raise UserError(f"size must be {SIZES[0]} to {SIZES[-1]}, not {self.size}")
        for name, least in {"epochs": 1, "batch": 2, "patience": 1, "seed": 0, "lr": 0, "weight_decay": 0}.items():
            if (value := getattr(self, name)) is not None and not least <= value < math.inf:
                raise UserError(f"{name} must be {least} or more, not {value}")
        if not 0 <= self.smoothing < 1:
            raise UserError(f"smoothing must be at least 0 and below 1, not {self.smoothing}")

    def completed(self, examples: int) -> TrainConfig:
        """With the defaults filled in that depend on the model, or on a dataset of this many examples."""
        own = NETWORKS[self.model]
        epochs = self.epochs or min(max(IMAGES_SHOWN // max(examples, 1), EPOCHS[0]), EPOCHS[1])
        return replace(self, epochs=epochs, size=self.size or own.size, lr=own.lr if self.lr is None else self.lr)


RECIPES = {
    "default": TrainConfig(),
    # Section 3.2 and Table 4. Of the chances, the paper gives only grey's: the others are torchvision's defaults.
    "paper": TrainConfig(
        model="paper",
        epochs=1000,
        batch=256,
        optimiser="sgd",
        lr=0.02,
        weight_decay=0,
        schedule="plateau",
        patience=20,
        smoothing=0,
        augmentation=Augmentation(
            flip=0.5, degrees=90, zoom=0, shift=0, autocontrast=0.5, grey=0.1, hue=0, light=0, erase=0.5
        ),
    ),
}
