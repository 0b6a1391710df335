"""Numbering 64-bit tokens, and tuples of codes, in the order in which they first come."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gramfit_kernels.arrays import Indices, Integers
from gramfit_kernels.key_index import join_codes, number_tokens

_SPARSE_UP_TO = 1 << 14  # A small index can afford empty slots, which save mispredicted branches.


class KeyIndex:
    def __init__(self, tokens: Integers | None = None) -> None:
        """Start from distinct tokens. They are hashed only when a look-up first needs it."""
        self._known = np.empty(0, np.int64) if tokens is None else np.array(tokens, np.int64)
        self._slots: Indices | None = None
        self.size = len(self._known)

    @property
    def tokens(self) -> Integers:
        return self._known[: self.size]

    def number(self, tokens: Integers, *, insert: bool = True) -> Indices:
        """Each token's number. A new token gets the next number, or -1 unless `insert`."""
        numbers, done = np.empty(len(tokens), np.int32), 0
        while done < len(tokens):
            slots = self._slots
            if slots is None or (insert and self.size == len(self._known)):
                slots = self._grow(len(tokens) - done if insert else 0)
            count, self.size = number_tokens(
                tokens[done:], slots, self._known, self.size, insert, numbers[done:]
            )
            done += count
        return numbers

    def _grow(self, coming: int) -> Indices:
        wanted = max(self.size + 1, min(4 * self.size, self.size + coming), 256)
        capacity = 1 << (wanted - 1).bit_length()
        slots = np.zeros(capacity * (4 if capacity <= _SPARSE_UP_TO else 2), np.int32)
        known = np.empty(capacity, np.int64)
        number_tokens(self.tokens, slots, known, 0, True, np.empty(self.size, np.int32))
        self._known, self._slots = known, slots
        return slots

    def __reduce__(self) -> tuple[type[KeyIndex], tuple[Integers]]:
        return KeyIndex, (self.tokens,)


class TupleIndex:
    """Numbers tuples of codes, joining them pair by pair. A single code is its own number."""

    def __init__(self, width: int) -> None:
        self._stages = [KeyIndex() for _ in range(width - 1)]

    def number(self, codes: Sequence[Indices], *, insert: bool = True) -> Indices:
        numbers = codes[0]
        for stage, following in zip(self._stages, codes[1:], strict=True):
            tokens = np.empty(len(numbers), np.int64)
            join_codes(numbers, following, tokens)
            numbers = stage.number(tokens, insert=insert)
        return numbers

    def codes(self, start: int, stop: int) -> list[Indices]:
        """The tuples with a run of numbers, as one array for each of their places."""
        codes: list[Indices] = []
        numbers: slice | Integers = slice(start, stop)
        for stage in reversed(self._stages):
            tokens = stage.tokens[numbers]
            codes.append(tokens.astype(np.int32))
            numbers = tokens >> 32
        first = np.arange(start, stop) if isinstance(numbers, slice) else numbers
        return [first.astype(np.int32), *reversed(codes)]

    def copy(self) -> TupleIndex:
        copied = TupleIndex(0)
        copied._stages = [KeyIndex(stage.tokens) for stage in self._stages]
        return copied
