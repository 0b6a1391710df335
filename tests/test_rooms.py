"""Imports point one way: a room uses only the rooms before it."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
ENGINE = ROOT / "engine" / "gramfit"
KERNELS = ROOT / "kernels" / "gramfit_kernels"

# Whatever else lies in the package is its top, which may use every room.
ORDER = [
    {"errors", "base"},
    {"formula"},
    {"design"},
    {"expressions"},
    {"sources"},
    {"parallel"},
    {"sums"},
]


def rank(name):
    return next((i for i, rooms in enumerate(ORDER) if name in rooms), len(ORDER))


def imported(code, package):
    """The dotted names that the code imports, late and for type checking too."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def trespasses(code, package, allowed_rank):
    names = [name for name in imported(code, package) if name.split(".")[0] == "gramfit"]
    return [name for name in names if rank([*name.split("."), ""][1]) > allowed_rank]


def trespasses_in(files, top, allowed_rank):
    assert files
    return [
        f"{file.relative_to(ROOT)} imports {name}"
        for file in files
        for name in trespasses(
            file.read_text("utf-8"),
            ".".join(file.parent.relative_to(top.parent).parts),
            allowed_rank,
        )
    ]


@pytest.mark.parametrize("room", sorted(set().union(*ORDER)))
def test_a_room_imports_only_the_rooms_before_it(room):
    files = [*ENGINE.glob(f"{room}.py"), *ENGINE.glob(f"{room}/**/*.py")]
    assert trespasses_in(files, ENGINE, rank(room)) == []


def test_kernels_never_import_the_engine():
    assert trespasses_in(list(KERNELS.rglob("*.py")), KERNELS, -1) == []


@pytest.mark.parametrize(
    "code",
    [
        "import gramfit",
        "import gramfit.solve.basis",
        "from gramfit import solve",
        "from gramfit import Accumulator",
        "from ..passes import Block",
        "def late():\n    from gramfit.state.ledger import Ledger",
    ],
)
def test_every_way_of_importing_is_noticed(code):
    assert len(trespasses(code, "gramfit.sums", rank("sums"))) == 1
