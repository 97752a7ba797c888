"""Exported files against the model that they came from, and the examples."""

import importlib.util
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from boltnet import Classifier
from boltnet.model import SqueezeExcite
from tests.workflow.dataset_files import save, texture, write
from tests.workflow.detectors import CLASSES, card, exact_detector, lively_model, paint
from yolo_lite import Detector, load_dataset
from yolo_lite.__main__ import main
from yolo_lite.blocks import ACTIVATIONS, Conv, with_activation
from yolo_lite.metrics import score_detections
from yolo_lite.models import MODELS
from yolo_lite.workflow.common.arrays import as_image
from yolo_lite.workflow.common.data.samples import Sample
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.extras import import_onnxruntime
from yolo_lite.workflow.common.weights import ModelCard, save_weights
from yolo_lite.workflow.inference.detector import load_model
from yolo_lite.workflow.inference.export import typical_input
from yolo_lite.workflow.inference.fitting import stack
from yolo_lite.yolov8 import YOLO, Head

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A folder with best.safetensors, float.onnx, int8.onnx and the dataset that calibrated it."""
    folder = tmp_path_factory.mktemp("export")
    save_weights(folder / "best.safetensors", lively_model(), card())
    write(folder / "data/data.yaml", f"train: images/train\ntest: images/test\nnames: {CLASSES}\n")
    for seed, split in enumerate(["train"] * 8 + ["test"] * 2):
        save(texture(seed), folder / f"data/images/{split}/{seed}.png")
        write(folder / f"data/labels/{split}/{seed}.txt", "0 0.5 0.5 0.9 0.9\n1 0.4 0.4 0.8 0.8\n")

    export_each(folder, "best.safetensors", {"float": "", "int8": "--int8 data"})
    return folder


def export_each(folder, weights, flags):
    trace, traced = torch.onnx.export, []

    def trace_once(*arguments, **options):  # tracing is most of these tests' time
        traced[:] = traced or [trace(*arguments, **options)]
        return traced[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(torch.onnx, "export", trace_once)
        for name, words in flags.items():
            main(["export", weights, "--out", f"{name}.onnx", *words.split()])


class Motley(nn.Module):
    """A backbone with every activation, a depthwise convolution, ReLU6 and a gate, as timm's networks have."""

    def __init__(self):
        super().__init__()
        self.stem = with_activation(Conv(3, 16, 8, stride=8), "relu")
        self.blocks = nn.ModuleList(with_activation(Conv(16, 16, 3), name) for name in ACTIVATIONS)
        self.depthwise = nn.Sequential(nn.Conv2d(16, 16, 3, 1, 1, groups=16), nn.BatchNorm2d(16), nn.ReLU6())
        self.gate = SqueezeExcite(16)

    def forward(self, images):
        x = self.stem((images - 0.5) * 4)
        for block in self.blocks:
            x = x + block(x)
        return [self.gate(self.depthwise(x))]


@pytest.fixture(scope="module")
def motley(files):
    """That graph, and in `files` its exports for 64 x 96 pixels."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(
            MODELS, "motley", lambda classes: YOLO(Motley(), nn.Identity(), Head(classes, [16], [8], depth=1))
        )
        torch.manual_seed(0)
        model = MODELS["motley"](len(CLASSES)).requires_grad_(False)
        model.head.boxes[0][-1].weight.mul_(10)
        model.head.classes[0][-1].bias.zero_()
        torch.optim.swa_utils.update_bn([pictures(range(8)).permute(0, 3, 1, 2) / 255], model)
        save_weights(files / "motley.safetensors", model, card("motley"))
        kinds = {"fixed": "", "fixed-int8": "--int8 data", "fixed-symmetric": "--int8 data --symmetric"}
        export_each(files, "motley.safetensors", {name: f"--shape 64 96 {words}" for name, words in kinds.items()})
    return model.eval()


def pictures(seeds):
    return stack([as_image(texture(seed, (96, 64))) for seed in seeds])


def run_in(runtime, file, batch):
    if runtime == "opencv":
        network, results = pytest.importorskip("cv2").dnn.readNetFromONNX(str(file)), []
        for image in batch.numpy():
            network.setInput(image[None])
            results.append([torch.tensor(output) for output in network.forward(["boxes", "scores"])])
        return [torch.cat(parts) for parts in zip(*results)]
    if runtime == "openvino" and not importlib.util.find_spec("openvino"):
        pytest.skip("needs the openvino extra")
    detector = Detector.load(file, runtime)
    assert detector.fixed_shape == ((64, 96) if "fixed" in file.name else None)
    return detector.network(batch, 0)


@pytest.mark.parametrize("runtime", ["cpu", "openvino", "opencv"])
@pytest.mark.parametrize(("name", "error"), [("fixed", 0.001), ("fixed-int8", 0.1), ("fixed-symmetric", 0.15)])
def test_any_graph_runs_at_a_fixed_shape_and_in_int8(files, motley, runtime, name, error):
    if (runtime, name) == ("opencv", "fixed-int8"):
        pytest.skip("OpenCV 5.1 cannot load a gate in unsigned int8")
    batch = pictures((8, 9, 10))
    expected = motley(batch.permute(0, 3, 1, 2) / 255)
    for found, wanted in zip(run_in(runtime, files / f"{name}.onnx", batch), (expected.boxes(), expected.scores())):
        assert found.shape == wanted.shape and (found - wanted).abs().mean() < error * wanted.std(dim=0).mean()


def test_a_symmetric_file_has_only_signed_bytes_about_zero(files, motley):
    graph = onnx.load(files / "fixed-symmetric.onnx").graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zeros = [constants[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert zeros and all(zero.dtype == np.int8 and not zero.any() for zero in zeros)


@pytest.mark.parametrize("runtime", ["cpu", "openvino"])
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.97, 0.999])  # in the graph, the weights and the metadata
def test_a_damaged_file_is_refused(files, motley, tmp_path, runtime, share):
    content = bytearray((files / "fixed.onnx").read_bytes())
    content[int(share * len(content))] ^= 1
    with pytest.raises(UserError, match=r"bad\.onnx is damaged"):
        run_in(runtime, write(tmp_path / "bad.onnx", bytes(content)), None)


def test_a_strip_is_calibrated_at_its_own_scale_and_round_an_object(tmp_path):
    file = save(paint(4000, 96, [(0, 3000, 8, 3040, 48)]), tmp_path / "strip.png")
    sample = Sample(file, (96, 4000), torch.tensor([[3000.0, 8, 3040, 48]]), torch.tensor([0]))
    for shape in (None, (64, 128)):
        batch = typical_input(sample, card(), shape)
        assert batch.shape[1:3] == (shape or (96, 640)) and (batch[..., 1] == 255).sum() == 40 * 40


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@pytest.mark.parametrize(("width", "height"), [(200, 60), (50, 170), (96, 96)])
def test_float_onnx_and_pytorch_agree(files, width, height):
    pictures = [texture(seed, (width, height)) for seed in (20, 21, 22)]
    exported = Detector.load(files / "float.onnx")
    assert exported.card == card()
    for found, expected in zip(exported(pictures), Detector(lively_model(), card(), "cpu", torch.float32)(pictures)):
        assert len(found["boxes"]) > 0 and torch.equal(found["labels"], expected["labels"])
        torch.testing.assert_close(found["boxes"], expected["boxes"], atol=0.1, rtol=0)
        torch.testing.assert_close(found["scores"], expected["scores"], atol=0.001, rtol=0)


@pytest.mark.parametrize("device", ["cpu", "openvino"])
@torch.no_grad()
def test_int8_stays_close_to_float(files, device):
    batch = stack([as_image(texture(seed)) for seed in (8, 9, 10)])
    expected = lively_model()(batch.permute(0, 3, 1, 2) / 255)
    for found, wanted in zip(run_in(device, files / "int8.onnx", batch), (expected.boxes(), expected.scores())):
        assert (found - wanted).abs().mean() < 0.25 * wanted.std(dim=0).mean()  # of what changes from image to image
    assert "openvino_telemetry" not in sys.modules and os.environ["ORT_DISABLE_TELEMETRY"] == "1"


@pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason="needs the openvino extra")
def test_ctrl_c_does_not_crash_a_program_that_has_dropped_two_openvino_detectors(files):
    program = """if True:
        import gc, signal, sys, numpy, yolo_lite
        signal.signal(signal.SIGINT, lambda *_: print("interrupted"))
        detectors = [yolo_lite.Detector.load(sys.argv[1], "openvino") for _ in range(2)]
        for detector in detectors:
            detector([numpy.zeros((64, 64, 3), "uint8")])
        while detectors:
            del detectors[0]
            detector = gc.collect()
        signal.raise_signal(signal.SIGINT)
    """
    ended = subprocess.run([sys.executable, "-c", program, files / "int8.onnx"], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (0, "interrupted\n"), ended.stderr


def test_int8_runs_on_integers_up_to_the_last_layers(files, tmp_path):
    onnx.checker.check_model(files / "int8.onnx", full_check=True)
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "run.onnx")
    onnxruntime.InferenceSession(files / "int8.onnx", options, providers=["CPUExecutionProvider"])
    operators = [node.op_type for node in onnx.load(tmp_path / "run.onnx").graph.node]
    assert (operators.count("QLinearConv"), operators.count("Conv"), operators.count("Sigmoid")) == (57, 6, 1)


def test_a_file_holds_no_path_of_the_machine_that_made_it(files):
    assert os.fsencode(ROOT / "yolo_lite") not in (files / "float.onnx").read_bytes()


@pytest.mark.parametrize("weights", ["best.safetensors", "int8.onnx"])
def test_eval_scores_what_predict_gives(files, tmp_path, capsys, weights):
    main(["eval", str(files / weights), str(files / "data"), "--split", "test", "--json"])
    reported = json.loads(capsys.readouterr().out)
    main(["predict", str(files / weights), str(files / "data/images/test"), "--out", str(tmp_path), "--conf", "0.001"])
    written, samples = (
        json.loads((tmp_path / "detections.json").read_bytes()),
        load_dataset(files / "data", "test").samples,
    )
    detections = [
        {
            "boxes": torch.tensor([row["box"] for row in found]),
            "scores": torch.tensor([row["score"] for row in found]),
            "labels": torch.tensor([CLASSES.index(row["label"]) for row in found]),
        }
        for found in ([row for row in written if row["file"] == sample.path.name] for sample in samples)
    ]
    assert score_detections(detections, map(vars, samples), 2).map50_95 == reported["map50_95"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("export best.safetensors --out float.onnx", "nothing is overwritten"),
        ("export best.safetensors --out model.bin", "ends in .onnx"),
        ("export best.safetensors --out data/new.onnx --int8 data", "inside the dataset"),
        ("export best.safetensors --out new.onnx --symmetric", "add --int8"),
        ("export best.safetensors --out new.onnx --shape 100 96", "multiples of 32"),
        ("eval absent.onnx data", "no file absent.onnx"),
        ("eval cut.onnx data", "cut.onnx is truncated"),
        ("eval foreign.onnx data", "not written by yolo-lite"),
        ("eval float.onnx data --device cuda", "runs on the CPU"),
    ],
)
def test_mistakes_are_named(files, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(files)
    whole = (files / "int8.onnx").read_bytes()
    write(files / "cut.onnx", whole[:100_000])
    write(files / "foreign.onnx", whole.replace(b"yolo-lite", b"something"))
    with pytest.raises(SystemExit, match=r"^1$"):
        main(arguments.split())
    assert message in capsys.readouterr().err


def test_the_file_runs_without_this_package(files, tmp_path):
    photo = save(texture(30, (96, 50)), tmp_path / "photo.png")
    script = ROOT / "examples" / "onnx_alone.py"
    without = "import runpy, sys; sys.modules.update(torch=None, yolo_lite=None); sys.argv.pop(0)"
    command = [sys.executable, "-c", f"{without}; runpy.run_path(sys.argv[0], run_name='__main__')"]
    printed = subprocess.check_output([*command, script, files / "float.onnx", photo])
    found, [expected] = (
        [json.loads(line) for line in printed.splitlines()],
        Detector.load(files / "float.onnx")([photo]),
    )
    assert [CLASSES.index(row["label"]) for row in found] == expected["labels"].tolist() != []
    assert np.allclose([row["box"] for row in found], expected["boxes"].numpy(), atol=0.01)


def test_two_stages_judge_each_objects_own_crop():
    def by_colour(images):  # red, less the green that every painted object has
        return torch.stack([images[:, 0].mean((1, 2)), images[:, 1].mean((1, 2)) - 0.5], dim=1)

    classifier = Classifier(by_colour, ModelCard("classifier", "lite", ["yellow", "green"], 32), torch.device("cpu"))
    image = as_image(paint(64, 32, [(0, 4, 8, 20, 24), (1, 32, 8, 64, 32)]))
    inspect = example("two_stages")["inspect"]
    found = [(row["found"], row["verdict"]) for row in inspect(exact_detector(), classifier, image)]
    assert found == [("normal", "green"), ("missing", "yellow")]
    assert list(inspect(exact_detector(), classifier, torch.zeros_like(image))) == []


def test_the_converter_moves_every_tensor(tmp_path):
    """benchmarks/deploy_peer.py compares the converted model with Ultralytics itself."""
    script, ours = example("from_ultralytics"), lively_model("yolov8n").state_dict()
    theirs = {script["their_name"](name): tensor for name, tensor in ours.items()}
    assert {"model.0.bn.bias", "model.4.m.1.cv2.conv.weight", "model.9.cv1.bn.weight", "model.22.cv3.2.2.bias"} < set(
        theirs
    )
    save_file(theirs, tmp_path / "theirs", {"classes": json.dumps(CLASSES)})
    script["convert"](tmp_path / "theirs", tmp_path / "ours", 96)
    model, converted = load_model(tmp_path / "ours")
    assert converted == card("yolov8n") and all(torch.equal(ours[name], x) for name, x in model.state_dict().items())

    save_file(theirs | {"model.0.conv.weight": torch.zeros(32, 3, 3, 3)}, tmp_path / "wider", {"classes": '["a", "b"]'})
    with pytest.raises(ValueError, match="wider is not an unfused YOLOv8n"):
        script["convert"](tmp_path / "wider", tmp_path / "other")
