"""Arrow IPC files and streams, Feather among them."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from gramfit.sources.batching import batch_rows, bounded_runs, numbered, resized
from gramfit.sources.joined_files import ARROW_MAGIC, require_one_arrow_file
from gramfit.sources.piece import OpenStream, ReadBatches, Request
from gramfit.sources.projection import offered, projection


def is_ipc_name(name: str) -> bool:
    return name.lower().endswith((".arrow", ".arrows", ".feather", ".ipc"))


class IpcReader:
    def schema(self, open_stream: OpenStream, name: str, request: Request) -> pa.Schema:
        with open_stream() as stream:
            return offered(_open(stream, 0).schema, request)

    def runs(self, open_stream: OpenStream, name: str, request: Request) -> Iterator[ReadBatches]:
        with open_stream() as stream:
            batches = resized(_batches(stream, name, request), batch_rows(len(request.columns)))
            yield from (run.__iter__ for run in bounded_runs(numbered(batches, name)))


def _batches(stream: pa.NativeFile, name: str, request: Request) -> Iterator[pa.RecordBatch]:
    """The rows of a file, or of every stream in it, since appending one leaves another's end."""
    start = 0
    while True:
        columns = projection(_open(stream, start).schema, request, name)
        reader = _open(stream, start, sorted(columns.places) or [0])
        is_file = isinstance(reader, pa.ipc.RecordBatchFileReader)
        if is_file:
            require_one_arrow_file(stream, name)
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
            yield columns.conformed(_validated(batch.select(columns.stored_names)))
        if is_file or (start := stream.tell()) == stream.size():
            return


def _open(stream: pa.NativeFile, start: int, places: list[int] | None = None) -> Any:
    is_file = stream.read_at(len(ARROW_MAGIC), 0) == ARROW_MAGIC
    stream.seek(start)
    options = pa.ipc.IpcReadOptions(included_fields=places)
    try:
        return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream, options=options)
    except TypeError as error:  # pandas fails so on the bins of `cut`, though it wrote them.
        raise OSError(f"a library cannot restore one of its column types ({error})") from error


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow trusts the lengths and offsets in a file, and damaged ones point outside its memory."""
    batch.validate(full=True)
    return batch
