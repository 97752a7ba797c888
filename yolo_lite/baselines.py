"""The two older graphs of the fastener paper's Table 6. Both get YOLOv8's head, so only the features differ."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .blocks import SPPF, Bottleneck, Conv, CrossStage
from .yolov8 import YOLO, Head, upsample


class TinyBackbone(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(Conv(a, b, 3) for a, b in [(3, 16), (16, 32), (32, 64), (64, 128), (128, 256)])
        self.conv512, self.conv1024 = Conv(256, 512, 3), Conv(512, 1024, 3)

    def forward(self, x: Tensor) -> list[Tensor]:
        for conv in self.convs:
            c4 = conv(x)  # the last one is (B, 256, H/16, W/16)
            x = F.max_pool2d(c4, 2)
        x = F.max_pool2d(F.pad(self.conv512(x), (0, 1, 0, 1)), 2, stride=1)
        return [c4, self.conv1024(x)]


class TinyNeck(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.reduce, self.out5 = Conv(1024, 256), Conv(256, 512, 3)
        self.lateral, self.out4 = Conv(256, 128), Conv(128 + 256, 256, 3)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        c4, c5 = maps
        m5 = self.reduce(c5)
        return [self.out4(torch.cat([upsample(self.lateral(m5)), c4], dim=1)), self.out5(m5)]


def yolov3_tiny(num_classes: int) -> YOLO:
    """YOLOv3-tiny: a plain stack of convolutions and pools, with two levels."""
    return YOLO(TinyBackbone(), TinyNeck(), Head(num_classes, widths=(256, 512), strides=(16, 32)))


class C3(CrossStage):
    """YOLOv5's stage: a cross stage around `n` bottlenecks of a 1x1 and a 3x3 Conv."""

    def __init__(self, c_in: int, c_out: int, n: int = 1, residual: bool = False) -> None:
        half = c_out // 2
        bottlenecks = (Bottleneck(Conv(half, half), Conv(half, half, 3), residual) for _ in range(n))
        super().__init__(c_in, c_out, nn.Sequential(*bottlenecks))


class V5Backbone(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = Conv(3, 32, 6, stride=2)
        self.levels = nn.ModuleList(
            nn.Sequential(Conv(c // 2, c, 3, stride=2), C3(c, c, n, residual=True))
            for c, n in [(64, 1), (128, 2), (256, 3), (512, 1)]
        )
        self.pool = SPPF(512, 512)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.stem(images)]
        for level in self.levels:
            maps.append(level(maps[-1]))
        *_, c3, c4, c5 = maps
        return [c3, c4, self.pool(c5)]


class V5Neck(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mid5 = Conv(512, 256)
        self.mid4 = nn.Sequential(C3(256 + 256, 256), Conv(256, 128))
        self.out3 = C3(128 + 128, 128)
        self.down4, self.out4 = Conv(128, 128, 3, stride=2), C3(128 + 128, 256)
        self.down5, self.out5 = Conv(256, 256, 3, stride=2), C3(256 + 256, 512)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        c3, c4, c5 = maps
        m5 = self.mid5(c5)
        m4 = self.mid4(torch.cat([upsample(m5), c4], dim=1))
        p3 = self.out3(torch.cat([upsample(m4), c3], dim=1))
        p4 = self.out4(torch.cat([self.down4(p3), m4], dim=1))
        return [p3, p4, self.out5(torch.cat([self.down5(p4), m5], dim=1))]


def yolov5s(num_classes: int) -> YOLO:
    """YOLOv5s: twice YOLOv8n's widths, with C3 where that has C2f."""
    return YOLO(V5Backbone(), V5Neck(), Head(num_classes, widths=(128, 256, 512), strides=(8, 16, 32)))
