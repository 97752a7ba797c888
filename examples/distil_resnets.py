"""Distil a ResNet-50 into a ResNet-18 with CWD+. `Distiller` needs only the names of the layers to compare.

The teacher's weights and the images are random here, so that nothing is downloaded. Put in your own.
"""

import torch
import torch.nn.functional as F
from torchvision.models import resnet18, resnet50

from distill import Distiller


def main() -> None:
    torch.manual_seed(0)
    student, teacher = resnet18(num_classes=10), resnet50(num_classes=10)
    images, labels = torch.rand(4, 3, 64, 64), torch.randint(10, (4,))

    # The layers' widths differ (128 and 256 against 512 and 1,024), so the Distiller adds a 1x1 adapter to each.
    distiller = Distiller(student, teacher, example=images, features=["layer2", "layer3"], logits=["fc"])
    optimiser = torch.optim.AdamW(distiller.parameters(), lr=1e-3)  # moves the student and the adapters
    for step in range(10):
        result = distiller(images)
        task = F.cross_entropy(result.output, labels)
        optimiser.zero_grad()
        (task + result.cwd + result.l2).backward()
        optimiser.step()
        print(f"step {step}: task {task.item():.3f}, logits {result.l2.item():.3f}, channels {result.cwd.item():.3f}")

    # `student` is still a plain ResNet-18, with no adapter or hook in it: save or deploy it as usual.


if __name__ == "__main__":
    main()
