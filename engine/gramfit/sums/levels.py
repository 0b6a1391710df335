"""The levels of one label that have been seen, each with a code in order of first sight."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gramfit import labels
from gramfit.sums.key_index import KeyIndex
from gramfit_kernels.arrays import Indices, Integers


class Levels:
    """Held in a hash kernel while every level is an int64, and in a dict from then on."""

    def __init__(self, values: Integers | Sequence[labels.Value] = ()) -> None:
        """Start from distinct levels."""
        self._integers: KeyIndex | None = None
        self._values: list[labels.Value] = []
        self._codes: dict[str | None, int] = {}
        if isinstance(values, np.ndarray):
            self._integers = KeyIndex(values)
        elif values:
            self._encode_values(values, insert=True)
        else:
            self._integers = KeyIndex()

    def __len__(self) -> int:
        return len(self._values) if self._integers is None else self._integers.size

    @property
    def stored(self) -> Integers | list[labels.Value]:
        """The levels by code, as the constructor takes them."""
        return self._values if self._integers is None else self._integers.tokens

    def values(self) -> list[labels.Value]:
        """The levels by code, all as one kind of value."""
        stored = self.stored
        return stored.tolist() if isinstance(stored, np.ndarray) else labels.alike(stored)

    def order(self) -> Indices:
        """The codes, in the order of their levels."""
        stored = self.stored
        order = (
            np.argsort(stored) if isinstance(stored, np.ndarray) else labels.order(self.values())
        )
        return np.array(order, np.int32)

    def encode(self, values: Integers | Sequence[labels.Value], *, insert: bool = True) -> Indices:
        """The code of each canonical label. A new one gets the next code, or -1 unless `insert`."""
        if self._integers is not None:
            if not isinstance(values, np.ndarray) and all(map(_is_int64, values)):
                values = np.array(values, np.int64)
            if isinstance(values, np.ndarray):
                return self._integers.number(values, insert=insert)
            if not insert:
                as_text = {str(level): code for code, level in enumerate(self.values())}
                return np.array([as_text.get(str(value), -1) for value in values], np.int32)
            self._encode_values(self._integers.tokens.tolist(), insert=True)
            self._integers = None
        if isinstance(values, np.ndarray):
            distinct = KeyIndex()
            places = distinct.number(values)
            return self._encode_values(distinct.tokens.tolist(), insert)[places]
        return self._encode_values(values, insert)

    def _encode_values(self, values: Sequence[labels.Value], insert: bool) -> Indices:
        known, codes = self._codes, []
        for value in values:
            identity = value if type(value) is str else labels.identity(value)
            code = known.get(identity, -1)
            if code < 0 and insert:
                code = known[identity] = len(known)
                self._values.append(value)
            codes.append(code)
        return np.array(codes, np.int32)

    def copy(self) -> Levels:
        return Levels(self.stored)


def _is_int64(value: labels.Value) -> bool:
    return type(value) is int and -(2**63) <= value < 2**63
