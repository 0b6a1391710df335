"""The coefficients that have no finite estimate, once separated rows are left out."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress

import numpy as np

from gramfit.base import labels
from gramfit.base.phrases import listed
from gramfit.design.factors import Categorical
from gramfit.solve.double_double import diagonal
from gramfit.solve.factorisation import regress
from gramfit.solve.solution import Solution
from gramfit.solve.sparse import Sparse

_ROUNDING, _MARGIN = 1e-12, 100.0


def infinite_columns(kept: Solution, whole: Solution) -> tuple[str, ...]:
    """Given the least-squares fits to the rows that are kept, and to all of them.

    Only the separated rows told a newly aliased column from the columns that it depends on, so
    the coefficients of all those run off together.
    """
    basis, shown = kept.basis, kept.shown
    always = set(compress(whole.basis.names, whole.aliased[0]))
    free = np.flatnonzero(~kept.aliased[0])
    lost = [at for at in range(basis.width)[shown] if kept.aliased[0, at]]
    if not (lost := [at for at in lost if basis.names[at] not in always]):
        return ()
    rows = basis.rows(kept.sums.centres)
    gram = Sparse.of([rows[at] for at in (*free, *lost)]).congruence(kept.system.gram)
    coef, rss = regress(gram, len(free))
    # A coefficient over its unit error is the norm of the part that only its column can supply.
    parts = np.abs(coef) / np.sqrt(kept.unit_variances[0, free])
    norms = np.sqrt(np.abs(diagonal(gram[0])[len(free) :]))
    noise = _ROUNDING * norms + _MARGIN * np.sqrt(np.abs(rss[:, 0]))
    involved = free[(parts > noise[:, None]).any(axis=0)].tolist()
    return tuple(basis.names[at] for at in sorted(lost + involved) if at >= shown.start)


def notes_on_meaning(kept: Solution, whole: Solution, infinite: tuple[str, ...]) -> Iterator[str]:
    if infinite:
        yield (
            f"There is no finite estimate for {listed(infinite, 10)}. The rows that remain still "
            "have predictions."
        )
    for factor, coding in kept.basis.codings.items():
        if isinstance(factor, Categorical) and coding.reference >= 0:
            new, old = (_reference(each, factor) for each in (kept, whole))
            if new != old:
                yield f"The reference level of {factor.name} is {new}, since {old} was left out."


def _reference(solution: Solution, factor: Categorical) -> str:
    coding = solution.basis.codings[factor]
    levels = solution.sums.levels[factor.label].values()
    return labels.name(levels[coding.code_at(coding.reference)])
