"""`yolo-lite reproduce`."""

from pathlib import Path
from typing import Literal

import torch

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.files import refuse_inside, refuse_used
from yolo_lite.workflow.common.hardware import choose_device
from yolo_lite.workflow.common.learning.run_folder import lock_folder
from yolo_lite.workflow.training.config import RECIPES, TrainConfig

from .figures import plot_activations, plot_convergence, plot_detections
from .jobs import Runs
from .markdown import measure, write_table
from .tables import CWD_PLUS, STUDENT, TABLES

SET_BY_ROWS = ("model", "box_loss", "teacher", "method", "tau")


def reproduce(
    data: Path,
    /,
    out: Path,
    table: tuple[int, ...] = (),
    seeds: int = 3,
    config: TrainConfig = RECIPES["default"],
    recipe: Literal["default", "paper"] = "default",
) -> None:
    """Run the fastener paper's experiments, and judge its claims. Started again, it goes on where it stopped.

    Args:
        data: A dataset's folder or its data.yaml.
        out: The folder for the runs, tables and figures.
        table: Which of the paper's tables 1 to 6, and our 7 (equal time), 8 (headline) and 9 (lite). By default all.
        seeds: How often to repeat the losses, the student and distillation. The other rows run once.
        recipe: paper makes the fastener paper's settings the defaults of the other flags.
    """
    if unknown := set(table) - TABLES.keys():
        raise UserError(f"there is no table {min(unknown)}; choose from {', '.join(map(str, TABLES))}")
    if seeds < 1:
        raise UserError(f"seeds must be at least 1, not {seeds}")
    if given := [name for name in SET_BY_ROWS if getattr(config, name) != getattr(RECIPES["default"], name)]:
        raise UserError(f"each row of a table sets its own {given[0]}, so reproduce takes no such flag")
    if not (out / "runs").is_dir():
        refuse_used(out)

    tables = {number: TABLES[number] for number in table or TABLES}
    experiments = list({row.experiment.name: row.experiment for t in tables.values() for row in t.rows}.values())
    runs = Runs(data, out, config, seeds)
    refuse_inside(out, runs.splits(config.seed).train.root)
    runs.complete(experiments)

    with lock_folder(out, wait=True):
        measured = measure(runs, experiments)
        for number, chosen in tables.items():
            print(write_table(out, number, chosen, measured, method(runs)))
        if 1 in tables:
            plot_convergence(out / "figure12.png", runs, tables[1].rows)
        if 6 in tables:
            plot_detections(out / "figure13.png", runs, tables[6].rows)
        if STUDENT in experiments and CWD_PLUS in experiments:
            plot_activations(out / "activations.png", runs)


def method(runs: Runs) -> str:
    device = choose_device(runs.config.device)
    cpu = f"{torch.get_num_threads()} threads of a CPU with {torch.backends.cpu.get_cpu_capability()}"
    split = "validation split, which also chose the epoch" if runs.test is None else "test split"
    return (
        f"{runs.epochs} epochs at {runs.scale.size} px, scored on the {split}: mean ± standard deviation over seeds, "
        "with the paper's figure for its own photos in brackets. P and R are at confidence 0.25, GFLOPs at 640 px, "
        f"and FPS for single images on {torch.cuda.get_device_name(device) if device.type == 'cuda' else cpu}."
    )
