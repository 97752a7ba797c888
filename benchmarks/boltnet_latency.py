"""Time from one decoded 256 x 256 image to its class, for every network in turns, as a ratio to ResNet-18.

python benchmarks/boltnet_latency.py
"""

from statistics import median

import torch

from boltnet.workflow.architectures import NETWORKS
from boltnet.workflow.compare import classifying
from yolo_lite.workflow.common.cli import keep_freed_memory
from yolo_lite.workflow.common.costs import time_in_turns

keep_freed_memory()
# `lite` and ResNet-18 also run at each other's size, which tells the network's share of the gain from the input's.
cases = [(model, own.size) for model, own in NETWORKS.items()] + [("lite", 224), ("resnet18", NETWORKS["lite"].size)]
calls = {f"{model} at {size} px": classifying(model, 2, size, torch.device("cpu")) for model, size in cases}
times = {name: 1000 * median(seconds) for name, seconds in time_in_turns(calls, rounds=10).items()}
print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, float32; medians")
for name, milliseconds in times.items():
    print(f"{name:24}{milliseconds:8.2f} ms{times['resnet18 at 224 px'] / milliseconds:8.2f} x ResNet-18's speed")
