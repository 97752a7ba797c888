"""Every graph that weights can name: one of `MODELS`, on its own backbone or on one of timm's."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from torch import Tensor, nn

from yolo_lite.blocks import SPPF, Conv
from yolo_lite.models import MODELS, build_model
from yolo_lite.yolov8 import YOLO

from .common.errors import UserError
from .common.extras import require

TENSORS = "model.safetensors"  # in a repository or a folder of timm's


def graphs() -> dict[str, Any]:
    return {name: partial(build_graph, name) for name in MODELS}


def build_graph(
    name: str, num_classes: int, backbone: str | None = None, start: Path | None = None, **own: Any
) -> YOLO:
    """`build_model`, with timm's architecture `backbone` in place of its own, and its tensors from the file `start`."""
    model = build_model(name, num_classes, **own)
    if backbone:
        with torch.no_grad():
            widths = [x.shape[1] for x in model.backbone.eval()(torch.zeros(1, 3, 64, 64))]
        model.backbone = TimmBackbone(backbone, start, model.head.strides, widths)
        model.arguments = {**own, "backbone": backbone}
    return model


class TimmBackbone(nn.Module):
    """RGB in 0..1 -> a map for each of `strides`, brought to the `widths` that a neck expects."""

    def __init__(self, architecture: str, start: Path | None, strides: tuple[int, ...], widths: list[int]) -> None:
        super().__init__()
        timm = require("timm", "pretrained")
        if not timm.is_model(architecture) or ":" in architecture:  # "hf-hub:..." would make a weights file download
            raise UserError(f"timm has no architecture {architecture!r}")
        is_vit = timm.model_entrypoint(architecture).__module__.endswith((".vision_transformer", ".deit"))
        options = {"dynamic_img_size": True} if is_vit else {}
        create = partial(timm.create_model, architecture, features_only=True, **options)
        self.pretrained = with_tensors(create, architecture, start) if start else create()
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(self.pretrained.pretrained_cfg[name]).view(3, 1, 1))

        reductions, channels = self.pretrained.feature_info.reduction(), self.pretrained.feature_info.channels()
        self.strides, self.zoom = strides, reductions[-1] / 16 if is_vit else 1  # a patch stands for 16 pixels
        deepest_first = range(len(reductions) - 1, -1, -1)
        self.chosen = [min(deepest_first, key=lambda i: abs(reductions[i] - stride)) for stride in strides]
        *fine, (c_in, c_out) = [(channels[i], width) for i, width in zip(self.chosen, widths)]
        coarsest = nn.Sequential(Conv(c_in, c_out), SPPF(c_out, c_out))
        self.adapters = nn.ModuleList([*(Conv(*pair) for pair in fine), coarsest])
        try:
            with torch.no_grad():
                self.eval()(torch.zeros(1, 3, 64, 96))
        except AssertionError, RuntimeError:
            raise UserError(
                f"{architecture} takes images of one size only; choose a convolutional network or a ViT"
            ) from None
        self.train()

    def forward(self, images: Tensor) -> list[Tensor]:
        height, width = images.shape[2:]
        x = (images - self.get_buffer("mean")) / self.get_buffer("std")
        maps = self.pretrained(x if self.zoom == 1 else F.interpolate(x, scale_factor=self.zoom, mode="bilinear"))
        maps = [adapter(maps[i]) for adapter, i in zip(self.adapters, self.chosen)]
        sizes = [(height // stride, width // stride) for stride in self.strides]
        return [x if x.shape[2:] == size else F.interpolate(x, size, mode="bilinear") for x, size in zip(maps, sizes)]


def with_tensors(create: Callable[..., Any], architecture: str, file: Path) -> Any:
    """What `create` builds, loaded from `file`. timm leaves missing layers random, so then two loads differ."""
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)  # it warns of the classifier's unused tensors
    load = partial(create, pretrained=True, pretrained_cfg_overlay={"file": str(file), "custom_load": False})
    with suppress(RuntimeError, SafetensorError):  # other shapes, or a damaged file
        network = load()
        with torch.random.fork_rng(devices=[]):
            if all(map(torch.equal, network.parameters(), load().parameters())):
                return network
    raise UserError(f"{file} does not hold the tensors of {architecture} under timm's names, or is damaged")


def find_pretrained(name_or_folder: str) -> tuple[str, Path]:
    """The architecture and its tensors. A name is fetched from huggingface.co: the only download that there is."""
    timm, folder = require("timm", "pretrained"), Path(name_or_folder)
    if folder.is_dir():
        try:
            architecture = str(json.loads((folder / "config.json").read_bytes())["architecture"])
        except OSError, ValueError, KeyError, TypeError:
            architecture = ""
        if not (architecture and (folder / TENSORS).is_file()):
            raise UserError(f"{folder} is not a folder of timm's, with a config.json and a {TENSORS}")
        return architecture, folder / TENSORS
    name = name_or_folder.removeprefix("timm/")
    try:
        repository = timm.get_pretrained_cfg(name, allow_unregistered=False).hf_hub_id
    except RuntimeError:
        repository = None
    if not repository:
        raise UserError(f"--backbone {name_or_folder} is neither a folder nor one of timm's pretrained models")
    return name, Path(require("huggingface_hub", "pretrained").hf_hub_download(repository, TENSORS))
