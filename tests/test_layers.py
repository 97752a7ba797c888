"""Imports only point down: the workflow may use the mathematics, and the mathematics uses only torch."""

import ast
import sys
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for package in ("yolo_lite", "boltnet", "distill")
    for path in sorted((ROOT / package).rglob("*.py"))
}
SCRIPTS = [*sorted(ROOT.glob("benchmarks/*.py")), ROOT / "docs/figures.py"]
FRONT_DOORS = {"yolo_lite.__init__", "yolo_lite.__main__", "boltnet.__init__", "boltnet.__main__"}
MATHEMATICS = [name for name in MODULES if ".workflow." not in name and name not in FRONT_DOORS]


@cache
def imports(module):
    """The full name of everything that `module` imports, inside functions too, but for the standard library."""
    names = []
    for node in ast.walk(ast.parse(MODULES[module].read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            names += [f"{source}.{alias.name}" for alias in node.names]
    return [name for name in names if not within(name, *sys.stdlib_module_names)]


def within(name, *packages):
    return f"{name}.".startswith(tuple(f"{package}." for package in packages))


@pytest.mark.parametrize("module", MATHEMATICS)
def test_the_mathematics_imports_only_torch_and_its_own_packages_mathematics(module):
    siblings = [name for name in MATHEMATICS if within(name, module.partition(".")[0])]
    assert [name for name in imports(module) if not within(name, "torch", *siblings)] == []


def imports_of(package, source):
    """What the modules of `package` import from the package `source`."""
    return {name for module in MODULES if within(module, package) for name in imports(module) if within(name, source)}


@pytest.mark.parametrize("package", ["boltnet", "yolo_lite.workflow.common"])
def test_what_both_workflows_share_of_yolo_lite_is_the_common_subpackage(package):
    assert imports_of(package, "yolo_lite") == imports_of(package, "yolo_lite.workflow.common") != set()


def test_yolo_lite_does_not_import_boltnet():
    assert imports_of("yolo_lite", "boltnet") == set()


def home(name):
    """The module of ours that defines the imported `name`, if any."""
    parents = [name.rsplit(".", depth)[0] for depth in range(name.count(".") + 1)]
    return next((module for parent in parents for module in (parent, f"{parent}.__init__") if module in MODULES), None)


def test_no_modules_import_each_other_in_a_cycle():
    graph = {module: {home(name) for name in imports(module)} - {None} for module in MODULES}
    assert "yolo_lite.blocks" in graph["yolo_lite.yolov8"]
    TopologicalSorter(graph).prepare()  # its CycleError names the modules


@pytest.mark.parametrize("package", ["yolo_lite", "boltnet", "distill"])
def test_every_public_name_resolves_to_what_type_checkers_are_told(package):
    door = import_module(package)
    told = dict(name.rsplit(".", 1)[::-1] for name in imports(f"{package}.__init__"))
    assert sorted(door.__all__) == sorted(told)
    for name, module in told.items():
        assert getattr(door, name) is getattr(import_module(module), name), name


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_what_a_script_imports_from_the_project_exists(script):
    """No test runs these scripts, and most need the peer."""
    for node in ast.walk(ast.parse(script.read_bytes())):
        if isinstance(node, ast.ImportFrom) and within(node.module, "yolo_lite", "boltnet", "distill"):
            names = [alias.name for alias in node.names]
            module = __import__(node.module, fromlist=names)  # which also loads submodules of those names
            assert [name for name in names if not hasattr(module, name)] == []
