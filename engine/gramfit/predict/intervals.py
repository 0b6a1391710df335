"""The half-width of a confidence or a prediction interval."""

from __future__ import annotations

from typing import Any

import numpy as np

from gramfit.errors import FormulaError
from gramfit.estimators.covariance import Classical
from gramfit.estimators.estimates import Estimates
from gramfit.expressions.evaluation import Functions, evaluate_columns
from gramfit.expressions.floats import to_float64
from gramfit.formula import Expression
from gramfit.passes.rows import Rows
from gramfit.solve.sparse import Sparse
from gramfit.sources import Batch
from gramfit_kernels.arrays import Floats, Indices

_CELLS = 1 << 18  # Of a product to hold at a time.


class Intervals:
    """From the fit's own covariance, robust if it is, and Student's t."""

    def __init__(self, estimates: Estimates, kind: str, level: float) -> None:
        if kind not in ("confidence", "prediction"):
            raise FormulaError(
                f'interval={kind!r} is unknown. Use "confidence" for the mean response, or '
                '"prediction" for a new observation.'
            )
        if reason := why_no_intervals(estimates):
            raise FormulaError(reason)
        design = estimates.solution.sums.design
        self._functions: Functions = estimates.model.functions
        self._factor: Floats = estimates.covariance.square_roots()[1].T.copy()
        self._quantile = estimates.covariance.reference.critical_value(level)
        self._variance: float = estimates.sigma**2
        self._row_variance: float = self._variance if kind == "prediction" else 0.0
        self._effects = estimates.solution.effects
        self._means: Any = self._matrix(self._effects.means) if self._effects else None
        precision = kind == "prediction" and design.options.weight_kind == "precision"
        self.weights: Expression | None = design.weights if precision else None
        """What a new row's own variance is divided by."""

    def variances(self, rows: Rows, levels: Indices | None) -> Floats:
        """The variance of the fitted mean at each row. `levels` are those of an absorbed factor."""
        count, step = rows.z.shape[2], _CELLS // self._factor.shape[1] + 1
        if len(rows.loadings) == 1:
            functions = rows.z[0, rows.loadings[0].columns].T
        else:
            functions = self._matrix(rows.vectors(np.ones(count)).as_matrix())
        variances = np.zeros(count)
        if self._effects:  # A level's mean is uncorrelated with the within estimates.
            functions = functions - self._means[levels]
            with np.errstate(divide="ignore"):
                variances += self._variance / self._effects.weights[0, levels]
        for part in (slice(start, start + step) for start in range(0, count, step)):
            whitened = functions[part] @ self._factor
            variances[part] += np.einsum("ij,ij->i", whitened, whitened)
        return variances

    def half_width(self, variances: Floats, batch: Batch) -> Floats:
        row_variance: Floats | float = self._row_variance
        if self.weights:
            weights = to_float64(evaluate_columns(self.weights, batch.data, self._functions)[0])
            row_variance = row_variance / np.where(
                (weights > 0) & (weights < np.inf), weights, np.nan
            )
        return np.array(self._quantile * np.sqrt(variances + row_variance), copy=None)

    def _matrix(self, rows: Sparse) -> Any:
        from scipy.sparse import csr_array

        shape = len(rows.starts) - 1, len(self._factor)
        return csr_array((rows.values[0], rows.indices, rows.starts), shape)


def why_no_intervals(estimates: Estimates) -> str | None:
    if estimates.penalty is not None:
        return "A penalised fit has no standard errors, and so no intervals. Leave out interval=."
    if estimates.solution.effects and not isinstance(estimates.covariance, Classical):
        return (
            "Absorbed effects have no robust errors, so their predictions have no intervals. "
            "Leave out interval=, use classical errors, or write the factor as a C(...) term."
        )
    return None
