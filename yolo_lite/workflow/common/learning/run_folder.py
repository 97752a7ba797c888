"""A run's folder: one process at a time, a checkpoint after every epoch, and never overwritten once finished."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from torch import nn

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.files import refuse_used, write_csv, write_json
from yolo_lite.workflow.common.weights import ModelCard, load_checkpoint, save_checkpoint, save_weights

from .epochs import Row

log = logging.getLogger(__name__)

MARK = {"written_by": "yolo-lite"}  # tells a run's config.json from anyone else's


class FolderBusy(OSError):
    """Another process is working in this folder."""


@contextmanager
def lock_folder(folder: Path, wait: bool = False) -> Iterator[None]:
    """Keep other processes out of `folder`, which is made if need be. The system frees a dead process's lock."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock", timeout=-1 if wait else 0).acquire()
    except Timeout:
        raise FolderBusy(f"another process is working in {folder}; choose another --out") from None
    with held:
        yield


def earlier_settings(folder: Path) -> dict[str, Any]:
    """Those of the run that `--resume` would go on with, if any. What a run chose for itself is not chosen again."""
    run = Run(folder, {})
    return run.recorded() if run.config_file.exists() and (run.finished or run.checkpoint.exists()) else {}


class Run:
    """Holds `folder` for the length of a `with` block:

        with Run(folder, settings, resume) as run:
            if not run.finished:
                state = run.begin()  # the last checkpoint's, or None
                for epoch in range(len(run.history), epochs):
                    ...
                    run.end_epoch(row, state, model, card, is_best)
                run.finish(result)
        return run.result

    `settings` is everything that decides the result. A resumed run must have the same. With `writes` false, as on
    all ranks of a distributed run but the first, the folder is only read.
    """

    def __init__(self, folder: Path, settings: Mapping[str, Any], resume: bool = False, writes: bool = True) -> None:
        self.folder, self.resume, self.writes = folder, resume, writes
        self.settings: dict[str, Any] = json.loads(json.dumps(MARK | dict(settings)))  # as it will read back
        self.history: list[Row] = []
        self.best, self.last = folder / "best.safetensors", folder / "last.safetensors"
        self.config_file, self.result_file = folder / "config.json", folder / "result.json"
        self.checkpoint = folder / "checkpoint.safetensors"
        self.lock = ExitStack()

    def __enter__(self) -> Self:
        if self.writes:
            with ExitStack() as stack:  # lets go if the check fails
                stack.enter_context(lock_folder(self.folder))
                self.check_folder()
                self.lock = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.lock.close()

    def check_folder(self) -> None:
        if not self.config_file.exists():
            return refuse_used(self.folder)
        before = self.recorded()
        if not (self.finished or self.checkpoint.exists()):
            return  # it ended within its first epoch, so there is nothing to keep or to agree with
        if self.finished and not self.resume:
            raise UserError(f"{self.folder} holds a finished run, which is never overwritten; choose another --out")
        if not self.resume:
            raise UserError(f"{self.folder} holds an unfinished run; add --resume to go on, or choose another --out")
        shared = [(name, value) for name, value in self.settings.items() if name in before]
        if changes := [f"{k} was {before[k]!r} and is now {v!r}" for k, v in shared if before[k] != v]:
            raise UserError(f"cannot resume {self.folder} with other settings: {'; '.join(changes)}")

    def recorded(self) -> dict[str, Any]:
        with suppress(ValueError):  # not JSON
            if isinstance(before := json.loads(self.config_file.read_bytes()), dict) and before.items() >= MARK.items():
                return before
        raise UserError(f"{self.folder} holds something else, and nothing is overwritten; choose another --out")

    @property
    def finished(self) -> bool:
        return self.result_file.exists()

    @property
    def result(self) -> dict[str, Any]:
        return json.loads(self.result_file.read_bytes())

    def begin(self) -> dict[str, Any] | None:
        """Record the settings, which claims the folder. Returns the state to go on from, if there is one."""
        if self.writes:
            write_json(self.config_file, self.settings)
        if not self.checkpoint.exists():
            return None
        saved = load_checkpoint(self.checkpoint)
        self.history = saved["history"]
        log.info("Resuming %s after epoch %d", self.folder, len(self.history))
        return saved["state"]

    def end_epoch(self, row: Row, state: Mapping[str, Any], model: nn.Module, card: ModelCard, is_best: bool) -> None:
        """Save the weights, and then the checkpoint: an epoch counts only once that is there."""
        self.history.append(row)
        if self.writes:
            for path in [self.best] * is_best + [self.last]:
                save_weights(path, model, card)
            save_checkpoint(self.checkpoint, {"history": self.history, "state": state})
            try:
                self.write_metrics()
            except OSError as error:  # Windows locks a file that is open in a spreadsheet. The next epoch catches up.
                log.warning("%s", error)

    def finish(self, result: Mapping[str, Any]) -> None:
        if self.writes:
            self.write_metrics()  # a kill may have come between the last checkpoint and its row
            write_json(self.result_file, result)
            self.checkpoint.unlink(missing_ok=True)

    def write_metrics(self) -> None:
        write_csv(self.folder / "metrics.csv", ({k: f"{v:.6g}" for k, v in row.items()} for row in self.history))
