"""The levels of one label that have been seen, each with a code in order of first sight."""

from __future__ import annotations

import copy
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gramfit.base import labels
from gramfit.sums.key_index import KeyIndex
from gramfit.sums.texts import TextIndex, Texts
from gramfit_kernels.arrays import Indices, Integers

Values = Integers | Indices | Texts | Sequence[labels.Value]
"""Canonical labels."""

_MISSING = b"\xff"  # No text is spelt so.
_SORTED_IN_PYTHON = 10_000
_FEW = 10  # Enough for every spelling of a boolean, and a level for the unknown.


class Levels:
    """Known by their values while every level is an int64, and by their spelling from then on."""

    def __init__(self, values: Values = ()) -> None:
        """Start from distinct levels."""
        self._index: KeyIndex | TextIndex = KeyIndex(
            values if isinstance(values, np.ndarray) else None
        )
        self._not_text: dict[int, labels.Value] = {}  # By code, in a TextIndex.
        self._listed: list[labels.Value] = []
        # Of the first levels, by what `labels.as_number` makes of them.
        self._numbers: dict[tuple[int | float, bool], labels.Value] = {}
        self._compared = 0
        if not isinstance(values, np.ndarray) and len(values):
            self.encode(values)

    def __len__(self) -> int:
        return self._index.size

    @property
    def stored(self) -> Integers | list[labels.Value]:
        """The levels by code."""
        if isinstance(self._index, KeyIndex):
            return self._index.tokens
        if len(self._listed) != len(self):
            spelt = enumerate(self._index.texts)
            self._listed = [self._not_text.get(code, text) for code, text in spelt]
        return self._listed

    @property
    def packed(self) -> Values:
        """The levels by code, in the form that is quickest to encode."""
        if isinstance(self._index, TextIndex) and not self._not_text:
            return self._index.texts
        return self.stored

    def at(self, codes: Indices) -> Values:
        """The levels with these codes, in the same form."""
        if isinstance(self._index, TextIndex) and not self._not_text:
            return self._index.at(codes)
        stored = self.stored
        if isinstance(stored, np.ndarray):
            return stored[codes]
        return [stored[code] for code in codes.tolist()]

    def values(self) -> list[labels.Value]:
        """The levels by code, all as one kind of value."""
        stored = self.stored
        return stored.tolist() if isinstance(stored, np.ndarray) else labels.alike(stored)

    def order(self) -> Indices:
        """The codes, in the order of their levels."""
        if isinstance(self._index, KeyIndex):
            return np.argsort(self._index.tokens).astype(np.int32)
        if len(self) > _SORTED_IN_PYTHON and not self._not_text:
            return self._index.order()
        return np.array(labels.order(self.values()), np.int32)

    def encode(self, values: Values, *, insert: bool = True) -> Indices:
        """The code of each label. A new one gets the next code, or -1 unless `insert`."""
        if not isinstance(values, np.ndarray) and len(self) <= _FEW:
            values = self._booleans_alike(values, insert)
        if isinstance(self._index, KeyIndex):
            if isinstance(values, Sequence) and all(map(_is_int64, values)):
                values = np.array(values, np.int64)
            if isinstance(values, np.ndarray):
                return self._index.number(values, insert=insert)
            spelt = self if insert else Levels()
            integers, spelt._index = self._index.tokens, TextIndex()
            spelt.encode(integers)
            return spelt.encode(values, insert=insert)
        if isinstance(values, Texts):
            return self._index.number(values, insert=insert)
        if isinstance(values, np.ndarray):
            distinct = KeyIndex()
            places = distinct.number(values)
            return self.encode(distinct.tokens.tolist(), insert=insert)[places]
        known = len(self)
        codes = self._index.number(Texts.of([*map(_spelling, values)]), insert=insert)
        for code, value in zip(codes.tolist(), values, strict=True):
            if code >= known and type(value) is not str:
                self._not_text.setdefault(code, value)
        return codes

    def _booleans_alike(self, values: Texts | Sequence[labels.Value], insert: bool) -> Values:
        """If there are to be no levels but booleans, each value in its level's first spelling."""
        if not labels.are_booleans(self.stored):
            return values
        if insert and (len(values) > _FEW or not labels.are_booleans(values)):
            return values
        stored = self.stored
        known = stored.tolist() if isinstance(stored, np.ndarray) else stored
        first = {labels.as_boolean(level): level for level in known}
        return [
            value if (truth := labels.as_boolean(value)) is None else first.setdefault(truth, value)
            for value in values
        ]

    def spelt_twice(self) -> tuple[labels.Value, labels.Value] | None:
        """Two levels, one new since the last call, that may be one value written in two ways.

        Among text alone, "007" and "7" differ. But a column stored as numbers has lost its zeros.
        """
        if not isinstance(self._index, TextIndex):
            return None
        first: dict[bool, labels.Value] = {}
        for level in self.stored if len(self) <= _FEW else ():
            truth = labels.as_boolean(level)
            if truth is not None and first.setdefault(truth, level) is not level:
                return first[truth], level
        if not self._not_text:
            return None
        texts, start = self._index.texts, self._compared
        self._compared = len(self)
        for code, text in enumerate(replace(texts, chosen=texts.chosen[start:]), start):
            level = self._not_text.get(code, text)
            if (found := labels.as_number(level)) is not None:
                number, is_unusual = found
                if (other := self._numbers.get((number, not is_unusual))) is not None:
                    return other, level
                self._numbers[found] = level
        return None

    def spelt_alike(self) -> tuple[str, str] | None:
        """The first two levels that may be one word typed in two ways. Many are not searched."""
        first: dict[str, str] = {}
        if isinstance(self._index, TextIndex) and len(self) <= _SORTED_IN_PYTHON:
            for text in sorted(level for level in self.stored if isinstance(level, str)):
                word = unicodedata.normalize("NFKC", text).casefold().strip().removesuffix(".")
                if (other := first.setdefault(word, text)) != text:
                    return other, text
        return None

    def copy(self) -> Levels:
        copied = Levels()
        copied._index, copied._not_text = copy.copy(self._index), self._not_text.copy()
        copied._numbers, copied._compared = self._numbers.copy(), self._compared
        return copied

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_listed": [], "_numbers": {}, "_compared": 0}


def _is_int64(value: labels.Value) -> bool:
    return type(value) is int and -(2**63) <= value < 2**63


def _spelling(value: labels.Value) -> bytes:
    identity = labels.identity(value)
    return _MISSING if identity is None else identity.encode(errors="backslashreplace")
