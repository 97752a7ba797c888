"""`yolo-lite predict`: its flags, and the course of a run from the checks to the report."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from tqdm.contrib.logging import logging_redirect_tqdm
from tyro.conf import arg

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.learning.run_folder import lock_folder
from yolo_lite.workflow.common.onnx.runtimes import is_onnx
from yolo_lite.workflow.common.sources import Sources
from yolo_lite.workflow.inspection.coco import CocoIds
from yolo_lite.workflow.inspection.journal import Journal, file_digest, sources_digest
from yolo_lite.workflow.inspection.labelling import check_label_names
from yolo_lite.workflow.inspection.results import Results, Totals
from yolo_lite.workflow.inspection.search import Search

from .detector import CONF, Detector, parse_conf

log = logging.getLogger(__name__)


def predict(
    weights: Annotated[Path | None, arg(metavar="WEIGHTS", help_behavior_hint="(required)")] = None,
    source: Annotated[Sequence[str], arg(metavar="SOURCE ...", help_behavior_hint="(required)")] = (),
    /,
    *,
    out: Path,
    conf: Annotated[Sequence[str], arg(metavar="[CLASS=]SCORE ...")] = (str(CONF),),
    sequence: bool = False,
    iou: float | None = None,
    iou_across: float | None = None,
    view: Literal["auto", "same", "wider"] = "auto",
    tile: bool = False,
    tile_size: int | None = None,
    labels: bool = False,
    coco: bool = False,
    coco_ids: Path | None = None,
    no_pictures: bool = False,
    resume: bool = False,
    device: str | None = None,
) -> None:
    """Find objects. Writes a report, tables of findings and of detections, and pictures with the boxes drawn.

    Args:
        weights: A .safetensors file, or an exported .onnx.
        source: Images, videos, folders or glob patterns.
        out: A new or empty folder.
        conf: The lowest score to keep, for all classes or for one, as in --conf 0.3 missing=0.1.
        sequence: Take each folder's photos, or a TIFF's pages, as the frames of a video, and count each object once.
        iou: The most that two objects of one class overlap. By default what the training labels showed.
        iou_across: The same for objects of two classes.
        view: Whether a photo larger than the training photos shows the same view in more pixels, or a wider one.
        tile: The same as --view wider.
        tile_size: The side, in a photo's pixels, of as much as one training photo showed.
        labels: Also write the photos with YOLO labels as a dataset to correct, and rank them by what that would teach.
        coco: Also write the detections as COCO results.
        coco_ids: A COCO annotation file whose ids those results should use. Implies --coco.
        no_pictures: Leave out the drawn pictures and videos.
        resume: Go on with the run in --out from where it stopped.
        device: Such as cpu, cuda:1, or openvino for an .onnx file. By default the GPU, if there is one.
    """
    weights, source, conf = untangle(weights, source, conf)
    if view == "same" and (tile or tile_size is not None):
        raise UserError("--view same contradicts --tile and --tile-size")
    scale = tile_size if tile_size is not None else "wider" if tile else view
    sources, limits = Sources(source), parse_conf(conf)
    detector = Detector.load(weights, device, iou=iou, iou_across=iou_across, view=scale)
    detector.side_by_side = detector.device.type == "cpu" and not is_onnx(weights)  # a runtime has threads of its own
    ids = CocoIds(sources.files, detector.classes, coco_ids) if coco or coco_ids else None
    if labels:
        check_label_names(sources.files)

    inputs = {"weights": file_digest(weights), "source": sources_digest(sources)}
    detecting = {"conf": limits, "iou": iou, "iou-across": iou_across, "view": scale, "sequence": sequence}
    writing = {"labels": labels, "no-pictures": no_pictures, "coco": ids is not None}
    journal = Journal(out, {**inputs, **detecting, **writing})
    search = Search(sources, detector, journal, limits, sequence, not no_pictures, labels)
    each = limits if isinstance(limits, float) else dict(zip(detector.classes, search.limits))
    about = {"model": weights.name, "source": source_name(sources), "conf": each}
    results = Results(journal, detector.classes, about, labels, ids)

    check_folder(journal, sources, resume)
    with lock_folder(out), logging_redirect_tqdm():
        check_folder(journal, sources, resume)  # another run may have come and gone since
        if journal.finished:
            return print(f"This run has finished already. Open {out / 'report.html'}")
        try:
            journal.begin()
            search.run()
            totals = results.write(sources.failures, finished=True)
        except BaseException:
            with suppress(OSError):  # such as the full disk that is being reported
                results.write(sources.failures, finished=False)
            raise
        journal.finish()
    print(summary(totals), f"Open {out / 'report.html'}")
    sources.failures = sorted(totals.failures)  # with those from before it was resumed
    sources.raise_failures()


def untangle(weights: Path | None, source: Sequence[str], conf: Sequence[str]) -> tuple[Path, list[str], list[str]]:
    """--conf takes every word up to the next flag, so in `--conf 0.5 WEIGHTS SOURCE` it has to give the paths back."""
    count = next((place for place, word in enumerate(conf) if place and not is_threshold(word)), len(conf))
    paths = [*map(str, filter(None, [weights])), *source, *conf[count:]]
    if conf[count:] and conf[count].endswith((".safetensors", ".onnx")):
        paths.insert(0, paths.pop(count - len(conf)))
    if len(paths) < 2 or not conf:
        raise UserError("name the weights and at least one source" if conf else "--conf needs a score")
    return Path(paths[0]), paths[1:], list(conf[:count])


def is_threshold(word: str) -> bool:
    with suppress(UserError):
        parse_conf([word])
        return not Path(word).exists()  # a folder may be called 2024
    return False


def check_folder(journal: Journal, sources: Sources, resume: bool) -> None:
    if resume and (journal.unfinished or journal.finished):
        journal.check_settings()
    elif journal.unfinished:
        raise UserError(f"{journal.folder} holds an unfinished run; add --resume to go on, or choose another --out")
    else:
        sources.check_output(journal.folder)


def source_name(sources: Sources) -> str:
    """For the report, which shows no local path."""
    return sources.files[0] if len(sources.files) == 1 else sources.root.name


def summary(totals: Totals) -> str:
    if totals.cuts:
        log.warning("Objects may be counted twice in frames that share no view with the one before (%d).", totals.cuts)
    by_class = ", ".join(f"{count} {name}" for name, count in totals.findings.most_common())
    text = f"{totals.findings.total()} findings" + f" ({by_class})" * bool(by_class)
    text += f" from {totals.detections} detections in {totals.images} images."
    return text + f" {totals.flickers} flickers were dropped." * bool(totals.flickers)
