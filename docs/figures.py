"""Draw the pictures of walkthrough.md into docs/images, from the student that `yolo-lite demo` trains.

python docs/figures.py runs/demo/student/best.safetensors
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
import tyro
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image
from torch import Tensor
from torchvision.ops import box_convert
from torchvision.transforms.functional import to_tensor

from yolo_lite import (
    BINS,
    CLASSES,
    YOLO,
    Assignment,
    HetConv,
    Predictions,
    Targets,
    assign,
    draw_scene,
    figure,
    load_model,
    losses,
)

IMAGES = Path(__file__).parent / "images"
SCENE_SEED = 3  # a scene with all four states
LOSSES = {
    "CIoU": losses.ciou_loss,
    "EIoU": losses.eiou_loss,
    "EIoU+": losses.eiou_plus_loss,
    "WIoU": losses.WiseIoULoss().eval(),
    "MPDIoU": partial(losses.mpdiou_loss, image_size=(12, 12)),
}
TARGET = torch.tensor([-1.5, -0.75, 1.5, 0.75])

# A layer's place in the picture (column, level), and the layers that feed it.
GRAPH = {
    "backbone.stem": (0, 1, []),
    "backbone.stage2": (0, 2, ["backbone.stem"]),
    "backbone.stage3": (0, 3, ["backbone.stage2"]),
    "backbone.stage4": (0, 4, ["backbone.stage3"]),
    "backbone.stage5": (0, 5, ["backbone.stage4"]),
    "backbone.pool": (1, 5, ["backbone.stage5"]),
    "neck.mid4": (1, 4, ["backbone.pool", "backbone.stage4"]),
    "neck.out3": (2, 3, ["neck.mid4", "backbone.stage3"]),
    "neck.out4": (2, 4, ["neck.out3", "neck.mid4"]),
    "neck.out5": (2, 5, ["neck.out4", "backbone.pool"]),
    **{f"head.boxes.{i}": (3, 2.8 + i, [f"neck.out{3 + i}"]) for i in range(3)},
    **{f"head.classes.{i}": (3, 3.2 + i, [f"neck.out{3 + i}"]) for i in range(3)},
}


@contextmanager
def picture(name: str, width: float, height: float) -> Iterator[Figure]:
    """A figure that ends as a PNG of 256 colours, to keep it small."""
    path = IMAGES / f"{name}.png"
    with figure(path, width, height) as drawn:
        drawn.set_layout_engine("constrained")
        yield drawn
    Image.open(path).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=2).save(path, optimize=True)


def outline(box: Tensor, colour: object, **style: object) -> Rectangle:
    x1, y1, x2, y2 = box.tolist()
    return Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor=colour, **style)


def draw_graph(model: YOLO, images: Tensor) -> None:
    shapes = {}
    hooks = [
        model.get_submodule(name).register_forward_hook(lambda _m, _x, y, name=name: shapes.update({name: y.shape}))
        for name in GRAPH
    ]
    model(images)
    for hook in hooks:
        hook.remove()
    colours = {"backbone": "#d6e6f5", "neck": "#dcefd5", "head": "#fde5cc"}
    with picture("graph", 10, 4.6) as drawn:
        axes, nodes = drawn.subplots(), {}
        for name, (column, level, _) in GRAPH.items():
            part, shape = name.partition(".")[0], " x ".join(map(str, shapes[name][1:]))
            text = (
                f"{name}: {shape}" if part == "head" else f"{name}\n{type(model.get_submodule(name)).__name__}, {shape}"
            )
            frame = {"boxstyle": "round,pad=0.4", "facecolor": colours[part], "edgecolor": "grey"}
            nodes[name] = axes.text(column, level, text, ha="center", va="center", size=9, bbox=frame).get_bbox_patch()
        for name, (*place, sources) in GRAPH.items():
            for source in sources:
                arrow = {"arrowstyle": "->", "patchA": nodes[source], "patchB": nodes[name]}
                axes.annotate("", place, GRAPH[source][:2], arrowprops=arrow)
        axes.set(xlim=(-0.45, 3.5), ylim=(5.5, 0.6), xticks=[], frame_on=False)
        axes.set_yticks(range(1, 6), [f"stride {2**level}" for level in range(1, 6)])


def draw_cells(scene: Image.Image, predictions: Predictions, targets: Targets, assignment: Assignment) -> None:
    with picture("assigned-cells", 10, 3.5) as drawn:
        for axes, stride in zip(drawn.subplots(1, 3), (8, 16, 32)):
            axes.imshow(scene, extent=(0, scene.width, scene.height, 0), alpha=0.75)
            on_level = predictions.strides[:, 0] == stride
            axes.scatter(*predictions.centres[on_level].T, s=3, color="black", linewidths=0)
            shown = assignment.assigned & on_level[assignment.cells]
            centres, weights = predictions.centres[assignment.cells[shown]], assignment.weights[shown]
            dots = axes.scatter(*centres.T, c=weights, vmin=0, vmax=1, s=45, edgecolors="white")
            for box, label in zip(targets.boxes, targets.labels):
                axes.add_patch(outline(box, "white"))
                axes.text(box[0], box[1] - 2, CLASSES[label], size=8, bbox={"color": "white", "pad": 1})
            axes.set(title=f"stride {stride}: {int(shown.sum())} of {int(on_level.sum())} cells", xticks=[], yticks=[])
        drawn.colorbar(dots, ax=drawn.axes, label="weight", shrink=0.8)


def draw_distribution(predictions: Predictions, box: Tensor, cell: int) -> None:
    centre, stride = predictions.centres[cell], predictions.strides[cell]
    truths = torch.cat([centre - box[:2], box[2:] - centre]) / stride
    sides = zip(["left", "top", "right", "bottom"], predictions.box_logits[0, cell].softmax(dim=-1), truths)
    with picture("dfl", 10, 2.5) as drawn:
        for axes, (side, probabilities, truth) in zip(drawn.subplots(1, 4, sharey=True), sides):
            expectation = probabilities @ torch.arange(BINS).float()
            axes.bar(range(BINS), probabilities, color="#9cc3e6")
            axes.axvline(truth, color="black", label=f"truth {truth:.2f}")
            axes.axvline(expectation, color="tab:red", linestyle="--", label=f"expectation {expectation:.2f}")
            axes.set(title=side, xlabel=f"distance in strides of {stride.item():.0f}", xticks=range(0, BINS, 3))
            axes.legend(fontsize=8)


def draw_hetconv() -> None:
    used = HetConv(8, 4, p=4).dense_kernel() != 0  # (filters, channels, 3, 3)
    tiles = torch.nn.functional.pad(used.float(), (1, 1, 1, 1), value=torch.nan)  # a gap around each kernel
    with picture("hetconv", 5.5, 2.9) as drawn:
        axes = drawn.subplots()
        axes.pcolormesh(
            tiles.permute(0, 2, 1, 3).reshape(20, 40), cmap="Blues", vmin=-0.2, vmax=1.2, edgecolors="white"
        )
        axes.set(xlabel="input channel", ylabel="filter", aspect="equal", ylim=(20, 0), frame_on=False)
        axes.set_xticks(5 * np.arange(8) + 2.5, range(8))
        axes.set_yticks(5 * np.arange(4) + 2.5, range(4))


def draw_surfaces() -> None:
    """Each loss as a box of the right size moves, and as a box in the right place changes size."""
    moves = torch.meshgrid(2 * [torch.linspace(-5, 5, 121)], indexing="xy")
    sizes = torch.meshgrid(2 * [torch.linspace(0.5, 6, 121)], indexing="xy")
    moved = TARGET + torch.stack(2 * moves, dim=-1)
    resized = torch.stack([-sizes[0], -sizes[1], *sizes], dim=-1) / 2
    rows = [(moves, moved, "x", "y"), (sizes, resized, "width", "height")]
    with picture("loss-surfaces", 11, 4.6) as drawn:
        for panels, (grid, boxes, x_name, y_name) in zip(drawn.subplots(2, len(LOSSES), sharey="row"), rows):
            for axes, (name, loss) in zip(panels, LOSSES.items()):
                bands = axes.contourf(*grid, loss(boxes, TARGET), np.linspace(0, 2, 17), extend="max")
                axes.set(title=name, xlabel=x_name)
                axes.locator_params(nbins=3, integer=True)
            panels[0].set(ylabel=y_name)
            drawn.colorbar(bands, ax=panels, pad=0.01, ticks=[0, 1, 2])


@torch.enable_grad()
def draw_convergence(steps: int = 400, rate: float = 0.1) -> None:
    """Plain gradient descent on a box's centre and the logarithms of its sides, with a rate that falls to zero."""
    compared = {**LOSSES, "EIoU+, balanced": losses.balanced_eiou_plus_loss}
    with picture("convergence", 11, 4.2) as drawn:
        grid = drawn.add_gridspec(2, 5)
        curves = drawn.add_subplot(grid[:, 3:], xlabel="step", ylabel="IoU")
        for index, (name, loss) in enumerate(compared.items()):
            state, path = torch.tensor([2.5, 2.0, 0.0, 1.0], requires_grad=True), []
            for step in range(steps):
                box = box_convert(torch.cat([state[:2], state[2:].exp()]), "cxcywh", "xyxy")
                path.append(box.detach())
                state.data -= rate * (1 - step / steps) * torch.autograd.grad(loss(box, TARGET), state)[0]
            colour = f"C{index}"
            curves.plot(losses.measure(torch.stack(path), TARGET).iou, color=colour, label=name, linewidth=1)
            axes = drawn.add_subplot(grid[divmod(index, 3)], title=name, xlim=(-3, 5), ylim=(-2, 4), aspect="equal")
            for box in path[::20]:
                axes.add_patch(outline(box, colour, alpha=0.45))
            axes.add_patch(outline(TARGET, "black", linestyle="--"))
            axes.set(xticks=[], yticks=[])
        curves.legend(fontsize=8)


@torch.no_grad()
def main(weights: Path, /) -> None:
    """Draw the walkthrough's pictures.

    Args:
        weights: A detector of the yolov8n family, trained on the synthetic scenes.
    """
    model, card = load_model(weights)
    scene, boxes, labels = draw_scene(np.random.default_rng(SCENE_SEED), card.size)
    images, labels = to_tensor(scene)[None], torch.from_numpy(labels)
    targets = Targets(torch.from_numpy(boxes).float(), labels, torch.zeros_like(labels), labels >= 0)
    predictions = model(images)
    assignment = assign(predictions.boxes(), predictions.scores(), predictions.centres, targets)

    draw_graph(model, images)
    draw_cells(scene, predictions, targets, assignment)
    draw_distribution(predictions, targets.boxes[0], int(assignment.cells[0, 0]))
    draw_hetconv()
    draw_surfaces()
    draw_convergence()


if __name__ == "__main__":
    tyro.cli(main)
