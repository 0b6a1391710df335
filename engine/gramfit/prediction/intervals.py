"""How far a confidence or a prediction interval reaches from a prediction."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.errors import FormulaError
from gramfit.solve.rows import Rows
from gramfit.sources import Batch
from gramfit.terms.expressions import evaluate_columns
from gramfit.terms.floats import to_float64
from gramfit_kernels.arrays import Floats

if TYPE_CHECKING:
    from gramfit.result import Fit

_CELLS = 1 << 18


class Intervals:
    """From the fit's own covariance, robust if it is, and Student's t."""

    def __init__(self, fit: Fit, kind: str, level: float) -> None:
        from scipy.special import stdtrit

        if kind not in ("confidence", "prediction"):
            raise FormulaError(
                f'interval={kind!r} is unknown. Use "confidence" for the mean response, or '
                '"prediction" for a new observation.'
            )
        if not isinstance(level, Real) or not 0 < level < 1:
            raise FormulaError(f"level={level!r} is not between 0 and 1. For 95%, give 0.95.")
        if obstacle := why_no_intervals(fit):
            raise FormulaError(obstacle)
        design = fit._solution.sums.design
        self._functions, self._root = fit._functions, fit._covariance_root()[1].T.copy()
        self._quantile = -stdtrit(fit.df_inference, (1 - level) / 2)
        self._scatter = fit.sigma**2 if kind == "prediction" else 0.0
        precision = kind == "prediction" and design.options.weight_kind == "precision"
        self.weights = design.weights if precision else None
        """What a new row's own variance is divided by."""

    def variances(self, rows: Rows) -> Floats:
        """Of the fitted mean at each row."""
        functions, step = self._functions_at(rows), _CELLS // self._root.shape[1] + 1
        images = (functions[at : at + step] @ self._root for at in range(0, rows.z.shape[2], step))
        return np.concatenate([np.einsum("ij,ij->i", image, image) for image in images])

    def _functions_at(self, rows: Rows) -> Any:
        """The basis as a matrix with a line for each row; sparse, if it has categories."""
        from scipy.sparse import csr_array

        values = [each.weights[0] * rows.z[0, each.columns].T for each in rows.loadings]
        places = np.hstack(
            [np.broadcast_to(e.places, (rows.z.shape[2], len(e.columns))) for e in rows.loadings]
        )
        used = (places >= 0) & self._root.any(axis=1)[places]  # The responses were never read.
        starts = np.concatenate([[0], used.sum(axis=1).cumsum()])
        return csr_array(
            (np.hstack(values)[used], places[used], starts), (len(places), len(self._root))
        )

    def reach(self, variances: Floats, batch: Batch) -> Floats:
        scatter: Floats | float = self._scatter
        if self.weights:
            weights = to_float64(evaluate_columns(self.weights, batch.data, self._functions)[0])
            scatter = scatter / np.where((weights > 0) & (weights < np.inf), weights, np.nan)
        reach: Floats = self._quantile * np.sqrt(variances + scatter)
        return reach


def why_no_intervals(fit: Fit) -> str | None:
    if fit.penalty is not None:
        return "A penalised fit has no standard errors, and so no intervals. Leave out interval=."
    if fit._solution.basis.model.absorbed:
        return (
            "Absorbed effects have no standard errors, so their predictions have no intervals. "
            "Leave out interval=, or write the factor as a term, as in `y ~ x + C(firm)`."
        )
    return None
