"""From a run's journal to its tables and its report."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from yolo_lite.workflow.inference.report import Finding, Report

from .coco import CocoIds
from .following import Followed, Follower
from .journal import Entry, Journal
from .labelling import write_index
from .tables import Row, box_tables, json_list

WHEN = ["frame", "time"]
FOLLOWED = ["first_frame", "last_frame", "travelled"]


@dataclass
class Totals:
    images: int = 0
    detections: int = 0
    findings: Counter[str] = field(default_factory=Counter)
    flickers: int = 0
    cuts: int = 0  # frames of a sequence that have detections, and share no view with the one before
    failures: set[str] = field(default_factory=set)


@dataclass
class Results:
    journal: Journal
    classes: Sequence[str]
    about: dict[str, Any]  # what the report says of the run
    labels: bool
    coco: CocoIds | None

    def write(self, failures: Iterable[str], finished: bool) -> Totals:
        """Write all that the journal holds so far. The report comes last, so that it never says more than is there."""
        folder, totals = self.journal.folder, Totals(failures=set(failures))
        with Report(folder, self.classes) as report:
            with ExitStack() as stack:
                add = stack.enter_context(box_tables(folder, "findings", WHEN + FOLLOWED))
                for finding, overview in self.findings(self.listed(stack, totals, report), totals):
                    followed = {name: getattr(finding, name) for name in FOLLOWED if finding.travelled is not None}
                    add(self.row(finding) | followed)
                    report.add(finding, overview)
                    totals.findings[self.classes[finding.label]] += 1
            report.write(**self.about, images=totals.images, failures=sorted(totals.failures), finished=finished)
        return totals

    def listed(self, stack: ExitStack, totals: Totals, report: Report) -> Iterator[tuple[int, Entry]]:
        """The journal's entries, each of which goes into the tables of raw detections on its way."""
        folder, lessons = self.journal.folder, []
        add = stack.enter_context(box_tables(folder, "detections", WHEN))
        add_coco = self.coco and stack.enter_context(json_list(folder / "coco.json"))
        for key, entry in self.journal.entries():
            totals.images += 1
            totals.detections += len(entry.boxes)
            totals.failures.update(entry.failures)
            for index in range(len(entry.boxes)):
                add(self.row(finding_in(entry, index)))
            if self.coco and add_coco:
                for row in self.coco.results(entry, totals.images):
                    add_coco(row)
            if not entry.boxes and entry.sequence is None:
                report.add_empty(entry.file if entry.number is None else f"{entry.file}, frame {entry.number}")
            if entry.lesson:
                lessons.append(entry.lesson)
            yield key, entry
        if self.labels:
            write_index(folder, self.classes, lessons)

    def findings(self, entries: Iterable[tuple[int, Entry]], totals: Totals) -> Iterator[tuple[Finding, bytes]]:
        """Each object, with the overview of its photo. Outside a sequence, every detection is one."""
        for sequence, group in groupby(entries, lambda pair: pair[1].sequence):
            follower = Follower()
            for count, (key, entry) in enumerate(group):
                if sequence is None:
                    yield from ((finding_in(entry, index), entry.overview) for index in range(len(entry.boxes)))
                else:
                    totals.cuts += count > 0 and entry.step is None and bool(entry.boxes)
                    entry.follow(follower, key)
                    yield from self.best_views(follower.settle(), totals)
            yield from self.best_views(follower.settle(ended=True), totals)

    def best_views(self, objects: list[Followed], totals: Totals) -> Iterator[tuple[Finding, bytes]]:
        steady = sorted((followed for followed in objects if not followed.is_flicker), key=lambda one: one.view.key)
        totals.flickers += len(objects) - len(steady)
        for key, group in groupby(steady, lambda followed: followed.view.key):
            entry = self.journal.at(key)
            for followed in group:
                finding = finding_in(entry, followed.view.detection)._replace(
                    frame=entry.frame,
                    first_frame=followed.first_frame,
                    last_frame=followed.last_frame,
                    travelled=round(followed.view.travelled, 1),
                )
                yield finding, entry.overview

    def row(self, finding: Finding) -> Row:
        row = {"file": finding.file, "label": self.classes[finding.label], "score": finding.score, "box": finding.box}
        return row | {name: round(value, 3) for name in WHEN if (value := getattr(finding, name)) is not None}


def finding_in(entry: Entry, index: int) -> Finding:
    found = entry.labels[index], entry.scores[index], entry.boxes[index]
    return Finding(
        entry.file, *found, entry.number, entry.time, entry.crops.get(index, b""), entry.picture, entry.shape
    )
