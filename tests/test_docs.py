"""The manual is true to the code: its Python runs, its links lead somewhere, and the names it gives exist."""

import ast
import re
import shutil
from functools import cache
from pathlib import Path
from unittest import mock
from urllib.parse import unquote

import pytest
import torch

from yolo_lite import BOX_LOSSES, CLASSES, MODELS, TABLES, ModelCard, build_model, save_weights, write_dataset
from yolo_lite.workflow.inference.export import export

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}
CODE_LINK = re.compile(r"\[`([^`]+)`\]\(\.\./(\S+?\.py)\)")
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def readers_folder(tmp_path_factory):
    """What the pages take a reader to have: a dataset, a photo, a student's weights and their export."""
    folder = tmp_path_factory.mktemp("reader")
    write_dataset(folder / "data", train=16, val=4, test=4, size=64)
    shutil.copy(folder / "data/images/test/test-00000.jpg", folder / "photo.jpg")
    weights = folder / "runs/student/best.safetensors"
    weights.parent.mkdir(parents=True)
    torch.manual_seed(0)
    save_weights(weights, build_model("yolov8n-s", len(CLASSES)), ModelCard("detector", "yolov8n-s", CLASSES, 64))
    export(weights, folder / "model.onnx")
    return folder


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```python" in text])
def test_a_pages_python_runs_from_top_to_bottom(page, readers_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(readers_folder, tmp_path / "reader"))
    text, namespace = PAGES[page], {"__name__": "__main__"}
    blocks = [block for block in FENCE.finditer(text) if block[1] == "python"]
    assert len(blocks) == text.count("```python"), "a block is indented or not closed"
    with mock.patch.dict(MODELS), mock.patch.dict(BOX_LOSSES), mock.patch.dict(TABLES):  # a page may add to them
        for block in blocks:
            above = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback gives the page's own lines
            exec(compile(above + block[2], ROOT / page, "exec"), namespace)


def anchors(path):
    """A Markdown file's headings, as GitHub spells them in a link."""
    headings = re.findall(r"^#+ (.+)", FENCE.sub("", path.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_relative_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", PAGES[page]))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        file, _, anchor = unquote(link).partition("#")
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), link
        assert not anchor or target.suffix != ".md" or anchor in anchors(target), link


def defined(body):
    """The names that a module defines, with its classes' members as Class.member."""
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        if isinstance(node, ast.ClassDef):
            yield from (f"{node.name}.{member}" for member in defined(node.body))
        if isinstance(node, ast.Assign):
            yield from map(ast.unparse, node.targets)
        if isinstance(node, ast.AnnAssign):
            yield ast.unparse(node.target)


def test_every_function_and_test_that_paper_to_code_names_exists():
    links = CODE_LINK.findall(PAGES["docs/papers.md"])
    names = {file: set(defined(ast.parse((ROOT / file).read_bytes()).body)) for file in {file for _, file in links}}
    assert links and [(name, file) for name, file in links if name not in names[file]] == []


@cache
def mentions(*patterns):
    """For each name that these files define at their top, the names and strings in its definition."""
    found = {}
    for path in (path for pattern in patterns for path in ROOT.glob(pattern)):
        for node in ast.parse(path.read_bytes()).body:
            parts = [vars(part) for part in ast.walk(node)]
            words = {word for part in parts for key in ("id", "attr", "value") if type(word := part.get(key)) is str}
            for name in defined([node]):
                found.setdefault(name, set()).update(words)
    return found


def reached(test, file, package):
    """The names that a test can lead to. Names are taken for their spelling alone, so this errs towards more."""
    own = mentions(file)
    folder = f"{package}/**/*.py" if "workflow" in file else f"{package}/*.py"
    others, seen, waiting = mentions(folder, "tests/*/[!t]*.py", "tests/*/tiny.py"), set(), {test}
    while waiting:
        seen |= waiting
        waiting = {word for name in waiting for word in own.get(name, others.get(name, ()))} - seen
    return seen


def test_each_test_that_paper_to_code_cites_leads_to_its_rows_code():
    for row in PAGES["docs/papers.md"].splitlines():
        if row.startswith("|") and (links := CODE_LINK.findall(row)):
            code = {name.partition(".")[0]: file for name, file in links if not file.startswith("tests/")}
            package = min(code.values()).partition("/")[0]
            each = [reached(name, file, package) for name, file in links if file.startswith("tests/")]
            assert all(names & code.keys() for names in each) and code.keys() <= set().union(*each), row


@pytest.mark.parametrize(("paper", "equations", "figures", "tables"), [(1, 14, 13, 6), (2, 18, 8, 7)])
def test_paper_to_code_has_every_equation_figure_and_table(paper, equations, figures, tables):
    section = PAGES["docs/papers.md"].split("\n## ")[paper]
    for kind, count in [(r"Eq\.", equations), ("Figure", figures), ("Table", tables)]:
        rows = re.findall(rf"^\| {kind} ([\d, ]+) \|", section, re.MULTILINE)
        assert sorted(int(number) for row in rows for number in row.split(",")) == list(range(1, count + 1)), kind
