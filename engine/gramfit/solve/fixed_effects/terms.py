"""One term after the bar, as functions that are orthogonal within each of its levels."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from gramfit.design.factors import Absorbed
from gramfit.design.layout import ABSENT, COUNT, Key
from gramfit.solve import rounding
from gramfit.solve.centred_functions import Loadings
from gramfit.solve.coding import UNIT_WEIGHTS
from gramfit.solve.double_double import diagonal, high, with_counts
from gramfit.solve.sparse_vectors import (
    Codes,
    FunctionFamily,
    keys_of,
    not_summed,
    table_of,
)
from gramfit.sums.sums import Sums
from gramfit_kernels import cholesky, column_stats
from gramfit_kernels.arrays import DDMatrix, Flags, Floats, Indices, Integers
from gramfit_kernels.linear_maps import add_combination

ONE = UNIT_WEIGHTS[:, 0]
_LEVELS_AT_ONCE = 1 << 16
_ROUNDING = 1e-11  # Of a projection in float64, generously.
_MARGIN = 8 * cholesky.MARGIN  # Well above what makes a slope count as aliased.
# With a half-life, a level that has less than this share of the weight counts as unseen: the
# solve is accurate relative to the whole, so its effect may not be.
_FORGOTTEN = 1e-15
_FIRST = np.zeros(1, np.int32)


class FixedEffect:
    """Its levels are numbered as the rows of its table are.

    Function p·levels + l is zero outside level l. There it is 1 if p is 0, and otherwise the pth
    slope's variable, less its regression on the earlier functions and scaled to a norm of 1.
    """

    def __init__(self, term: Absorbed, sums: Sums) -> None:
        self.factors, self.name = term.factors, ":".join(factor.name for factor in term.factors)
        self.key: Key = tuple(sorted({factor.label for factor in term.factors}))
        self.table = table_of(sums, self.key)
        self.counts: Integers = self.table.counts
        self.size = self.table.count_keys()
        self.slots = np.array([0, *(variable + 1 for variable in term.slopes)], np.int32)
        self.has_slopes, levels = bool(term.slopes), len(self.counts)
        self.functions = len(self.slots) * levels
        self._entries = sums.design.layout.tables[self.key].entry[np.ix_(self.slots, self.slots)]
        if (self._entries == ABSENT).any():
            raise not_summed()

        squares = np.zeros((2, len(self.slots), levels))
        noise = np.full((len(self.slots), levels), column_stats.ROUNDING)
        self.inverse_cholesky = np.zeros(
            (levels * self.has_slopes, len(self.slots), 2, len(self.slots))
        )
        """By level, if it has slopes: each function as a combination of the slots."""
        if (weight := self._entries[0, 0]) == COUNT:
            squares[0, 0] = self.counts
        else:
            squares[:, 0] = self.table.sums[:, :, weight].T
        for start in range(0, levels if self.has_slopes else 0, _LEVELS_AT_ONCE):
            at = slice(start, start + _LEVELS_AT_ONCE)
            is_present, errors = self._orthonormalise(
                self.grams(at), sums, self.inverse_cholesky[at]
            )
            squares[0, 1:, at], noise[1:, at] = is_present.T[1:], errors.T[1:]
        self.least_weight = _FORGOTTEN * sums.dense[0] if sums.design.forgetting else 0.0
        self.is_seen: Flags = (self.counts > 0) & (squares[0, 0] >= self.least_weight)
        """By level, whether it has rows that have not been forgotten."""
        self.squares = squares.reshape(2, -1)
        """Each function's weighted sum of squares: 0 for a slope whose variable does not vary."""
        self.noise = noise.ravel()
        """The norm of each function's rounding error, as a fraction of its own."""
        self.typical_noise = column_stats.ROUNDING
        """The same for the worst of its variables, over all the levels together."""
        for p in range(1, len(self.slots)):
            if len(at_levels := np.flatnonzero(squares[0, p])):
                spreads = 1 / self.inverse_cholesky[at_levels, p, 0, p]
                overall = np.linalg.norm(noise[p, at_levels] * spreads) / np.linalg.norm(spreads)
                self.typical_noise = max(self.typical_noise, float(overall))
        self.ranks = np.count_nonzero(squares[0], axis=0).astype(np.int16)  # By level.
        self.rank = int(self.ranks.sum())

    def levels(self, codes: Codes) -> Indices:
        """The number of each level, or -1 for a combination that the sums never saw."""
        own = [codes[label] for label in self.key]
        return own[0] if len(own) == 1 else self.table.find(own)

    def has_rows(self, codes: Codes) -> Flags:
        """Whether the sums have rows at these codes, which are -1 for a level never seen."""
        is_known = np.all([codes[label] >= 0 for label in self.key], axis=0)
        levels = self.levels({label: codes[label] * is_known for label in self.key})
        return np.array(is_known & (levels >= 0) & self.is_seen[levels])

    def grams(self, levels: slice | Indices) -> DDMatrix:
        """The Gram matrix of the slots in each of these levels."""
        sums = with_counts(self.table.sums[levels], self.counts[levels])
        return np.ascontiguousarray(sums[:, :, self._entries].swapaxes(1, 2))

    def loadings(self, levels: Indices, first: int) -> Iterator[Loadings]:
        """For each p, those of its functions at these levels, when function 0 has this place."""
        return (self._loadings(p, levels, first) for p in range(len(self.slots)))

    def families(self, first: int) -> list[FunctionFamily]:
        """As `loadings`, for the keys of tables."""
        return [self.family(p, first) for p in range(len(self.slots))]

    def family(self, p: int, first: int | None = None) -> FunctionFamily:
        """With no `first`, the functions of all the levels have place 0."""
        return FunctionFamily(frozenset(self.key), p + 1, partial(self._table_loadings, p, first))

    def values(self, z: Floats, levels: Indices) -> Floats:
        """(p, rows): the functions on rows at these levels, given `Rows.z`."""
        values = np.zeros((len(self.slots), 2, len(levels)))
        for p, out in enumerate(values):
            add_combination(z, *self._loadings(p, levels, None), ONE, out)
        return high(values)

    def leverages(self, z: Floats, levels: Indices) -> Floats:
        """Those that rows of weight 1 have in a model of this term alone."""
        squares = self.squares[0].reshape(len(self.slots), -1)[:, levels]
        return np.array((self.values(z, levels) ** 2 / np.where(squares > 0, squares, 1)).sum(0))

    def lacks_slope(self, sums: Sums, z: Floats, levels: Indices) -> Flags:
        """Whether a row varies a slope's variable in a way that its level's rows did not."""
        lacking = np.zeros(len(levels), np.bool_)
        if self.has_slopes and len(rows := np.flatnonzero(self.ranks[levels] < len(self.slots))):
            own, z = levels[rows], z.take(rows, axis=2)
            factors, grams = high(self.inverse_cholesky[own]), high(self.grams(own))
            variables = z[0, self.slots].T[:, :, None]
            fitted = grams @ (factors.swapaxes(1, 2) @ (factors @ variables))
            sizes = np.abs(grams) @ (np.abs(factors).swapaxes(1, 2) @ np.abs(factors @ variables))
            stored = rounding.of_variables(sums, self.slots, np.abs(variables[:, :, 0]))[:, :, None]
            stored += np.abs(grams @ factors.swapaxes(1, 2) @ factors) @ stored
            tolerance = _ROUNDING * sizes + _MARGIN * stored
            lacking[rows] = (np.abs(fitted - variables) > tolerance).any(axis=(1, 2))
        return lacking

    def nesting_codes(self, labels: set[int], sums: Sums) -> Codes | None:
        """The labels' codes in each level, unless some level meets more than one."""
        key = tuple(sorted({*self.key, *labels}))
        if table_of(sums, key).count_keys() > self.size:
            return None
        found = {label: np.zeros(len(self.counts), np.int32) for label in labels}
        for codes, _, _ in keys_of(sums, key):
            for label, own in found.items():
                own[self.levels(codes)] = codes[label]
        return found

    def _table_loadings(
        self, p: int, first: int | None, key: Key, codes: list[Indices]
    ) -> Loadings:
        if first is None and not p:
            return Loadings(_FIRST[None], _FIRST, UNIT_WEIGHTS)
        return self._loadings(p, self.levels(dict(zip(key, codes, strict=True))), first)

    def _loadings(self, p: int, levels: Indices, first: int | None) -> Loadings:
        places = _FIRST if first is None else levels + np.int32(first + p * len(self.counts))
        if not p:
            return Loadings(places[:, None], _FIRST, UNIT_WEIGHTS)
        weights = np.ascontiguousarray(self.inverse_cholesky[levels, p, :, : p + 1].swapaxes(0, 1))
        return Loadings(places.repeat(p + 1).reshape(-1, p + 1), self.slots[: p + 1], weights)

    def _orthonormalise(self, grams: DDMatrix, sums: Sums, out: DDMatrix) -> tuple[Flags, Floats]:
        """Gram–Schmidt in each level. Gives which functions are present, and their errors."""
        norms = np.sqrt(np.abs(diagonal(grams)))
        noise = rounding.of_variables(sums, self.slots, norms)
        aliased, width = np.empty(noise.shape, np.bool_), len(self.slots)
        cholesky.factor(grams, noise, np.empty((width + 1, 2, width)), out, aliased)
        return ~aliased, (np.abs(high(out)) @ noise[:, :, None])[:, :, 0]
