"""What is wrong with a dataset, gathered so that `check` can list it all and `load_dataset` can refuse it."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from yolo_lite.workflow.common.errors import UserError

log = logging.getLogger(__name__)

SHOWN = 5  # errors, or files for each warning, that a command other than `check` prints


class Problems:
    """Errors, which stop a dataset from loading, and warnings, which are counted by kind and file."""

    def __init__(self) -> None:
        self.errors: dict[str, None] = {}  # an ordered set: a file may be read for two splits
        self.warnings: defaultdict[str, Counter[Path]] = defaultdict(Counter)

    def error(self, message: str) -> None:
        # It may quote a file, whose control characters a terminal would obey.
        self.errors[re.sub(r"[\0-\t\v-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], message)] = None

    def warn(self, kind: str, file: Path, count: int = 1) -> None:
        if count:
            self.warnings[kind][file] += count

    @contextmanager
    def catching(self, where: str = "") -> Iterator[None]:
        """Record a user's mistake that is raised in the block, and carry on after the block."""
        try:
            yield
        except (ValueError, OSError) as error:
            self.error(f"{where}: {error}" if where else str(error))

    def describe_warnings(self, most_files: int | None = None) -> Iterator[str]:
        """A paragraph for each kind of warning: its total, then its files."""
        for kind, counts in self.warnings.items():
            files = [f"{file} ({count})" if count > 1 else str(file) for file, count in counts.items()]
            yield "\n  ".join([f"{kind}: {counts.total():,}", *_first(files, most_files)])

    def settle(self) -> None:
        """Raise the errors as one ValueError or, if there are none, log the warnings and forget them."""
        if self.errors:
            raise UserError("\n".join(_first(list(self.errors), SHOWN)))
        for paragraph in self.describe_warnings(SHOWN):
            log.warning(paragraph)
        self.warnings.clear()


def _first(lines: list[str], most: int | None) -> list[str]:
    if most is None or len(lines) <= most:
        return lines
    return [*lines[:most], f"and {len(lines) - most:,} more; `yolo-lite check` lists them all"]
