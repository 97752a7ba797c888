"""The fastener paper's tables and claims, as data.

To test a block or a loss of your own, put it in `MODELS` or `BOX_LOSSES`, and append a `Row` to a table here.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True, eq=False)
class Experiment:
    """One way to train. Tables that share it share its runs."""

    name: str  # of its folders
    changes: dict[str, Any] = field(default_factory=dict)  # to the TrainConfig, from YOLOv8n with CIoU
    teacher: Experiment | None = None  # whose run of the same seed teaches
    length: int = 1  # its epochs, in multiples of --epochs
    repeated: bool = True  # with every seed, or only with the first


class Printed(NamedTuple):
    """A row as the paper prints it: percentages, GFLOPs, and frames a second on an RTX 3070 Ti."""

    precision: float
    recall: float
    map50: float
    map50_95: float
    gflops: float | None = None
    fps: float | None = None


class Row(NamedTuple):
    label: str
    experiment: Experiment
    printed: Printed | None = None


class Claim(NamedTuple):
    """That the row labelled `better` beats the row `worse`, by `gain`, or by what the paper prints, or at all."""

    better: str
    worse: str
    metric: str = "map50_95"
    gain: float | None = None


class Table(NamedTuple):
    title: str
    rows: list[Row]
    claims: list[Claim]


def with_loss(name: str) -> Experiment:
    return Experiment(f"yolov8n-{name}", {"box_loss": name})


def once(model: str) -> Experiment:
    return Experiment(f"{model}-ciou", {"model": model}, repeated=False)


def distilled(method: str, tau: int) -> Experiment:
    return Experiment(f"student-{method}-tau{tau}", {**STUDENT.changes, "method": method, "tau": tau}, TEACHER)


BASE, EIOU_PLUS = with_loss("ciou"), with_loss("eiou+")
TEACHER = Experiment("yolov8n-t-eiou+", {"model": "yolov8n-t", "box_loss": "eiou+"})
STUDENT = Experiment("yolov8n-s-eiou+", {"model": "yolov8n-s", "box_loss": "eiou+"})
CWD, CWD_PLUS = distilled("cwd", 1), distilled("cwd+", 1)
LONG_TEACHER = Experiment("yolov8n-t-ciou-x3", {"model": "yolov8n-t"}, length=3)
SOFT = Experiment("student-soft", {"model": "yolov8n-s", "method": "soft"}, LONG_TEACHER)

BASE_ROW = Row("YOLOv8n", BASE, Printed(88.7, 88.6, 93.6, 66.5, 8.4, 36.6))
PLUS = Printed(88.6, 92.3, 94.5, 69.1, 8.4, 43.9)
TEACHER_ROW = Row("YOLOv8n-T", TEACHER, Printed(90.9, 90.7, 95.6, 69.6, 11.2, 31.8))
STUDENT_ROW = Row("YOLOv8n-S", STUDENT, Printed(90.6, 89.5, 95.2, 68.4, 7.6, 41.6))
CWD_ROW = Row("CWD", CWD, Printed(89.5, 90.4, 95.3, 68.3, 7.3, 42.5))
CWD_PLUS_ROW = Row("CWD+", CWD_PLUS, Printed(91.8, 91.1, 96.3, 69.4, 7.3, 42.7))

TABLES = {
    1: Table(
        "Box losses",
        [
            Row("CIoU", BASE, Printed(88.7, 86.6, 93.6, 66.5)),  # the other tables print this recall as 88.6
            Row("EIoU", with_loss("eiou"), Printed(91.2, 88.2, 93.3, 67.3)),
            Row("WIoU", with_loss("wiou"), Printed(90.5, 88.4, 93.8, 68.8)),
            Row("MPDIoU", with_loss("mpdiou"), Printed(91.2, 90.0, 94.2, 68.6)),
            Row("EIoU+", EIOU_PLUS, PLUS),
            Row("EIoU+ raw", with_loss("eiou+raw"), PLUS),
        ],
        [Claim("EIoU+", "CIoU"), Claim("EIoU+", "EIoU"), Claim("EIoU+ raw", "CIoU")],
    ),
    2: Table(
        "The teacher's blocks",
        [
            BASE_ROW,
            Row("ConvNeXt V2", once("yolov8n+convnext"), Printed(87.5, 92.5, 94.8, 68.4, 8.3, 35.6)),
            Row("RCS-OSA", once("yolov8n+rcs_osa"), Printed(91.2, 89.3, 94.9, 68.4, 11.1, 37.8)),
            Row("Efficient Rep", once("yolov8n+efficient_rep"), Printed(91.9, 88.9, 93.7, 68.3, 8.5, 43.7)),
            Row("ConvNeXt V2, RCS-OSA", once("yolov8n+convnext+rcs_osa"), Printed(89.8, 92.0, 94.9, 68.7, 11.0, 31.9)),
            Row("ConvNeXt V2, Rep", once("yolov8n+convnext+efficient_rep"), Printed(90.9, 90.5, 94.5, 68.6, 8.5, 35.9)),
            Row("RCS-OSA, Rep", once("yolov8n+rcs_osa+efficient_rep"), Printed(91.4, 90.5, 94.6, 67.7, 11.2, 37.7)),
            Row("all three", once("yolov8n-t"), Printed(89.8, 90.8, 94.2, 67.7, 11.2, 31.8)),
            Row("EIoU+", EIOU_PLUS, PLUS),
            TEACHER_ROW,
        ],
        [Claim(better, "YOLOv8n") for better in ("ConvNeXt V2", "RCS-OSA", "Efficient Rep", "YOLOv8n-T")],
    ),
    3: Table(
        "The student",
        [
            BASE_ROW,
            Row(
                "C2f-Het",
                Experiment("yolov8n-s-ciou", {"model": "yolov8n-s"}),
                Printed(92.5, 86.6, 94.6, 67.9, 7.6, 43.5),
            ),
            Row("EIoU+", EIOU_PLUS, PLUS),
            STUDENT_ROW,
        ],
        [Claim("C2f-Het", "YOLOv8n"), Claim("YOLOv8n-S", "YOLOv8n"), Claim("YOLOv8n-S", "YOLOv8n", "fps")],
    ),
    4: Table(
        "The temperature",
        [
            CWD_PLUS_ROW._replace(label="tau = 1"),
            Row("tau = 2", distilled("cwd+", 2), Printed(91.5, 90.6, 95.6, 68.9)),
            Row("tau = 3", distilled("cwd+", 3), Printed(91.5, 90.6, 95.6, 68.9)),
        ],
        [Claim("tau = 1", "tau = 2"), Claim("tau = 1", "tau = 3")],
    ),
    5: Table(
        "CWD against CWD+", [STUDENT_ROW, CWD_ROW, CWD_PLUS_ROW], [Claim("CWD+", "CWD"), Claim("CWD+", "YOLOv8n-S")]
    ),
    6: Table(
        "Other models",
        [
            Row("YOLOv3-tiny", once("yolov3-tiny"), Printed(88.4, 84.8, 91.4, 60.8, 13.0, 42.5)),
            Row("YOLOv5s", once("yolov5s"), Printed(92.9, 86.7, 93.4, 64.4, 16.0, 27.3)),
            *(BASE_ROW, TEACHER_ROW, STUDENT_ROW, CWD_ROW, CWD_PLUS_ROW),
        ],
        [Claim("CWD+", "YOLOv8n", "map50"), *(Claim("CWD+", worse) for worse in ("YOLOv8n", "YOLOv5s", "YOLOv3-tiny"))],
    ),
    # An epoch of the teacher and an epoch of distilling each take about 1.5 times as long as one of YOLOv8n.
    7: Table(
        "Not in the paper: other ways to spend the time",
        [
            BASE_ROW,
            CWD_PLUS_ROW,
            Row("YOLOv8n, 3x epochs", Experiment("yolov8n-ciou-x3", length=3)),  # as long as CWD+ and its teacher
            Row("YOLOv8n-T, 3x epochs", LONG_TEACHER),
            Row("soft targets", SOFT),
            Row("YOLOv8n, 6x epochs", Experiment("yolov8n-ciou-x6", length=6, repeated=False)),  # as long as those two
        ],
        [
            Claim("soft targets", "YOLOv8n"),
            Claim("CWD+", "YOLOv8n, 3x epochs"),
            Claim("soft targets", "YOLOv8n, 6x epochs"),
        ],
    ),
    8: Table(
        "The headline alone",
        [BASE_ROW, TEACHER_ROW, CWD_PLUS_ROW],
        [Claim("CWD+", "YOLOv8n", "map50"), Claim("CWD+", "YOLOv8n")],
    ),
    9: Table(
        "Not in the paper: a student that is light by the clock",
        [
            BASE_ROW,
            Row("lite", Experiment("lite", {"model": "lite"}, length=2)),
            Row("lite, distilled", Experiment("lite-soft", {"model": "lite", "method": "soft"}, BASE, length=2)),
        ],
        [Claim("lite, distilled", "lite"), Claim("lite, distilled", "YOLOv8n"), Claim("lite", "YOLOv8n", "fps")],
    ),
}
