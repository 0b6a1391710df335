"""Arrow IPC files and streams, Feather among them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from gramfit.sources.batching import batch_rows, held_runs, numbered, positions, resized
from gramfit.sources.piece import Batch, Request

OpenStream = Callable[[], pa.NativeFile]
_MAGIC = b"ARROW1"


def is_ipc_name(name: str) -> bool:
    return name.lower().endswith((".arrow", ".arrows", ".feather", ".ipc"))


class IpcReader:
    def schema(self, open_stream: OpenStream, name: str, request: Request) -> pa.Schema:
        with open_stream() as stream:
            return _open(stream).schema

    def runs(
        self, open_stream: OpenStream, name: str, request: Request
    ) -> Iterator[Callable[[], Iterator[Batch]]]:
        with open_stream() as stream:
            columns = request.columns
            wanted = positions(_open(stream).schema.names, columns, name)
            reader = _open(stream, pa.ipc.IpcReadOptions(included_fields=sorted(wanted) or [0]))
            if isinstance(reader, pa.ipc.RecordBatchFileReader):
                reader = map(reader.get_batch, range(reader.num_record_batches))
            chosen = (_validated(batch.select(columns)) for batch in reader)
            for run in held_runs(numbered(resized(chosen, batch_rows(len(columns))), name)):
                yield partial(iter, run)


def _open(stream: pa.NativeFile, options: pa.ipc.IpcReadOptions | None = None) -> Any:
    is_file = stream.read_at(len(_MAGIC), 0) == _MAGIC
    stream.seek(0)
    return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream, options=options)


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow trusts the lengths and offsets in a file, and damaged ones point outside its memory."""
    batch.validate(full=True)
    return batch
