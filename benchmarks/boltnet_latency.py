"""Time from one decoded 256 x 256 image to its class, for every network in turns, as a ratio to ResNet-18.

python benchmarks/boltnet_latency.py
"""

import torch

from boltnet.workflow.architectures import DEFAULTS
from boltnet.workflow.costs import classifying, latencies
from yolo_lite.workflow.common.cli import keep_freed_memory

keep_freed_memory()
# `lite` and ResNet-18 also run at each other's size, which tells the network's share of the gain from the input's.
cases = [(model, own.size) for model, own in DEFAULTS.items()] + [("lite", 224), ("resnet18", DEFAULTS["lite"].size)]
calls = {f"{model} at {size} px": classifying(model, 2, size, torch.device("cpu")) for model, size in cases}
times = latencies(calls, rounds=10)
print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, float32; medians")
for name, milliseconds in times.items():
    print(f"{name:24}{milliseconds:8.2f} ms{times['resnet18 at 224 px'] / milliseconds:8.2f} x ResNet-18's speed")
