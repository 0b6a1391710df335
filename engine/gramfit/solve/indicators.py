"""Indicators that repeat earlier ones, as a week's is the sum of its days'.

Such a relation is exact, so the repeated column may still take up the constant that centring leaves
in a later one. Its coefficient then passes to the columns that it repeats.
"""

import numpy as np

from gramfit.design.factors import Categorical
from gramfit.solve.basis import Basis, Row
from gramfit.solve.double_double import diagonal
from gramfit.solve.factorisation import regress
from gramfit.solve.sparse import Sparse
from gramfit_kernels.arrays import Flags, Floats

_NEARLY = 1e-10

Repeats = dict[int, Row]
"""For each repeated column, the kept columns that add up to it."""


def repeats_among(
    wanted: Flags, aliased: Flags, basis: Basis, centres: Floats, gram: Floats
) -> Repeats:
    """Those of the wanted columns that are whole multiples of kept indicators, added up."""
    by_run = [all(isinstance(f, Categorical) for f in run.factors) for run in basis.model.runs]
    is_indicator = np.repeat(by_run, basis.widths)
    kept, repeated = np.flatnonzero(is_indicator & ~aliased), np.flatnonzero(is_indicator & wanted)
    if not (k := len(kept)) or not len(repeated):
        return {}
    rows = basis.rows(centres)
    own = Sparse.of([rows[column] for column in (*kept, *repeated)]).congruence(gram)
    multiples, rss = regress(own, k)
    whole = np.rint(multiples)
    is_exact = (np.abs(multiples - whole) < _NEARLY).all(axis=1)
    is_exact &= rss <= _NEARLY**2 * diagonal(own[0])[:k].min()
    return {
        int(column): {int(kept[at]): int(row[at]) for at in np.flatnonzero(row)}
        for column, row in zip(repeated[is_exact], whole[is_exact], strict=True)
    }


def passed_on(coefficients: Floats, repeats: Repeats, width: int) -> Floats:
    """Double-double coefficients (..., 2, width or more), with none left on a repeated column."""
    rows = [repeats.get(column, {column: 1}) for column in range(width)]
    return Sparse.of(rows).transposed(width)(coefficients)
