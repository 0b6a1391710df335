"""Tell what a user passed as a source, without importing the library that made it."""

import os
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from gramfit.errors import SourceError
from gramfit.sources import frames
from gramfit.sources.arrays import ArraySource
from gramfit.sources.files import FileSource
from gramfit.sources.listing import list_files
from gramfit.sources.piece import Source
from gramfit.sources.shaped import ShapedSource
from gramfit.sources.streams import ChainSource, OneShotSource
from gramfit.sources.tables import TableSource

_ARROW_DATA = (pa.RecordBatch, pa.Table)


def open_source(
    source: Any, *, filesystem: Any = None, csv: Mapping[str, Any] | None = None
) -> Source:
    """The source as pieces. Files are listed now, so every pass sees the same ones."""
    if isinstance(source, _ARROW_DATA):
        return TableSource(source)
    if isinstance(source, str) and source == "-":
        from gramfit.sources.standard_input import StandardInput  # Late, to spare pyarrow.compute.

        return StandardInput(csv)
    if isinstance(source, str | os.PathLike):
        return FileSource.of(list_files([source], filesystem), csv)
    if shaped := ShapedSource.of(source):
        return shaped
    if isinstance(source, Mapping):
        return ArraySource(source)
    if isinstance(source, np.ndarray):
        return ArraySource.of_array(source)
    if isinstance(source, list | tuple):
        return _open_list(source, filesystem, csv)
    if hasattr(type(source), "pieces"):
        opened: Source = source
        return opened
    if (frame := frames.open_frame(source)) is not None:
        return frame
    if isinstance(source, Iterable) and not isinstance(source, bytes) and not _is_open_file(source):
        return _open_iterable(source, filesystem, csv)
    raise SourceError(
        f"Cannot read rows from a value of type {type(source).__name__}. Pass a path, a data "
        "frame, a dict of columns, a NumPy array, or Arrow data."
    )


def _is_open_file(source: Any) -> bool:
    return hasattr(source, "readline")


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) and item != "-"


def _open_list(items: Any, filesystem: Any, csv: Mapping[str, Any] | None) -> Source:
    if not items:
        raise SourceError("The list of sources is empty. Pass at least one file or table.")
    if all(map(_is_path, items)):
        return FileSource.of(list_files(items, filesystem), csv)
    if all(isinstance(item, pa.RecordBatch) and item.schema == items[0].schema for item in items):
        return TableSource(pa.Table.from_batches(items))
    # The paths are listed together, in the first one's place, so that each file counts once.
    paths = [item for item in items if _is_path(item)]
    members = [item for item in items if not _is_path(item)]
    if paths:
        members.insert([*map(_is_path, items)].index(True), paths)
    return ChainSource([open_source(item, filesystem=filesystem, csv=csv) for item in members])


def _open_iterable(items: Iterable[Any], filesystem: Any, csv: Mapping[str, Any] | None) -> Source:
    rest = iter(items)
    first = next(rest, None)
    if first is None:
        raise SourceError(
            "The iterator is empty; an iterator gives its items only once. Pass a new one."
        )
    if _is_path(first):
        return _open_list([first, *rest], filesystem, csv)
    return OneShotSource(open_source(first), map(open_source, chain([first], rest)))
