"""`PenaltyPath`: penalised fits along a sequence of alphas."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn, overload

import numpy as np
import pyarrow as pa

from gramfit.api.result import Fit, no_attribute_error
from gramfit.base.buffers import from_numpy, from_strings
from gramfit.base.phrases import short_formula
from gramfit.base.terminal import columns, printable
from gramfit.estimators.estimator import penalised_estimates
from gramfit.estimators.problem import Problem
from gramfit.estimators.validation import check_one_response
from gramfit.solve.equations import system_of
from gramfit.solve.penalised import PenalisedEquations
from gramfit.solve.penalties import Penalty, checked_penalty, minimise, penalty_path
from gramfit_kernels.arrays import Floats


class PenaltyPath(Sequence[Fit]):
    """A `Fit` for each of `alphas`, which decrease. `coef` has a row for each, following `names`.

    Examples
    --------
    >>> path = gramfit.Accumulator("y ~ x").update(rows).path(gramfit.Ridge([6, 17]))
    >>> path.alphas, path.coef[:, 1]
    (array([17.,  6.]), array([0.5, 1. ]))
    """

    def __init__(self, problem: Problem, penalty: Penalty) -> None:
        check_one_response(problem.model.design)
        equations = PenalisedEquations(system_of(problem.sums, problem.model.design))
        self._problem, self._equations = problem, equations
        self._penalties = penalty_path(checked_penalty(penalty), equations)
        self.names = equations.system.basis.names
        self.alphas: Floats = np.array([each.alpha for each in self._penalties])
        minima = (minimise(each, equations) for each in self._penalties)
        self.coef: Floats = np.array(
            [np.where(found.aliased, np.nan, equations.coefficients(found)) for found in minima]
        )

    def __len__(self) -> int:
        return len(self._penalties)

    @overload
    def __getitem__(self, at: int) -> Fit: ...
    @overload
    def __getitem__(self, at: slice) -> list[Fit]: ...
    def __getitem__(self, at: int | slice) -> Fit | list[Fit]:
        if isinstance(at, slice):
            return [self[one] for one in range(len(self))[at]]
        return Fit(penalised_estimates(self._problem, self._equations, self._penalties[at]))

    def to_arrow(self) -> pa.Table:
        """One row for each alpha and term.

        Examples
        --------
        >>> path = gramfit.Accumulator("y ~ x").update(rows).path(gramfit.Ridge([6]))
        >>> path.to_arrow().to_pylist()[1]
        {'alpha': 6.0, 'term': 'x', 'coef': 1.0}
        """
        terms = from_strings(self.names * len(self)).cast(pa.string())
        alphas, coef = self.alphas.repeat(len(self.names)), self.coef.ravel()
        return pa.table({"alpha": from_numpy(alphas), "term": terms, "coef": from_numpy(coef)})

    if not TYPE_CHECKING:  # Or a type checker would accept any attribute.

        def __getattr__(self, name: str) -> NoReturn:
            raise no_attribute_error(self, name, "path[step]")

    def __repr__(self) -> str:
        """The alphas at which the number of terms changes, and the last."""
        design = self._problem.model.design
        counts = (np.abs(self.coef[:, int(design.formula.intercept) :]) > 0).sum(axis=1)
        shown = sorted({*np.flatnonzero(np.diff(counts, prepend=-1)), len(self) - 1})
        rows = [[str(at), f"{self.alphas[at]:.6g}", str(counts[at])] for at in shown]
        title = (
            f"{type(self._penalties[0]).__name__} path of {printable(short_formula(design.text))}"
        )
        return "\n".join([title, "", *columns([["Step", "alpha", "Nonzero"], *rows])])
