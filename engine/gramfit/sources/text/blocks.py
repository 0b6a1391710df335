"""From raw bytes to blocks of whole rows in UTF-8, which can be parsed in any order."""

import codecs
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gramfit.base import buffers, limits
from gramfit.base.caching import cached_property
from gramfit.errors import LimitError, SourceError
from gramfit.sources.piece import OpenStream
from gramfit.sources.text.options import compression_of, setting

BLOCK_BYTES = 4 << 20
SAMPLE_BYTES = 1 << 20

Bytes = bytes | bytearray


@dataclass(frozen=True)
class TextBlock:
    data: Bytes
    line: int  # Of its first byte, counted from 1 as editors do.
    line_ends: int
    last: bool

    @cached_property
    def may_group_digits(self) -> bool:
        """Whether it may hold a cell such as 1.500, as opposed to a fraction of a second."""
        return b"." in self.data and bool(re.search(rb"\.\d{3}(?!\d)(?<!:\d\d\....)", self.data))


def read_chunks(open_stream: OpenStream, name: str, encoding: str) -> Generator[bytes, None, None]:
    """The text in UTF-8, without a byte-order mark, cut anywhere.

    The chunks after the first are only like bytes: they are from Arrow's pool, which reuses pages.
    """
    with ExitStack() as stack:
        stream = stack.enter_context(open_stream())
        damage: tuple[type[Exception], ...] = ()
        if (compression := compression_of(name)) == "xz":
            import lzma

            stream = pa.input_stream(stack.enter_context(lzma.open(stream)))
            damage = (lzma.LZMAError, EOFError)
        elif compression:
            stream, damage = pa.CompressedInputStream(stream, compression), (OSError,)
        stream = pa.transcoding_input_stream(stream, encoding, "utf-8")
        try:
            yield stream.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
            while chunk := stream.read_buffer(BLOCK_BYTES):
                yield chunk
        except UnicodeError:
            raise encoding_error(name, encoding) from None
        except damage:
            # A file system's own message is left out, since it may hold a signed address.
            raise SourceError(
                f"{name} cannot be read to its end as {compression}: it is damaged, cut short or "
                "misnamed, or the connection failed. Check the file and try again."
            ) from None


def encoding_error(place: str, encoding: str) -> SourceError:
    return SourceError(
        f"{place} is not {encoding} text. Name the file's encoding, as with "
        f"{setting('encoding', 'cp1252')} or 'utf-16'. If it is Parquet or compressed, give it "
        "as a file whose name says so."
    )


def decode(data: Bytes, name: str, line: int) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line += count_line_ends(data[: error.start])
        raise encoding_error(f"{name}, line {line},", "utf-8") from None


def cut_blocks(
    chunks: Iterable[bytes], row_end: Callable[[Bytes, int], int], name: str, line: int
) -> Iterator[TextBlock]:
    """At least one block. The first is a short sample, and the last holds the footer whole."""
    data, first, footer = bytearray(), True, BLOCK_BYTES // 128
    for chunk in chunks:
        data += chunk
        while len(data) > SAMPLE_BYTES + footer and (
            end := (first and row_end(data, SAMPLE_BYTES)) or row_end(data, len(data) - footer)
        ):
            rows, data = data, data[end:]
            del rows[end:]  # In place, since a copy would hold up the other threads.
            yield (block := TextBlock(rows, line, count_line_ends(rows), last=False))
            line, first = line + block.line_ends, False
        if len(data) > limits.ROW_BYTES:
            raise LimitError(
                f"{name}, line {line}: the row does not end within {limits.ROW_BYTES >> 20} MiB. "
                f"Close its open quote, or set {setting('quote', '')} if quotes are ordinary text."
            )
    yield TextBlock(data, line, count_line_ends(data), last=True)


def line_end(data: Bytes, stop: int) -> int:
    """Where the last whole line of data[:stop] ends, never between a CR and its LF."""
    end = data.rfind(b"\n", 0, stop) + 1
    return max(end, data.rfind(b"\r", end, max(stop - 1, 0)) + 1)


def count_line_ends(data: Bytes) -> int:
    # NumPy is several times faster at this than bytes.count, and lets other threads run.
    codes = np.frombuffer(data, np.uint8)
    feeds = buffers.apply(np.equal, codes, ord("\n"), dtype=np.bool_)
    count = np.count_nonzero(feeds)
    if b"\r" in data:
        returns = codes == ord("\r")
        count += np.count_nonzero(returns[:-1] > feeds[1:]) + returns[-1]
    return int(count)
