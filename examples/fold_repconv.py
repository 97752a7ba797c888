"""Fold a RepConv's three branches into one 3x3 convolution that computes the same."""

import torch

from yolo_lite import RepConv, fuse


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    block = RepConv(16, 16)
    for _ in range(50):  # calls in training mode give the BatchNorms statistics worth folding
        block(3 * torch.randn(8, 16, 12, 12) + 1)

    folded = fuse(block)  # a copy; it takes a whole detector just as well
    for name, module in [("As trained", block), ("Folded", folded)]:
        print(f"{name}, with {sum(p.numel() for p in module.parameters()):,} parameters: {module}\n")

    x = torch.randn(1, 16, 20, 30)
    print(f"largest difference {(folded(x) - block.eval()(x)).abs().max():.1e}")


if __name__ == "__main__":
    main()
