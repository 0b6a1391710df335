"""Numbering strings without a Python object for each."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gramfit.sums.key_index import KeyIndex
from gramfit_kernels.arrays import Indices, Integers
from gramfit_kernels.texts import Bytes, hash_texts, store_texts


@dataclass(frozen=True, slots=True)
class Texts:
    """Some of the UTF-8 strings that lie end to end in `data`."""

    data: Bytes
    offsets: Integers
    chosen: Indices

    @staticmethod
    def of(strings: Sequence[bytes]) -> Texts:
        offsets = np.array([0, *itertools.accumulate(map(len, strings))], np.int64)
        data = np.frombuffer(b"".join(strings), np.uint8)
        return Texts(data, offsets, np.arange(len(strings), dtype=np.int32))

    @staticmethod
    def within(array: pa.Array, chosen: Indices) -> Texts:
        """From an array of `string` or `large_string`."""
        _, offsets, data = array.buffers()
        width = np.int32 if array.type == pa.string() else np.int64
        ends = np.frombuffer(offsets, width, array.offset + len(array) + 1)[array.offset :]
        return Texts(
            np.frombuffer(data or b"", np.uint8), ends.astype(np.int64, copy=False), chosen
        )

    def __len__(self) -> int:
        return len(self.chosen)

    def __iter__(self) -> Iterator[str]:
        data = memoryview(self.data.data)
        spans = (self.offsets[self.chosen + side].tolist() for side in (0, 1))
        return (str(data[a:b], "utf-8", "backslashreplace") for a, b in zip(*spans, strict=True))


class TextIndex:
    """Numbers strings in the order in which they first come."""

    def __init__(self) -> None:
        self._index = KeyIndex()
        self._data, self._ends = np.empty(0, np.uint8), np.zeros(1, np.int64)

    @property
    def size(self) -> int:
        return self._index.size

    @property
    def texts(self) -> Texts:
        return self.at(np.arange(self.size, dtype=np.int32))

    def at(self, numbers: Indices) -> Texts:
        ends = self._ends[: self.size + 1]
        return Texts(self._data[: ends[-1]], ends, numbers)

    def number(self, texts: Texts, *, insert: bool = True) -> Indices:
        given, tokens = (texts.data, texts.offsets, texts.chosen), np.empty(len(texts), np.int64)
        hash_texts(*given, tokens)
        if insert:
            coming = texts.offsets[texts.chosen + 1] - texts.offsets[texts.chosen]
            self._data = _with_room(self._data, self._ends[self.size] + coming.sum())
            self._ends = _with_room(self._ends, self.size + len(texts) + 1)
        while True:
            size, codes = self.size, self._index.number(tokens, insert=insert)
            if not store_texts(*given, codes, size, self._data, self._ends, tokens):
                return codes

    def order(self) -> Indices:
        """The numbers, in the order of their strings."""
        import pyarrow.compute as pc

        buffers = [None, pa.py_buffer(self._ends), pa.py_buffer(self._data)]
        order = pc.sort_indices(pa.Array.from_buffers(pa.large_binary(), self.size, buffers))
        return np.frombuffer(order.buffers()[1], np.uint64, self.size).astype(np.int32)

    def __getstate__(self) -> dict[str, object]:
        own, index = self.texts, KeyIndex(self._index.tokens)
        return {"_index": index, "_data": own.data.copy(), "_ends": own.offsets.copy()}


def _with_room(array: NDArray[Any], size: int) -> NDArray[Any]:
    if size <= len(array):
        return array
    larger = np.empty(2 * size, array.dtype)
    larger[: len(array)] = array
    return larger
