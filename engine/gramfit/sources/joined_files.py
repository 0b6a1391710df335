"""Refusing Parquet and Arrow files that were joined end to end, as by `cat`.

A reader takes the last file's footer, whose offsets then lead to the first file's rows. The sign
is a gap between the last bytes that the footer lists and the footer itself.
"""

import re
import struct
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from gramfit.errors import SourceError

ARROW_MAGIC = b"ARROW1"
_MOST_ARROW_PADDING = 128  # No whole file is so short.
_PARQUET_JOINT = re.compile(b"PAR1PAR1")  # The end of one file and the start of the next.
_SEARCH_BYTES = 1 << 20


def require_one_arrow_file(stream: pa.NativeFile, name: str) -> None:
    footer_end = stream.size() - len(ARROW_MAGIC) - 4
    length = _integer_at(stream, footer_end)
    ends = _batch_ends(stream.read_at(length, footer_end - length))
    # With no batches there is only the schema, which the footer repeats.
    if footer_end - length > max(ends, default=length) + _MOST_ARROW_PADDING:
        raise _refusal(name, "Arrow")


def require_one_parquet_file(stream: pa.NativeFile, metadata: Any, name: str) -> None:
    """Page indexes and padding leave a gap too, so this looks for the end of an earlier file.

    The gap is that file's length and a little more. If it is under a hundredth of the whole, the
    offsets lead to no pages, and reading fails anyway.
    """
    size = stream.size()
    gap = size - 8 - metadata.serialized_size - _listed_end(metadata)
    if gap > size // 100:
        start = max(0, gap - max(_SEARCH_BYTES, size // 100))
        joints = _PARQUET_JOINT.finditer(stream.read_at(gap + 4 - start, start))
        if any(_ends_a_footer(stream, start + joint.start()) for joint in joints):
            raise _refusal(name, "Parquet")


def _listed_end(metadata: Any) -> int:
    """Where the last row group's last column ends, or its Bloom filter if pyarrow tells."""
    if not (metadata.num_row_groups and metadata.num_columns):
        return 0
    last = metadata.row_group(metadata.num_row_groups - 1).column(metadata.num_columns - 1)
    end = (last.dictionary_page_offset or last.data_page_offset) + last.total_compressed_size
    return int(max(0, end, getattr(last, "bloom_filter_offset", None) or 0))


def _ends_a_footer(stream: pa.NativeFile, at: int) -> bool:
    """Whether the "PAR1" there follows a footer and its length, and so is no value in a column."""
    import pyarrow.parquet as pq

    length = _integer_at(stream, at - 4) if at > 8 else 0
    if not 0 < length <= at - 8:
        return False
    try:
        pq.read_metadata(pa.BufferReader(stream.read_at(length + 12, at - length - 8)))
    except (OSError, pa.ArrowException):
        return False
    return True


def _integer_at(stream: pa.NativeFile, at: int) -> int:
    return int.from_bytes(stream.read_at(4, at), "little")


def _refusal(name: str, format: str) -> SourceError:
    return SourceError(
        f"{name} holds more than its footer lists, as {format} files do when joined end to end. "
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
