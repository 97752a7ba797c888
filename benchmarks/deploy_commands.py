"""`yolo-lite predict` beside `yolo predict` as whole commands: wall time with start-up, and peak memory (Linux).

    python benchmarks/deploy_commands.py LITE.safetensors YOLOV8N.safetensors DATA [--repeats 3]

The inputs are made from DATA's training images. Each side writes its default outputs, drawn pictures among them.
By default ours also searches larger photos at several scales. With `--view same` it uses one, as the peer does.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

import av
import deploy_peer
from PIL import Image

from yolo_lite import load_dataset, load_model

# A child's peak memory starts at its parent's, so a small process starts each command.
METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
# The `yolo` command, which saves by default, with the core that it would leave idle.
PEER = f"""
import sys
from ultralytics import cfg
from ultralytics.utils import torch_utils
torch_utils.NUM_THREADS = {deploy_peer.CORES}
sys.argv += ["device=cpu", "save=True"]
cfg.entrypoint()
"""


def write_inputs(photos: list[Path], folder: Path) -> dict[str, Path]:
    (folder / "many").mkdir()
    for index, photo in enumerate(islice(cycle(photos), 1000)):
        shutil.copy(photo, folder / "many" / f"{index}{photo.suffix}")
    spread = [Image.open(photo).convert("RGB") for photo in photos[:: max(1, len(photos) // 300)]]
    spread[0].resize((4000, 3000)).save(folder / "large.jpg", quality=92)
    with av.open(folder / "video.mp4", "w") as video:
        stream = video.add_stream("libx264", 30, {"preset": "ultrafast"}, width=1280, height=720)
        for picture in islice(cycle(spread), 300):
            video.mux(stream.encode(av.VideoFrame.from_image(picture)))
        video.mux(stream.encode())
    return {
        "one image": photos[0],
        "1,000 images": folder / "many",
        "a 12-megapixel photo": folder / "large.jpg",
        "300 frames of 720p video": folder / "video.mp4",
    }


def measure(arguments: list, out: Path) -> list[float]:
    """Seconds and MB."""
    printed = subprocess.check_output([sys.executable, "-c", METER, sys.executable, *arguments], cwd=out.parent)
    shutil.rmtree(out)
    return [float(number) for number in printed.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("lite", "yolov8n", "data"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(f"{deploy_peer.CORES} threads each")
    print("| source | ours | with --view same | the peer's | ratios of times |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        peer, out = deploy_peer.write_peer_weights(args.yolov8n, folder), folder / "out"
        size = load_model(args.lite)[1].size
        for name, source in write_inputs([sample.path for sample in load_dataset(args.data).samples], folder).items():
            ours = ["-m", "yolo_lite", "predict", args.lite, source, "--out", out, "--device", "cpu"]
            commands = [
                ours,
                [*ours, "--view", "same"],
                ["-c", PEER, "predict", f"imgsz={size}", f"model={peer}", f"source={source}", f"project={out}"],
            ]
            runs = [[measure(command, out) for command in commands] for _ in range(args.repeats)]
            sides = [[statistics.median(values) for values in zip(*side)] for side in zip(*runs)]
            cells = " | ".join(f"{seconds:.2f} s, {memory:.0f} MB" for seconds, memory in sides)
            ratios = ", ".join(f"{sides[-1][0] / seconds:.2f}" for seconds, _ in sides[:-1])
            print(f"| {name} | {cells} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
