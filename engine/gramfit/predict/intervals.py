"""The half-width of a confidence or a prediction interval."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gramfit.errors import FormulaError
from gramfit.estimators.covariance import ModelBased
from gramfit.estimators.estimates import Estimates
from gramfit.formula import Expression
from gramfit.passes.refinement import can_refine
from gramfit.passes.rows import Rows, greatest_inflation
from gramfit.predict.some_terms import SomeTerms
from gramfit.solve.double_double import high
from gramfit.solve.sparse_vectors import Codes
from gramfit.sources import Batch
from gramfit_kernels.arrays import DDMatrix, Floats

_CELLS = 1 << 18  # Of a product to hold at a time.
_MOST_INFLATION = 1e8  # Beyond it, whitening a row in float64 leaves under 12 digits.


class Intervals:
    """From the fit's own covariance, robust if it is, and its reference distribution."""

    def __init__(
        self, estimates: Estimates, kind: str, level: float, terms: SomeTerms | None = None
    ) -> None:
        if kind not in ("confidence", "prediction"):
            raise FormulaError(
                f'interval={kind!r} is unknown. Use "confidence" for the mean response, or '
                '"prediction" for a new observation.'
            )
        if reason := why_no_intervals(estimates):
            raise FormulaError(reason)
        if kind == "prediction" and estimates.likelihood:
            raise FormulaError(
                f"A new {estimates.likelihood.family.name} observation is not normal about its "
                'mean, so it has no such interval. Use interval="confidence" for the mean.'
            )
        design, self._model = estimates.solution.sums.design, estimates.model
        solution, self._root_of = estimates.solution, estimates.covariance.root_of
        whitened = terms.whitened() if terms else solution.solved.whitened[0]
        self._factor: Floats = self._root_of(high(whitened)).T.copy()
        self._quantile = estimates.covariance.reference.critical_value(level)
        self._solution, self._variance = solution, estimates.sigma**2
        self._row_variance: float = self._variance if kind == "prediction" else 0.0
        self._effects = effects = None if terms else solution.effects
        self._directions: DDMatrix | None = None  # For whitening rows in double-double.
        if (
            not solution.smooths
            and can_refine(solution)
            and greatest_inflation(solution) > _MOST_INFLATION
        ):
            self._directions = effects.extended(whitened) if effects else whitened
        self._means: Any = (
            effects.products.matrix(of_means=True).rounded(len(self._factor)) if effects else None
        )
        precision = kind == "prediction" and design.options.weight_kind != "frequency"
        self.weights: Expression | None = design.weights if precision else None
        """What a new row's own variance is divided by."""

    def variances(self, rows: Rows, codes: Codes) -> Floats:
        """The variance of the fitted mean at each row. `codes` are those of any fixed effects."""
        count, step = rows.z.shape[2], _CELLS // self._factor.shape[1] + 1
        size, variances = len(self._factor), np.zeros(count)
        if len(rows.loadings) == 1:
            functions = rows.z[0, rows.loadings[0].columns].T
        else:
            width = size + (self._means.shape[0] if self._effects else 0)
            functions = rows.vectors(np.ones(count)).as_matrix().rounded(width)
        solution = self._solution
        if self._effects:
            largest, of_levels = self._effects.largest, functions[:, size:]
            functions = functions[:, :size] - of_levels @ self._means
            if not solution.effective:  # A level's means are uncorrelated with the rest.
                variances += self._variance * largest.leverages(rows.z, largest.levels(codes))
        exact = None if self._directions is None else rows.combinations(self._directions)
        for part in (slice(start, start + step) for start in range(0, count, step)):
            roots = (
                functions[part] @ self._factor if exact is None else self._root_of(exact[:, part]).T
            )
            variances[part] += np.einsum("ij,ij->i", roots, roots)
            if self._effects and solution.effective:
                unit = solution.solved.basis_inverse_cholesky[0]
                within = functions[part] @ unit.T if exact is None else exact[:, part].T
                of_means = solution.meat.of_level_means(of_levels[part], within)
                variances[part] += self._variance * of_means
        return variances

    def half_width(self, variances: Floats, batch: Batch) -> Floats:
        row_variance: Floats | float = self._row_variance
        if self.weights:
            weights = self._model.weights_of(batch.data)
            row_variance = row_variance / np.where(
                (weights > 0) & (weights < np.inf), weights, np.nan
            )
        return np.array(self._quantile * np.sqrt(variances + row_variance), copy=None)


def for_intervals(estimates: Estimates) -> Estimates:
    """The estimates, solved so that the variance of any fitted value can be found."""
    if not isinstance(estimates.covariance, ModelBased):
        return estimates
    solution = estimates.solution.for_predicting.with_dummies("Intervals", "Leave out interval=.")
    covariance = type(estimates.covariance)(solution, estimates.response)
    return replace(estimates, solution=solution, covariance=covariance)


def why_no_intervals(estimates: Estimates) -> str | None:
    if estimates.penalty is not None:
        return "A penalised fit has no standard errors, and so no intervals. Leave out interval=."
    if estimates.solution.effects and not isinstance(estimates.covariance, ModelBased):
        return (
            "Absorbed effects have no robust errors, so their predictions have no intervals. "
            "Leave out interval=, use classical errors, or write the factor as a C(...) term."
        )
    return None
