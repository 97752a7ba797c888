"""HetConv as one dense convolution, which `fuse` makes, beside its grouped form, which does a third of the products.

    python benchmarks/deploy_hetconv.py [--device cpu]

The grouped form gets its best case: the channels are taken to be sorted by group already, so nothing is permuted,
and each figure is that of the faster memory layout. It is a grouped 3x3 convolution plus a dense 1x1.
"""

import argparse
from functools import partial
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.benchmark import Timer

from yolo_lite.workflow.common.hardware import fast_dtype
from yolo_lite.workflow.common.packing import PackedConv

P = 4
LAYERS = [(32, 52, 4), (64, 26, 4), (128, 13, 2)]  # the student's at 416 px: channels, side, how many


class Grouped(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.spatial = nn.Conv2d(channels, channels, 3, padding=1, groups=P)
        self.pointwise = nn.Conv2d(channels, channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.spatial(x).add_(self.pointwise(x)), inplace=True)


class PackedGrouped(Grouped):
    """With oneDNN's packed weights, and the sum done inside the second kernel."""

    def forward(self, x: Tensor) -> Tensor:
        ops = torch.ops.mkldnn
        three, one = ((c.padding, c.stride, c.dilation, c.groups) for c in (self.spatial, self.pointwise))
        if not hasattr(self, "packed"):
            pack = partial(ops._reorder_convolution_weight, input_size=x.shape)
            self.packed = pack(self.spatial.weight, *three), pack(self.pointwise.weight, *one)
        y = ops._convolution_pointwise(x, self.packed[0], self.spatial.bias, *three, "none", [], "")
        y = ops._convolution_pointwise_.binary(y, x, self.packed[1], None, *one, "add", None, None, [], None)
        return F.silu(y, inplace=True)


def microseconds(layer: nn.Module, x: Tensor) -> float:
    timer = Timer("layer(x)", globals={"layer": layer, "x": x}, num_threads=torch.get_num_threads())
    return 1e6 * timer.blocked_autorange(min_run_time=0.05).median


def best_times(channels: int, x: Tensor) -> tuple[float, float]:
    """The fastest way found to run one layer dense, and grouped."""
    dense, grouped = [], []
    for layout in (torch.channels_last, torch.contiguous_format):
        place = partial(nn.Module.to, device=x.device, dtype=x.dtype, memory_format=layout)
        conv, x = place(nn.Conv2d(channels, channels, 3, padding=1)), x.contiguous(memory_format=layout)
        dense.append(microseconds(nn.Sequential(conv, nn.SiLU(inplace=True)), x))
        grouped.append(microseconds(place(Grouped(channels)), x))
        if x.is_cpu and layout == torch.channels_last:
            dense.append(microseconds(PackedConv(conv, "swish"), x))
            grouped.append(microseconds(place(PackedGrouped(channels)), x))
    return min(dense), min(grouped)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    print(
        "Microseconds, dense / grouped\n| precision | batch | " + " | ".join(f"{c} ch" for c, *_ in LAYERS), "| all |"
    )
    for dtype, batch in product(dict.fromkeys([fast_dtype(torch.device(device)), torch.float32]), (1, 4)):
        times = [best_times(c, torch.randn(batch, c, side, side).to(device, dtype)) for c, side, _ in LAYERS]
        total = [sum(time * layer[2] for time, layer in zip(form, LAYERS)) for form in zip(*times)]
        print(f"| {dtype} | {batch} | " + " | ".join(f"{a:.0f} / {b:.0f}" for a, b in [*times, total]), "|")


if __name__ == "__main__":
    main()
