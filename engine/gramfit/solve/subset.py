"""The part of a state's rows that a solution is of: all of them, or one group's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gramfit.design.layout import Key
from gramfit.errors import FormulaError
from gramfit.solve.basis import Basis
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Flags, Floats, Indices, Integers

Codes = dict[int, Indices]
"""For each of some labels, its level code in each of a run of keys or rows."""


class Subset(NamedTuple):
    """The rows whose `by=` labels have these level codes. With none, all the rows."""

    codes: tuple[tuple[int, int], ...] = ()  # A label and its code.

    def counts(self, sums: Sums) -> Integers:
        """(1,): the number of rows."""
        if not self.codes:
            return sums.tables[()].counts.copy()
        return np.array([sum(counts.sum() for _, counts, _ in self.keys(sums, ()))], np.int64)

    def gram(self, basis: Basis, sums: Sums) -> tuple[Floats, Floats]:
        """The basis's Gram matrix and reach."""
        if not self.codes:
            return basis.gram(sums)
        split = sums.design.layout.partition
        return basis.gram(sums, split, 1, lambda *keys: self._holds(*keys).astype(np.int32) - 1)

    def keys(
        self, sums: Sums, labels: Iterable[int], step: int = 1 << 16
    ) -> Iterator[tuple[Codes, Integers, Floats]]:
        """Runs of the keys that have rows, in a table with these labels: codes, counts and sums."""
        key = tuple(sorted({*labels, *(sums.design.layout.partition if self.codes else ())}))
        if key not in sums.tables:
            raise not_summed()
        table = sums.tables[key]
        for start in range(0, table.size, step):
            codes, rows = table.codes(start, start + step), slice(start, start + step)
            counts, values = table.counts[rows], table.sums[rows]
            kept = (counts > 0) & self._holds(key, codes) if self.codes else counts > 0
            if not kept.all():
                codes, counts, values = [each[kept] for each in codes], counts[kept], values[kept]
            if len(counts):
                yield dict(zip(key, codes, strict=True)), counts, values

    def _holds(self, key: Key, codes: list[Indices]) -> Flags:
        flags: Flags = np.all([codes[key.index(label)] == code for label, code in self.codes], 0)
        return flags


EVERY_ROW = Subset()


def not_summed() -> FormulaError:
    return FormulaError(
        "The sums lack products by level that this model needs. Solve a model made of the state's "
        "own terms and fixed effects, or fit this one from the data."
    )
