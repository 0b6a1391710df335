"""What saved states and models share: a prefix, a JSON header, blocks, and a checksum of them."""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

from gramfit.errors import StateError
from gramfit.state.encoding import Cursor, refusing_damage, require

PREFIX = struct.Struct("<8sQQQ")  # The magic, the version, and the file's and header's lengths.
CHECKSUM_BYTES = 32


class Format(NamedTuple):
    noun: str
    magic: bytes
    version: int  # That which is written. Every earlier one is read.
    usage: str  # For someone who took such a file for the other kind.

    def to_chunks(self, header: dict[str, Any], blocks: Iterable[bytes]) -> list[bytes]:
        """The file's bytes, in order."""
        chunks = [json.dumps(header, separators=(",", ":")).encode(), *blocks]
        size = PREFIX.size + sum(map(len, chunks)) + CHECKSUM_BYTES
        chunks.insert(0, PREFIX.pack(self.magic, self.version, size, len(chunks[0])))
        checksum = hashlib.sha256()
        for chunk in chunks:
            checksum.update(chunk)
        return [*chunks, checksum.digest()]

    def may_begin(self, start: bytes) -> bool:
        """Whether a file with these first bytes is of this format, or was cut short."""
        return self.magic.startswith(start[: len(self.magic)])

    def check_prefix(self, start: bytes, size: int, name: str) -> None:
        """Refuse, from its first bytes and its size, a file that is not worth reading."""
        if not self.may_begin(start):
            other = next((each for each in (STATE, MODEL) if each.may_begin(start)), None)
            raise StateError(
                f"{name} is a saved {other.noun}, not a {self.noun}. {other.usage}"
                if other
                else f"{name} is not a gramfit state or model. Give a file that gramfit saved."
            )
        with refusing_damage(name):
            require(size >= PREFIX.size + CHECKSUM_BYTES, f"it has only {size} bytes")
        _, version, promised, _ = PREFIX.unpack_from(start)
        if version > self.version:
            raise StateError(
                f"{name} is in format version {version}, and this gramfit reads up to "
                f"{self.version}. Upgrade gramfit; if no newer one wrote the file, it is damaged."
            )
        with refusing_damage(name):
            require(version > 0, "its version is unknown")
            require(size == promised, f"it has {size:,} bytes where it should have {promised:,}")

    def parsed(self, data: bytes, name: str) -> tuple[int, Any, Cursor]:
        """The file's version, its header and its blocks."""
        self.check_prefix(data[: PREFIX.size], len(data), name)
        with refusing_damage(name):
            body, checksum = memoryview(data)[:-CHECKSUM_BYTES], data[-CHECKSUM_BYTES:]
            require(hashlib.sha256(body).digest() == checksum, "its checksum is wrong")
            cursor = Cursor(body[PREFIX.size :])
            _, version, _, header_size = PREFIX.unpack_from(data)
            return version, json.loads(bytes(cursor.take(header_size))), cursor


STATE = Format(
    "state",
    b"\x89GRAMFIT",
    2,
    "Its sums are yet to be solved: use gramfit.load(path).solve(), or `gramfit solve`.",
)
MODEL = Format(
    "model",
    b"\x89GRAMMOD",
    1,
    "It is a finished fit, which cannot be updated, merged or solved again. Open it with "
    "gramfit.load_model(path), or with `gramfit show`, `predict` or `score`.",
)
