"""Distil one torchvision FCOS detector into a smaller one. `Distiller` passes the images and the targets on.

The teacher's weights and the images are random here, so that nothing is downloaded. Put in your own.
"""

import torch
from torch import nn
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from distill import Distiller


def fcos(resnet: str) -> FCOS:
    backbone = resnet_fpn_backbone(
        backbone_name=resnet, weights=None, norm_layer=nn.BatchNorm2d, trainable_layers=5, returned_layers=[2, 3, 4]
    )
    anchors = AnchorGenerator(sizes=((8,), (16,), (32,), (64,)), aspect_ratios=((1.0,),) * 4)
    return FCOS(backbone, num_classes=3, min_size=64, max_size=64, anchor_generator=anchors)


def main() -> None:
    torch.manual_seed(0)
    student, teacher = fcos("resnet18"), fcos("resnet34")
    images = list(torch.rand(2, 3, 64, 64))
    targets = [{"boxes": torch.tensor([[8.0, 12, 40, 52]]), "labels": torch.tensor([label])} for label in (1, 2)]

    # The pyramid gives a dict of four maps, and each gets an adapter. The head gives a dict too, of which we want one.
    distiller = Distiller(student, teacher, (images, targets), features=["backbone.fpn"], logits=["head[cls_logits]"])
    optimiser = torch.optim.SGD(distiller.parameters(), lr=0.003, momentum=0.9)
    for step in range(6):
        result = distiller(images, targets)
        task = sum(result.output.values())  # in training mode, FCOS gives its own losses
        optimiser.zero_grad()
        (task + result.cwd + result.l2).backward()
        optimiser.step()
        print(f"step {step}: task {task.item():.3f}, logits {result.l2.item():.3f}, channels {result.cwd.item():.3f}")


if __name__ == "__main__":
    main()
