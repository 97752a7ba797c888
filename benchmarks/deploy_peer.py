"""Ultralytics YOLOv8n as the other side of the deployment benchmarks: offline, on every core, with our weights.

    python benchmarks/deploy_peer.py

Run alone, it converts a peer model with random weights and compares the two graphs' outputs.
"""

import json
import os
import runpy
import tempfile
from pathlib import Path

CORES = os.process_cpu_count()
SETTINGS = tempfile.TemporaryDirectory()
os.environ.update(
    OMP_NUM_THREADS=str(CORES),  # before the peer is imported, which would set it to 1
    YOLO_OFFLINE="true",
    YOLO_AUTOINSTALL="false",
    YOLO_CONFIG_DIR=SETTINGS.name,
    YOLO_VERBOSE="false",
    CI="true",  # or its OpenVINO export sends usage reports
    ORT_DISABLE_TELEMETRY="1",
)

import torch  # noqa: E402
import ultralytics  # noqa: E402
from safetensors.torch import save_file  # noqa: E402
from ultralytics.nn.tasks import DetectionModel  # noqa: E402

from yolo_lite.workflow.inference.detector import load_model  # noqa: E402

ultralytics.utils.torch_utils.NUM_THREADS = CORES
CONVERTER = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "from_ultralytics.py"))


def peer_graph(classes: list[str]) -> torch.nn.Module:
    model = DetectionModel("yolov8n.yaml", nc=len(classes), verbose=False)
    model.names = dict(enumerate(classes))
    return model


def write_peer_weights(ours: Path, folder: Path) -> Path:
    """Our trained `yolov8n` as the peer's .pt, so that both sides find and suppress real boxes."""
    model, card = load_model(ours)
    peer = peer_graph(card.classes)
    renamed = {CONVERTER["their_name"](name): tensor for name, tensor in model.state_dict().items()}
    peer.load_state_dict(peer.state_dict() | renamed)
    torch.save({"model": peer, "train_args": {"imgsz": card.size, "task": "detect"}}, folder / "peer.pt")
    return folder / "peer.pt"


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    peer = peer_graph(list("abcdef"))
    for norm in peer.modules():  # fresh statistics would let the signal die out, and any two graphs agree on nothing
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1.0
            norm.weight.uniform_(0.5, 1.5)
            norm.bias.normal_(0, 0.3)
    peer.train()(torch.rand(4, 3, 416, 416))
    with tempfile.TemporaryDirectory() as folder:
        theirs, ours = Path(folder, "theirs.safetensors"), Path(folder, "ours.safetensors")
        save_file(peer.state_dict(), theirs, {"classes": json.dumps(list(peer.names.values()))})
        CONVERTER["convert"](theirs, ours)
        model, _ = load_model(ours)

    images = torch.rand(2, 3, 256, 416)
    for dtype in (torch.float32, torch.float64):
        expected = peer.eval().to(dtype)(images.to(dtype))[0].mT  # (B, A, 4 + C): centre, size and scores
        found = model.to(dtype)(images.to(dtype))
        low, high = found.boxes().chunk(2, dim=-1)
        boxes = (torch.cat([(low + high) / 2, high - low], dim=-1) - expected[..., :4]).abs().max()
        scores = (found.scores() - expected[..., 4:]).abs().max()
        print(f"{dtype}: boxes differ by at most {boxes:.1e} px, and scores by {scores:.1e}")


if __name__ == "__main__":
    main()
