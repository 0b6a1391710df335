"""Indicators that repeat earlier ones, as a week's is the sum of its days'.

Such a relation is exact, so the repeated column may still be used to eliminate the constant that
centring leaves in a later one. Its coefficient then passes to the columns that it repeats.
"""

import numpy as np

from gramfit.design.factors import Categorical
from gramfit.solve.basis import Basis, Row
from gramfit.solve.double_double import diagonal
from gramfit.solve.factorisation import regress
from gramfit.solve.sparse import Sparse
from gramfit_kernels.arrays import DDMatrix, DDVector, Flags, Floats

_TOLERANCE = 1e-10

Repeats = dict[int, Row]
"""For each repeated column, the kept columns that add up to it."""


def repeats_among(
    wanted: Flags, aliased: Flags, basis: Basis, centres: Floats, gram: DDMatrix
) -> Repeats:
    """Those of the wanted columns that are integer combinations of kept indicators."""
    by_subterm = [
        all(isinstance(f, Categorical) for f in subterm.factors) for subterm in basis.model.subterms
    ]
    is_indicator = np.repeat(by_subterm, basis.widths)
    kept, repeated = np.flatnonzero(is_indicator & ~aliased), np.flatnonzero(is_indicator & wanted)
    if not (k := len(kept)) or not len(repeated):
        return {}
    rows = basis.rows(centres)
    own = Sparse.of([rows[column] for column in (*kept, *repeated)]).congruence(gram)
    multiples, rss = regress(own, k)
    integers = np.rint(multiples)
    is_exact = (np.abs(multiples - integers) < _TOLERANCE).all(axis=1)
    is_exact &= rss[:, 0] <= _TOLERANCE**2 * diagonal(own[0])[:k].min()
    return {
        int(column): {int(kept[at]): int(row[at]) for at in np.flatnonzero(row)}
        for column, row in zip(repeated[is_exact], integers[is_exact], strict=True)
    }


def passed_on(coefficients: DDVector, repeats: Repeats, width: int) -> DDVector:
    """The coefficients (..., 2, width or more), with none left on a repeated column."""
    rows = [repeats.get(column, {column: 1}) for column in range(width)]
    return Sparse.of(rows).transposed(width)(coefficients)
