"""Arrow IPC files and streams, Feather among them."""

import struct
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from gramfit.errors import SourceError
from gramfit.sources.batching import batch_rows, held_runs, numbered, resized
from gramfit.sources.piece import OpenStream, ReadBatches, Request
from gramfit.sources.projection import offered, projection

_MAGIC = b"ARROW1"
_MOST_PADDING = 128  # Between the last batch and the footer. No whole file is so short.


def is_ipc_name(name: str) -> bool:
    return name.lower().endswith((".arrow", ".arrows", ".feather", ".ipc"))


class IpcReader:
    def schema(self, open_stream: OpenStream, name: str, request: Request) -> pa.Schema:
        with open_stream() as stream:
            return offered(_open(stream, 0).schema, request)

    def runs(self, open_stream: OpenStream, name: str, request: Request) -> Iterator[ReadBatches]:
        with open_stream() as stream:
            batches = resized(_batches(stream, name, request), batch_rows(len(request.columns)))
            yield from (run.__iter__ for run in held_runs(numbered(batches, name)))


def _batches(stream: pa.NativeFile, name: str, request: Request) -> Iterator[pa.RecordBatch]:
    """The rows of a file, or of every stream in it, since appending one leaves another's end."""
    start = 0
    while True:
        columns = projection(_open(stream, start).schema, request, name)
        reader = _open(stream, start, sorted(columns.places) or [0])
        is_file = isinstance(reader, pa.ipc.RecordBatchFileReader)
        if is_file:
            _require_one_file(stream, name)
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
            yield columns.conformed(_validated(batch.select(columns.stored_names)))
        if is_file or (start := stream.tell()) == stream.size():
            return


def _open(stream: pa.NativeFile, start: int, places: list[int] | None = None) -> Any:
    is_file = stream.read_at(len(_MAGIC), 0) == _MAGIC
    stream.seek(start)
    options = pa.ipc.IpcReadOptions(included_fields=places)
    try:
        return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream, options=options)
    except TypeError as error:  # pandas fails so on the bins of `cut`, though it wrote them.
        raise OSError(f"a library cannot restore one of its column types ({error})") from error


def _require_one_file(stream: pa.NativeFile, name: str) -> None:
    """Of files joined end to end, Arrow reads the last one's footer and the first one's rows.

    The batches that the footer lists then end well before it.
    """
    footer_end = stream.size() - len(_MAGIC) - 4
    (length,) = struct.unpack("<i", stream.read_at(4, footer_end))
    ends = _batch_ends(stream.read_at(length, footer_end - length))
    # With no batches there is only the schema, which the footer repeats.
    if footer_end - length > max(ends, default=length) + _MOST_PADDING:
        raise SourceError(
            f"{name} holds more than its footer lists, as Arrow files do when joined end to end. "
            "Pass the separate files, as a list or a folder."
        )


def _batch_ends(footer: bytes) -> Iterator[int]:
    """From the FlatBuffers table `Footer` of Arrow's File.fbs, which pyarrow does not expose."""

    def number(code: str, at: int) -> int:
        return int(struct.unpack_from(code, footer, at)[0])

    table = number("<I", 0)
    vtable = table - number("<i", table)
    for slot in (8, 10):  # The fields `dictionaries` and `recordBatches`.
        if slot < number("<H", vtable) and (offset := number("<H", vtable + slot)):
            vector = table + offset + number("<I", table + offset)
            blocks = footer[vector + 4 : vector + 4 + 24 * number("<I", vector)]
            yield from map(sum, struct.iter_unpack("<qi4xq", blocks))  # Offset and two lengths.


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow trusts the lengths and offsets in a file, and damaged ones point outside its memory."""
    batch.validate(full=True)
    return batch
