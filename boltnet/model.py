"""BoltNet, from Alif and Hussain, "Lightweight Convolutional Network with Integrated Attention Mechanism for Missing
Bolt Detection in Railways" (Metrology, 2024). Equation numbers are that paper's. This file imports only torch.
"""

import torch
from torch import Tensor, nn

PRESETS = ("paper", "se", "lite")


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate in 0..1 that depends on the whole image: (N, C, H, W) -> (N, C, H, W).

    The gate's network has `hidden` units, by default a quarter of the channels. Both of its layers have biases, which
    Eq. 14 leaves out.
    """

    def __init__(self, channels: int, hidden: int | None = None) -> None:
        super().__init__()
        hidden = max(channels // 4, 1) if hidden is None else hidden
        self.reduce = nn.Linear(channels, hidden)
        self.expand = nn.Linear(hidden, channels)

    def forward(self, u: Tensor) -> Tensor:
        z = u.mean(dim=(2, 3))  # Eq. 13, (N, C)
        s = torch.sigmoid(self.expand(torch.relu(self.reduce(z))))  # Eq. 14, (N, C)
        return u * s.view(-1, u.shape[1], 1, 1)


class ConstantGate(nn.Module):
    """What is left of `SqueezeExcite` with no hidden units and no biases: every gate is sigmoid(0) = 0.5.

    The paper's total of 3,213,530 parameters leaves none for its gate. That is what the customary reduction of 16
    would give, since 5 // 16 = 0. It is an inference from the count, not something that the paper says.
    """

    def forward(self, u: Tensor) -> Tensor:
        return u * 0.5


class BoltNet(nn.Module):
    """Normalised RGB images (N, 3, H, W) -> logits (N, num_classes).

    preset   parameters   input       what
    paper     3,213,530   224 x 224   the paper's network, whose gate is constant
    se        3,213,557   224 x 224   the same with a working gate
    lite         96,574   any size    deeper, with an average over positions in place of the large linear layer
    """

    def __init__(self, num_classes: int = 2, preset: str = "paper") -> None:
        super().__init__()
        if preset not in PRESETS:
            raise ValueError(f"the preset is one of {', '.join(PRESETS)}, not {preset!r}")
        if preset == "lite":
            self.features, self.head = lite_layers(num_classes)
        else:
            gate = SqueezeExcite(5, hidden=2) if preset == "se" else ConstantGate()
            self.features, self.head = paper_layers(num_classes, gate)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))


def paper_layers(num_classes: int, gate: nn.Module) -> tuple[nn.Sequential, nn.Sequential]:
    """Section 3.3. The width of 50 is not printed there: it is the one that gives the paper's total."""
    features = nn.Sequential(
        nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.ReLU(), nn.MaxPool2d(2),  # (N, 5, 111, 111)
        gate,
        nn.Conv2d(5, 11, 3), nn.BatchNorm2d(11), nn.ReLU(), nn.MaxPool2d(2),  # (N, 11, 54, 54)
        nn.Dropout(0.1),
    )  # fmt: skip
    head = nn.Sequential(
        nn.Flatten(),
        nn.Linear(11 * 54 * 54, 100), nn.ReLU(), nn.Dropout(0.1),  # 99.8% of the weights
        nn.Linear(100, 50), nn.ReLU(), nn.Dropout(0.1),
        nn.Linear(50, num_classes),
    )  # fmt: skip
    return features, head


def lite_layers(num_classes: int) -> tuple[nn.Sequential, nn.Sequential]:
    """The paper's parts, with the weights spent on depth. Shapes are for a 96 x 96 image."""
    features = nn.Sequential(
        conv(3, 16, stride=2),  # (N, 16, 48, 48)
        conv(16, 32, stride=2),  # (N, 32, 24, 24)
        conv(32, 48), nn.MaxPool2d(2), SqueezeExcite(48),  # (N, 48, 12, 12)
        conv(48, 64), nn.MaxPool2d(2), SqueezeExcite(64),  # (N, 64, 6, 6)
        conv(64, 80),  # (N, 80, 6, 6)
    )  # fmt: skip
    return features, nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(80, num_classes))


def conv(c_in: int, c_out: int, stride: int = 1) -> nn.Sequential:
    """A padded 3x3 convolution, BatchNorm and ReLU."""
    return nn.Sequential(nn.Conv2d(c_in, c_out, 3, stride, 1, bias=False), nn.BatchNorm2d(c_out), nn.ReLU(inplace=True))
