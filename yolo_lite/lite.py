"""`lite`: a student that is light by the clock, with a sixth of YOLOv8n's operations. It is not in the paper.

On a CPU a small network's time goes to passes over memory and to starting kernels. So this one has few layers, all
plain and dense, with ReLU, which a convolution's kernel applies for free. It has YOLOv8's levels, outputs and loss.
Shapes are for a (B, 3, H, W) batch and the default widths.
"""

from collections.abc import Sequence

from torch import Tensor, nn

from .blocks import SPPF, Conv, with_activation
from .yolov8 import STRIDES, YOLO, Head, upsample


class Residual(nn.Module):
    """The input plus a 3x3 Conv of it."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = Conv(channels, channels, 3)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(x)


def stage(c_in: int, c_out: int, depth: int) -> nn.Sequential:
    """Halve the resolution, then run `depth` residual layers."""
    return nn.Sequential(Conv(c_in, c_out, 3, stride=2), *(Residual(c_out) for _ in range(depth)))


class LiteBackbone(nn.Module):
    taps = ("stage3", "stage4", "stage5")

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        w2, w3, w4, w5 = widths
        self.stem = Conv(3, w2, 4, stride=4)  # straight to stride 4: a map at stride 2 would cost the most to move
        self.stage3, self.stage4, self.stage5 = stage(w2, w3, 1), stage(w3, w4, 2), stage(w4, w5, 2)
        self.pool = SPPF(w5, w5)

    def forward(self, images: Tensor) -> list[Tensor]:
        c3 = self.stage3(self.stem(images))  # (B, 32, H/8, W/8)
        c4 = self.stage4(c3)  # (B, 64, H/16, W/16)
        c5 = self.stage5(c4)  # (B, 128, H/32, W/32)
        return [c3, c4, self.pool(c5)]


class LiteNeck(nn.Module):
    """From coarse to fine only, and by adding, which copies less than concatenating. All levels have one `width`."""

    def __init__(self, widths: Sequence[int], width: int) -> None:
        super().__init__()
        self.lateral3, self.lateral4, self.lateral5 = (Conv(channels, width) for channels in widths)
        self.out3, self.out4, self.out5 = (Conv(width, width, 3) for _ in widths)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        c3, c4, c5 = maps
        p5 = self.out5(self.lateral5(c5))  # (B, 48, H/32, W/32)
        p4 = self.out4(self.lateral4(c4) + upsample(p5))  # (B, 48, H/16, W/16)
        p3 = self.out3(self.lateral3(c3) + upsample(p4))  # (B, 48, H/8, W/8)
        return [p3, p4, p5]


def lite(num_classes: int, widths: Sequence[int] = (16, 32, 64, 128), activation: str = "relu") -> YOLO:
    """Boxes and classes are read straight off the neck, each by a 1x1 convolution."""
    width = 3 * widths[1] // 2
    head = Head(num_classes, [width] * 3, STRIDES, depth=0)
    return with_activation(YOLO(LiteBackbone(widths), LiteNeck(widths[1:], width), head), activation)
