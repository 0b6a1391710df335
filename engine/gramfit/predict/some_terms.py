"""The part of a prediction that some of the formula's terms make."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gramfit.base.phrases import listed, matching_name
from gramfit.errors import FormulaError
from gramfit.estimators.estimates import Estimates
from gramfit.inference.significance import columns_by_term
from gramfit.inference.test_results import UnknownTermError
from gramfit.solve.double_double import added, widened
from gramfit.solve.sparse import Sparse
from gramfit_kernels.arrays import DDMatrix, DDVector, Floats


def _term_named(text: str, known: list[str]) -> str:
    """A basis may be named by its first arguments, as `fourier(t)`, if no other starts so."""
    start = text.replace(" ", "").removesuffix(")") + ","
    longer = [name for name in known if name.replace(" ", "").startswith(start)]
    name = matching_name(text, known)
    return longer[0] if name not in known and len(longer) == 1 else name


class SomeTerms:
    """The named terms, and the intercept if the model shows one."""

    def __init__(self, estimates: Estimates, names: Sequence[str]) -> None:
        self._estimates, solution = estimates, estimates.solution
        basis = solution.basis
        estimated = columns_by_term(estimates)
        known = [*estimated]
        wanted = [_term_named(str(name), known) for name in names if name != "Intercept"]
        for name in wanted:
            if name not in known:
                raise UnknownTermError(f"The formula has no term {name!r}. It has {listed(known)}.")
            if not estimated[name]:
                raise FormulaError(
                    f"{name} is aliased, so it has no part of its own in the prediction. "
                    "Name the terms that determine it."
                )
        self._is_chosen = np.isin(basis.terms[solution.shown], [-1, *map(known.index, wanted)])
        columns = basis.rows(solution.sums.centres)[: basis.width][solution.shown]
        self._to_basis = Sparse.of(columns).transposed(basis.size)

    def fitted_coef(self) -> DDVector:
        """As `Solution.fitted_coef`, without any fixed effects."""
        solution, response = self._estimates.solution, self._estimates.response
        centre = widened(np.zeros(solution.basis.size))
        centre[0, 0] = solution.sums.centres[solution.response_variable(response) + 1]
        whole = None if solution.effects else added(solution.fitted_coef(response), centre)
        return added(self._part(np.nan_to_num(self._estimates.coef), whole), -centre)

    def whitened(self) -> DDMatrix:
        """These terms' part of `Solved.whitened`."""
        solution, solved = self._estimates.solution, self._estimates.solution.solved
        whole = None if solution.effects else solved.whitened[0]
        return self._part(solved.inverse_cholesky[0, :, solution.shown], whole)

    def _part(self, combinations: Floats, whole: DDVector | None) -> DDVector:
        """The chosen columns' part of some combinations, in the basis.

        Far from the origin, the columns' coefficients cancel there. So each entry is the sum of
        the chosen or the `whole` less the others, whichever adds smaller numbers.
        """
        parts = widened(np.stack([combinations * self._is_chosen, combinations * ~self._is_chosen]))
        chosen, others = self._to_basis(parts)
        if whole is None:
            return np.array(chosen)
        magnitudes = self._to_basis._replace(values=np.abs(self._to_basis.values))
        sizes = magnitudes(np.abs(parts))[..., :1, :]
        return np.where(sizes[0] <= sizes[1], chosen, added(whole, -others))
