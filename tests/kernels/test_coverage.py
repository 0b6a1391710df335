"""Each kernel has a direct test in this folder."""

import ast
from pathlib import Path

import gramfit_kernels


def functions_in(code):
    return {node.name: node for node in ast.parse(code).body if isinstance(node, ast.FunctionDef)}


def kernels_in(code):
    """Those that a decorator makes, or an assignment."""
    for node in ast.parse(code).body:
        if isinstance(node, ast.FunctionDef):
            marks = map(ast.unparse, node.decorator_list)
            yield from (node.name for mark in marks if mark.startswith("kernel("))
        elif isinstance(node, ast.Assign) and ast.unparse(node.value).startswith("kernel("):
            yield node.targets[0].id


def kernels():
    files = Path(gramfit_kernels.__file__).parent.glob("*.py")
    return {f"{file.stem}.{name}" for file in files for name in kernels_in(file.read_text("utf-8"))}


def called_by_tests(code):
    """What the tests call, themselves or through the other functions of their file."""
    functions = functions_in(code)
    called = {name for name in functions if name.startswith("test_")}
    while reached := called & functions.keys():
        nodes = [node for name in reached for node in ast.walk(functions.pop(name))]
        called |= {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
    return called


def test_each_kernel_is_called_by_a_test():
    files = Path(__file__).parent.glob("test_*.py")
    called = set().union(*(called_by_tests(file.read_text("utf-8")) for file in files))
    assert kernels() - called == set()


def test_a_call_counts_only_if_a_test_reaches_it():
    code = "def used(): a.one()\ndef unused(): a.two()\ndef test_it(): used(); a.three"
    assert called_by_tests(code) == {"test_it", "used", "a.one"}
