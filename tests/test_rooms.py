"""Imports point one way, and stand at the top of the file."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).resolve().parents[1]

# Each imports only from those before it.
ROOMS = [
    "gramfit_kernels",
    *(
        f"gramfit.{room}"
        for room in (
            "errors", "base", "formula", "design", "expressions", "sources", "parallel", "sums",
            "solve", "passes", "state", "estimators", "inference", "model_file", "predict",
            "display", "api",
        )
    ),
    "gramfit",  # The list of public names.
    "gramfit.sklearn",
    "gramfit.cli",
    "gramfit.__main__",
]  # fmt: skip

# What a plain fit is spared, being slow to import or not always there. Only these are imported
# late, and modules of ours that import one of them at the top.
SPARED = {
    "dask", "fsspec", "matplotlib", "pandas", "polars", "pyspark", "scipy", "threadpoolctl", "tqdm",
    "pyarrow.compute", "pyarrow.csv", "pyarrow.dataset", "pyarrow.fs", "pyarrow.parquet",
    "fcntl", "importlib.metadata", "lzma",
}  # fmt: skip
# `gramfit --help` is spared the whole engine.
SPARED_BY_HELP = {("gramfit.cli.process", "gramfit.cli.commands")}


def module_name(file):
    return ".".join(file.relative_to(ROOT).with_suffix("").parts[1:]).removesuffix(".__init__")


FILES = {
    module_name(file): file
    for package in ("engine/gramfit", "kernels/gramfit_kernels")
    for file in (ROOT / package).rglob("*.py")
}


class Import(NamedTuple):
    name: str  # A module of ours, or another's dotted name.
    is_late: bool


def within(name, packages):
    """The innermost of the packages that holds the dotted name, if any."""
    holders = (package for package in packages if f"{name}.".startswith(f"{package}."))
    return max(holders, key=len, default=None)


def imports_in(node, package, is_late=False):
    """Those for type checking too."""
    names = []
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        names = [f"{module}.{alias.name}" for alias in node.names]
    yield from (Import(within(name, FILES) or name, is_late) for name in names)
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from imports_in(child, package, is_late or isinstance(node, ast.FunctionDef))


@cache
def imports_of(module):
    file = FILES[module]
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    return set(imports_in(ast.parse(file.read_text("utf-8")), package))


def loaded_with(module):
    """What importing the module imports, directly or not."""
    found, pending = {module}, [module]
    while pending:
        if (name := pending.pop()) in FILES:
            new = {each.name for each in imports_of(name) if not each.is_late} - found
            found |= new
            pending += new
    return found


def rank(module):
    return ROOMS.index(within(module, ROOMS))


def test_every_module_is_in_a_room():
    assert [module for module in FILES if within(module, ROOMS) == "gramfit"] == ["gramfit"]


def test_a_room_imports_only_the_rooms_before_it():
    upward = [
        f"{module} imports {name}"
        for module in FILES
        for name, _ in imports_of(module)
        if name in FILES and rank(name) > rank(module)
    ]
    assert sorted(upward) == []


def test_no_files_import_each_other_in_a_cycle():
    graph = {module: {name for name, _ in imports_of(module)} for module in FILES}
    assert set(TopologicalSorter(graph).static_order()) >= FILES.keys()  # Or raises, naming one.


def test_an_import_is_late_only_to_spare_a_heavy_library():
    needless = [
        f"{module} imports {name} late"
        for module in FILES
        for name, is_late in imports_of(module)
        if is_late and (module, name) not in SPARED_BY_HELP
        if not any(within(loaded, SPARED) for loaded in loaded_with(name))
    ]
    assert sorted(needless) == []


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import gramfit", ("gramfit", False)),
        ("import gramfit.design.layout", ("gramfit.design.layout", False)),
        ("from gramfit import design", ("gramfit.design", False)),
        ("from gramfit import Accumulator", ("gramfit", False)),
        ("from ..design.layout import Layout", ("gramfit.design.layout", False)),
        ("if TYPE_CHECKING:\n    from gramfit.design import Design", ("gramfit.design", False)),
        ("def late():\n    if True:\n        from scipy import special", ("scipy.special", True)),
    ],
)
def test_every_way_of_importing_is_noticed(code, expected):
    assert list(imports_in(ast.parse(code), "gramfit.sums")) == [expected]
