"""Train what the tables need, each run once, and score it on held-out images."""

import json
import logging
import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from yolo_lite.workflow.common.data.dataset import load_dataset
from yolo_lite.workflow.common.data.samples import Dataset
from yolo_lite.workflow.common.data.splits import Splits, training_splits
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.files import write_json
from yolo_lite.workflow.common.learning.run_folder import FolderBusy, earlier_settings, lock_folder
from yolo_lite.workflow.inference.detector import Detector
from yolo_lite.workflow.inference.evaluate import evaluate, summary
from yolo_lite.workflow.training.config import TrainConfig
from yolo_lite.workflow.training.run import train_on
from yolo_lite.workflow.training.scale import choose_scale

from .tables import Experiment

log = logging.getLogger(__name__)


class Job(NamedTuple):
    experiment: Experiment
    seed: int


class Runs:
    """The runs under `out`, on one dataset, with `config` as the settings that they share."""

    def __init__(self, data: Path, out: Path, config: TrainConfig, seeds: int) -> None:
        self.out, self.config, self.seeds = out, config, range(config.seed, config.seed + seeds)
        self.splits = cache(partial(self.read_splits, data))
        self.epochs = config.epochs_for(len(self.splits(config.seed).train))
        self.scale = choose_scale(self.splits(config.seed).train, config.size)
        self.test: Dataset | None = None
        if self.splits(config.seed).has_test:
            try:
                self.test = load_dataset(data, "test")
            except UserError as error:  # such as a test folder without labels
                log.warning("Scoring on the validation split, since the test split cannot be read: %s", error)

    def read_splits(self, data: Path, seed: int) -> Splits:
        """All runs of a seed share them, also with those that were made before."""
        started = (run for run in sorted(self.out.glob(f"runs/*-seed{seed}")) if earlier_settings(run))
        weights = [self.config.init] if self.config.init else []
        return training_splits(data, seed, self.config.keep_copies, weights, next(started, None))

    def jobs(self, experiment: Experiment) -> list[Job]:
        return [Job(experiment, seed) for seed in (self.seeds if experiment.repeated else self.seeds[:1])]

    def folder(self, job: Job) -> Path:
        return self.out / "runs" / f"{job.experiment.name}-seed{job.seed}"

    def weights(self, job: Job) -> Path:
        return self.folder(job) / "best.safetensors"

    def scores_file(self, job: Job) -> Path:
        return self.folder(job) / "held_out.json"

    def scores(self, job: Job) -> dict[str, Any]:
        return json.loads(self.scores_file(job).read_bytes())

    def held_out(self, seed: int) -> Dataset:
        return self.splits(seed).val if self.test is None else self.test

    def config_of(self, job: Job) -> TrainConfig:
        experiment, seed = job
        teacher = self.weights(Job(experiment.teacher, seed)) if experiment.teacher else None
        epochs = experiment.length * self.epochs
        return replace(
            self.config, **{"model": "yolov8n", **experiment.changes}, seed=seed, epochs=epochs, teacher=teacher
        )

    def complete(self, experiments: Iterable[Experiment]) -> None:
        """Train and score whatever is missing. Several processes may do this at once, and then share out the runs."""
        wanted = [job for experiment in experiments for job in self.jobs(experiment)]
        teachers = [Job(job.experiment.teacher, job.seed) for job in wanted if job.experiment.teacher]
        jobs = list({self.folder(job): job for job in [*teachers, *wanted]}.values())
        start, epochs_at_start = time.monotonic(), self.epochs_left(jobs)
        done = sum(self.scores_file(job).exists() for job in jobs)
        log.info("%d runs, of which %d are done. %d epochs are left to train.", len(jobs), done, epochs_at_start)

        waiting = list(jobs)  # finished runs too: training one again only checks that its settings are the same
        while waiting:
            job = next((job for job in waiting if self.attempt(job)), None)
            if job is None:
                time.sleep(1)
                continue
            waiting.remove(job)
            if 0 < (left := self.epochs_left(jobs)) < epochs_at_start:
                seconds = (time.monotonic() - start) * left / (epochs_at_start - left)
                log.info("%s is done. About %s to go.", self.folder(job).name, timedelta(seconds=round(seconds)))

    def attempt(self, job: Job) -> bool:
        """False if another process has this run or its teacher in hand."""
        if job.experiment.teacher and not self.scores_file(Job(job.experiment.teacher, job.seed)).exists():
            return False
        try:
            train_on(self.splits(job.seed), self.folder(job), self.config_of(job), resume=True)
            with lock_folder(self.folder(job)):
                if not self.scores_file(job).exists():
                    detector = Detector.load(self.weights(job), self.config.device)
                    scores = evaluate(detector, self.held_out(job.seed))
                    write_json(self.scores_file(job), summary(scores, detector.classes))
        except FolderBusy:
            return False
        return True

    def epochs_left(self, jobs: list[Job]) -> int:
        return sum(job.experiment.length * self.epochs for job in jobs if not self.scores_file(job).exists())
