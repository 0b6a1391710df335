"""Numbering 64-bit tokens, and tuples of codes, in the order in which they first come."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gramfit.base import buffers
from gramfit_kernels.arrays import Indices, Integers
from gramfit_kernels.key_index import (
    collapse_runs,
    expand_runs,
    join_codes,
    number_on_grid,
    number_tokens,
)

_SPARSE_UP_TO = 1 << 14  # A small index can afford empty slots, which save mispredicted branches.
_LONG_STEPS_UP_TO = 1 << 20
_GRID_CELLS = 8  # The most for each token.
_FEWEST_ON_GRID = 4096
_RUN_SAMPLE = 512
_ZEROS = np.empty(0, np.int32)


class KeyIndex:
    def __init__(self, tokens: Integers | Indices | None = None) -> None:
        """Start from distinct tokens. They are hashed only when a look-up first needs it."""
        self._known = np.empty(0, np.int64) if tokens is None else np.array(tokens, np.int64)
        self._slots: Indices | None = None
        self._grid: Indices | None = None  # Stands in for the slots while the tokens are dense.
        self.size = len(self._known)

    @property
    def tokens(self) -> Integers:
        return self._known[: self.size]

    def number(self, tokens: Integers | Indices, *, insert: bool = True) -> Indices:
        """Each token's number. A new token gets the next number, or -1 unless `insert`."""
        if insert and self._are_small(tokens):
            numbers = self._on_grid(_ZEROS, buffers.converted(tokens, np.int32))
            if numbers is not None:
                return numbers
        wide = buffers.converted(tokens, np.int64)
        if not _comes_in_runs(wide):
            return self._by_hash(wide, insert)
        heads, numbers = buffers.empty(len(wide), np.int64), buffers.empty(len(wide), np.int32)
        expand_runs(wide, self._by_hash(heads[: collapse_runs(wide, heads)], insert), numbers)
        return numbers

    def _are_small(self, tokens: Integers | Indices) -> bool:
        """Whether they are int32, or are worth converting to it. The first rules out most."""
        if tokens.dtype == np.int32:
            return True
        most = self._most_cells()
        if len(tokens) < _FEWEST_ON_GRID or not 0 <= tokens[0] < most:
            return False
        return bool(tokens.view(np.uint64).max() < min(most, 2**31))

    def _most_cells(self) -> int:
        return max(_SPARSE_UP_TO * 4, _GRID_CELLS * self.size)

    def _by_hash(self, tokens: Integers, insert: bool) -> Indices:
        numbers, done = buffers.empty(len(tokens), np.int32), 0
        while done < len(tokens):
            if insert:
                self._make_room(len(tokens) - done)
                self._grid = None
            slots, known = self._hashed()
            count, size = number_tokens(
                tokens[done:], slots, known, self.size, insert, numbers[done:]
            )
            done, self.size = done + count, size
        return numbers

    def number_pairs(self, first: Indices, second: Indices, *, insert: bool = True) -> Indices:
        """As `number`, of the tokens that have these high and low halves."""
        if insert and (numbers := self._on_grid(first, second)) is not None:
            return numbers
        tokens = buffers.empty(len(first), np.int64)
        join_codes(first, second, tokens)
        return self.number(tokens, insert=insert)

    def _on_grid(self, first: Indices, second: Indices) -> Indices | None:
        """The numbers, without hashing; None unless the codes fill much of a grid."""
        if len(second) < _FEWEST_ON_GRID:
            return None
        numbers, done = buffers.empty(len(second), np.int32), 0
        while done < len(second):
            grid, pair = self._grid, (first[done] if len(first) else 0, second[done])
            if grid is None or not all(
                0 <= at < size for at, size in zip(pair, grid.shape, strict=True)
            ):
                grid = self._grid = self._grid_for(first, second)
                if grid is None:
                    return None
            self._make_room(len(second) - done)
            self._slots = None
            count, self.size = number_on_grid(
                first[done:], second[done:], grid, self._known, self.size, numbers[done:]
            )
            done += count
        return numbers

    def _grid_for(self, first: Indices, second: Indices) -> Indices | None:
        most = self._most_cells()
        height, width = int(first.max(initial=0)) + 1, int(second.max()) + 1
        if height * width > most or second.min() < 0 or self.tokens.min(initial=0) < 0:
            return None
        rows, columns = (self.tokens >> 32).astype(np.int32), self.tokens.astype(np.int32)
        height = max(height, int(rows.max(initial=0)) + 1)
        width = max(width, int(columns.view(np.uint32).max(initial=0)) + 1)
        if height * width > most:
            return None
        grid = np.zeros((height + height // 2, width + width // 8), np.int32)
        number_on_grid(rows, columns, grid, self._known, 0, np.empty(self.size, np.int32))
        return grid

    def _make_room(self, coming: int) -> None:
        if self.size == len(self._known):
            # Each step hashes every token again, so they are long while memory matters little.
            most = max(self.size + coming, _LONG_STEPS_UP_TO)
            wanted = max(self.size + 1, min(4 * self.size, most), 256)
            known = buffers.growable_zeros(1 << (wanted - 1).bit_length(), np.int64)
            known[: self.size] = self.tokens
            self._known, self._slots = known, None

    def _hashed(self) -> tuple[Indices, Integers]:
        slots, known = self._slots, self._known
        if slots is None:
            capacity = 1 << (len(known) - 1).bit_length()
            slots = buffers.growable_zeros(
                capacity * (4 if capacity <= _SPARSE_UP_TO else 2), np.int32
            )
            number_tokens(self.tokens, slots, known, 0, True, np.empty(self.size, np.int32))
            self._slots = slots
        return slots, known

    def __reduce__(self) -> tuple[type[KeyIndex], tuple[Integers]]:
        return KeyIndex, (self.tokens,)


def _comes_in_runs(tokens: Integers) -> bool:
    """Whether most of the first tokens repeat the one before, as in sorted rows."""
    if len(tokens) < _FEWEST_ON_GRID:
        return False
    first = tokens[:_RUN_SAMPLE]
    return bool(2 * np.count_nonzero(first[1:] == first[:-1]) > _RUN_SAMPLE)


class TupleIndex:
    """Numbers tuples of codes, joining them pair by pair. A single code is its own number."""

    def __init__(self, width: int) -> None:
        self._stages = [KeyIndex() for _ in range(width - 1)]

    def size_with(self, numbers: Indices) -> int:
        """A length that has room for these numbers, which it gave."""
        return self._stages[-1].size if self._stages else int(numbers.max(initial=-1)) + 1

    def number(self, codes: Sequence[Indices], *, insert: bool = True) -> Indices:
        numbers = codes[0]
        for stage, following in zip(self._stages, codes[1:], strict=True):
            numbers = stage.number_pairs(numbers, following, insert=insert)
        return numbers

    def codes(self, numbers: slice | Indices | Integers) -> list[Indices]:
        """The tuples with these numbers, as one array for each of their places."""
        codes: list[Indices] = []
        for stage in reversed(self._stages):
            tokens = stage.tokens[numbers]
            codes.append(tokens.astype(np.int32))
            numbers = tokens >> 32
        if isinstance(numbers, slice):
            return [np.arange(numbers.start, numbers.stop, dtype=np.int32)]
        return [numbers.astype(np.int32), *reversed(codes)]

    def copy(self) -> TupleIndex:
        copied = TupleIndex(0)
        copied._stages = [KeyIndex(stage.tokens) for stage in self._stages]
        return copied
