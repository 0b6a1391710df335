"""Writing a Parquet file that appears whole or not at all, and is none of the inputs."""

import fnmatch
import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gramfit.base.atomic_write import replacing
from gramfit.errors import SourceError
from gramfit.sources import FileSource, Source
from gramfit.sources.arrays import ArraySource
from gramfit.sources.batching import BATCH_ROWS
from gramfit.sources.frames import PolarsFrame
from gramfit.sources.missing_columns import Padded
from gramfit.sources.stores import LocalStore, is_hidden
from gramfit.sources.streams import ChainSource
from gramfit.sources.tables import TableSource

_GROUP_ROWS = 1 << 19
_GROUP_BYTES = 32 << 20


def checked_target(path: str | os.PathLike[str], given: Any, source: Source) -> Path:
    """The file to write, with links resolved. `given` is the source as the user passed it."""
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
    if text in ("", "-") or "://" in text or "\0" in text:
        raise SourceError("Predictions go to a local file. Give its path, such as out.parquet.")
    named = Path(os.path.expanduser(text))
    target = Path(os.path.realpath(named))
    if {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".arrow", ".feather"} & {*named.suffixes}:
        raise SourceError(f"Predictions are written as Parquet. End {text} in .parquet instead.")
    if os.path.exists(target):
        if not target.is_file():
            raise SourceError(f"{text} is not a regular file. Give the name of a file to write.")
        for file in _files_read(source):
            if file is None:
                raise SourceError(
                    f"{text} exists, and this kind of source does not tell whether it reads that "
                    "file. Delete it first, or write to another path."
                )
            if os.path.exists(file) and target.samefile(file):
                raise SourceError(f"{text} is one of the inputs. Write to another path.")
    for place in given if isinstance(given, list | tuple) else [given]:
        if isinstance(place, str | os.PathLike) and any(
            _covers(os.path.expanduser(place), spelling)
            for spelling in (target, Path(os.path.realpath(named.parent), named.name))
        ):
            raise SourceError(
                f"{text} lies within the input {os.fspath(place)}, so it would be read as data "
                "next time. Write to another folder."
            )
    return target


def _files_read(source: Source) -> Iterator[str | None]:
    """The local files that the source reads, with None for any that it does not name."""
    if isinstance(source, ChainSource):
        for member in source.members:
            yield from _files_read(member)
    elif isinstance(source, Padded):
        yield from _files_read(source.source)
    elif isinstance(source, FileSource):
        for file in source.files:
            if isinstance(file.store, LocalStore):
                yield file.path
            elif not file.store.remote:
                yield None
    elif not isinstance(source, ArraySource | TableSource | PolarsFrame):
        yield None


def _covers(place: str, file: Path) -> bool:
    """Whether listing this folder or pattern would find the file."""
    if "://" in place or is_hidden(file.name):
        return False

    def folders(pattern: str) -> set[Path]:
        found = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
        return {Path(os.path.realpath(each)) for each in found if os.path.isdir(each)}

    above, name = os.path.split(place)
    return not folders(place).isdisjoint(file.parents) or (
        fnmatch.fnmatchcase(file.name, name) and file.parent in folders(above or ".")
    )


def write_parquet(
    target: Path, schema: pa.Schema, keys: Sequence[str], batches: Iterable[pa.RecordBatch]
) -> None:
    options = {  # Computed doubles hardly compress, and trying costs a good part of the time.
        "compression": {name: "snappy" if name in keys else "none" for name in schema.names},
        "use_dictionary": [n for n in keys if not pa.types.is_floating(schema.field(n).type)],
        "write_statistics": list(keys),
        "write_batch_size": BATCH_ROWS,
    }
    try:
        with replacing(target) as file, pq.ParquetWriter(file, schema, **options) as writer:
            _write_groups(writer, file.fileno(), batches)
    except (OSError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or error
        raise SourceError(
            f"Cannot write {target}: {cause}. Check the folder, its permissions and the free space."
        ) from error


def _write_groups(writer: Any, descriptor: int, batches: Iterable[pa.RecordBatch]) -> None:
    """Syncs in the background as it goes, since one sync at the end adds a third to the time."""
    with ThreadPoolExecutor(1) as background:
        syncing = background.submit(os.fsync, descriptor)
        for group in _row_groups(batches):
            writer.write_table(pa.Table.from_batches(group))
            if syncing.done():
                syncing.result()
                syncing = background.submit(os.fsync, descriptor)
        syncing.result()


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    group, rows, size = [], 0, 0
    for batch in batches:
        group.append(batch)
        rows, size = rows + batch.num_rows, size + batch.nbytes
        if rows >= _GROUP_ROWS or size >= _GROUP_BYTES:
            yield group
            group, rows, size = [], 0, 0
    if rows:
        yield group
