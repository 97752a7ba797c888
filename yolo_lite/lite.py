"""`lite`: a student that is light by the clock. It is not in the paper."""

from collections.abc import Sequence

from torch import Tensor, nn

from .blocks import SPPF, Conv, with_activation
from .yolov8 import STRIDES, YOLO, Head, upsample


class Residual(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.conv = Conv(c, c, 3)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(x)


class LiteBackbone(nn.Module):
    taps = ("stage3", "stage4", "stage5")

    def __init__(self, widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__()
        self.stem = Conv(3, widths[0], 4, stride=4)
        self.stage3, self.stage4, self.stage5 = (
            nn.Sequential(Conv(a, b, 3, stride=2), *(Residual(b) for _ in range(n)))
            for a, b, n in zip(widths, widths[1:], depths)
        )
        self.pool = SPPF(widths[-1], widths[-1])

    def forward(self, images: Tensor) -> list[Tensor]:
        c3 = self.stage3(self.stem(images))
        c4 = self.stage4(c3)
        return [c3, c4, self.pool(self.stage5(c4))]


class LiteNeck(nn.Module):
    def __init__(self, widths: Sequence[int], width: int) -> None:
        super().__init__()
        self.lateral3, self.lateral4, self.lateral5 = (Conv(c, width) for c in widths)
        self.out3, self.out4, self.out5 = (Conv(width, width, 3) for _ in widths)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        c3, c4, c5 = maps
        p5 = self.out5(self.lateral5(c5))
        p4 = self.out4(self.lateral4(c4) + upsample(p5))
        p3 = self.out3(self.lateral3(c3) + upsample(p4))
        return [p3, p4, p5]


def lite(num_classes: int, widths: Sequence[int] = (16, 32, 64, 128), activation: str = "relu") -> YOLO:
    head = Head(num_classes, [widths[1]] * 3, STRIDES, 1, widths[1])
    return with_activation(YOLO(LiteBackbone(widths, (1, 2, 2)), LiteNeck(widths[1:], widths[1]), head), activation)
