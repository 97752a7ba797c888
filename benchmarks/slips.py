"""Do the tests notice a mistake in the mathematics? Plant the slips of slips.txt one at a time, and count.

    python benchmarks/slips.py [PART ...]

Only files whose path holds a PART are tried, or all without one. Slips go into a temporary copy of the tree. Each
run of pytest is forked from this process, which has imported torch already, so this needs Linux or macOS.
"""

import multiprocessing
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
import torch._dynamo  # noqa: F401  torch.export and the optimisers would import it in every run
from hypothesis import Phase, settings

ROOT = Path(__file__).parents[1]


class Slip(NamedTuple):
    file: str
    tests: tuple[str, ...]
    right: str
    wrong: str


def read_slips() -> list[Slip]:
    slips = []
    for section in Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").split("\n# ")[1:]:
        heading, *lines = section.strip().splitlines()
        file, *tests = heading.split()
        for line in lines:
            right, _, wrong = line.partition(" =>")
            slips.append(Slip(file, tuple(f"tests/maths/{test}" for test in tests), right, wrong.strip()))
    return slips


def run_tests(tree: Path, tests: tuple[str, ...]) -> int | None:
    """pytest's exit status."""

    def child() -> None:
        os.chdir(tree)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(pytest.main(["-x", "--tb=no", "--assert=plain", "-p", "no:cacheprovider", *tests]))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    return process.exitcode


def outcome(tree: Path, slip: Slip) -> str:
    path = tree / slip.file
    source = path.read_text(encoding="utf-8")
    if source.count(slip.right) != 1:
        return "out of date"
    path.write_text(source.replace(slip.right, slip.wrong), encoding="utf-8")
    status = run_tests(tree, slip.tests)
    path.write_text(source, encoding="utf-8")
    return {0: "MISSED", 1: "caught"}.get(status, "does not import")


def plant(slips: list[Slip]) -> bool:
    """Print each slip's outcome and the count. True if all were caught."""
    sys.dont_write_bytecode = True  # or a slip could be served from the cache of the one before
    settings.register_profile("no shrinking", phases=[Phase.explicit, Phase.generate])  # the tests' profile inherits it
    settings.load_profile("no shrinking")
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder)
        shutil.copy(ROOT / "setup.cfg", tree)
        for name in ("yolo_lite", "boltnet", "distill", "tests"):
            shutil.copytree(ROOT / name, tree / name, ignore=shutil.ignore_patterns("__pycache__"))
        for tests in {slip.tests for slip in slips}:
            if run_tests(tree, tests):
                sys.exit(f"{' '.join(tests)} fails without any slip")
        caught = 0
        for slip in slips:
            result = outcome(tree, slip)
            caught += result == "caught"
            print(f"{result:<6} {slip.file}: {slip.right} => {slip.wrong}", flush=True)
    print(f"The tests caught {caught} of {len(slips)} slips.")
    return caught == len(slips)


if __name__ == "__main__":
    parts = sys.argv[1:] or [""]
    sys.exit(not plant([slip for slip in read_slips() if any(part in slip.file for part in parts)]))
