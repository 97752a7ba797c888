"""Training curves and confusion matrices. Figures are made without pyplot, so no window or global state is involved."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from torch import Tensor

MAX_NAMED = 30  # beyond this many classes, names and counts would not be legible


@contextmanager
def figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """A figure of this many inches, saved to `path` at the end of the block. A $ in a class name stays a $."""
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # one for each letter that the font lacks
        drawn = Figure(figsize=(width, height), layout="tight")
        yield drawn
        drawn.savefig(path, dpi=100)


def plot_curves(path: Path, history: Sequence[Mapping[str, float]], panels: Mapping[str, Sequence[str]]) -> None:
    """One panel for each title, with its columns of `history` against "epoch". Rows may lack a column."""
    with figure(path, 5 * len(panels), 3.6) as drawn:
        for axes, (title, columns) in zip(drawn.subplots(1, len(panels), squeeze=False)[0], panels.items()):
            for column in columns:
                if rows := [row for row in history if column in row]:
                    axes.plot([row["epoch"] for row in rows], [row[column] for row in rows], ".-", label=column)
            axes.set(title=title, xlabel="epoch")
            axes.grid(alpha=0.3)
            axes.legend()


def plot_confusion(path: Path, counts: Tensor, names: Sequence[str], title: str) -> None:
    """`counts` is (C, C), with a row for each true class. Shades show each row's shares."""
    side = 3.5 + 0.35 * min(len(names), MAX_NAMED)
    with figure(path, side, side) as drawn:
        axes = drawn.subplots()
        shares = counts / counts.sum(dim=1, keepdim=True).clamp(min=1)
        axes.imshow(shares.numpy(), cmap="Blues", vmin=0, vmax=1)
        axes.set(title=title, xlabel="predicted", ylabel="true")
        if len(names) <= MAX_NAMED:
            axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
            axes.set_yticks(range(len(names)), names)
            for row, column in counts.nonzero().tolist():
                colour = "white" if shares[row, column] > 0.5 else "black"
                axes.text(column, row, str(int(counts[row, column])), ha="center", va="center", color=colour)
