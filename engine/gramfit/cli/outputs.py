"""Checks, before any work is done, that writing a file will destroy nothing."""

import os
from collections.abc import Sequence

from gramfit.errors import GramfitError
from gramfit.sources.listing import list_files


def check_output(path: str, inputs: Sequence[str], *, may_replace: bool) -> None:
    """An input is never replaced, by whatever path, link, folder or pattern it is reached."""
    if "://" in path:  # Not quoted, since it may hold credentials.
        raise GramfitError("An output must be a local or mounted file, not a URI. Give a path.")
    path = os.path.expanduser(path)
    folder = os.path.dirname(os.path.abspath(path))
    if os.path.isdir(path) or not os.path.isdir(folder):
        problem = f"{path} is a folder" if os.path.isdir(path) else f"There is no folder {folder}"
        raise GramfitError(f"{problem}. Name a file in a folder that exists.")
    if not os.path.exists(path):
        return
    target = os.stat(path)
    if any(os.path.samestat(target, found) for found in _local_files(inputs)):
        raise GramfitError(f"{path} is an input, and would be overwritten. Choose another name.")
    if not may_replace:
        raise GramfitError(f"{path} already exists. Choose another name, or add --force.")


def begins_with(path: str, magic: bytes) -> bool:
    if not os.path.isfile(path := os.path.expanduser(path)):
        return False
    with open(path, "rb") as file:
        return file.read(len(magic)) == magic


def _local_files(inputs: Sequence[str]) -> list[os.stat_result]:
    paths = [p for p in inputs if p != "-" and ("://" not in p or p.startswith("file://"))]
    found = [os.stat(file.location) for file in list_files(paths)]
    return [*found, os.fstat(0)] if "-" in inputs else found
