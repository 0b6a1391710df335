"""`GramRegressor`: gramfit as a scikit-learn estimator."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

try:
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        validate_data,
    )
except ImportError as error:
    raise ImportError(
        "gramfit.sklearn needs scikit-learn 1.6 or later. Install it with "
        '`pip install scikit-learn`, or with `pip install ".[sklearn]"` in a clone of gramfit.'
    ) from error

from gramfit.design import Options
from gramfit.errors import DataError, GramfitError
from gramfit.estimators.estimator import Estimator
from gramfit.estimators.least_squares import read_problem
from gramfit.estimators.problem import Problem
from gramfit.parallel import Reading, Runner, open_any
from gramfit.passes.binding import Specification, bind
from gramfit.passes.model import Model
from gramfit.solve.penalties import ElasticNet, Lasso, Penalty, Ridge
from gramfit.sources.to_arrow import arrow_column, polars_column
from gramfit.state.defaults import Defaults
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats

_SLAB_CELLS = 1 << 20  # Of X, to convert at a time when predicting.


class InputError(GramfitError, ValueError):
    """Bad data or parameters, as the class of error that scikit-learn expects."""


class GramRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Linear regression in one pass over X, which is never copied whole.

    `penalty` is None for least squares; "l2", "l1" or "elasticnet" for what `Ridge`, `Lasso` and
    `ElasticNet` fit with this `alpha` and `l1_ratio`; or one of gramfit's own penalties.
    `threads` defaults to every core.

    Fitting sets `coef_`, `intercept_`, `n_samples_seen_`, `n_features_in_` and, for a data frame,
    `feature_names_in_`. With no penalty, a feature collinear with earlier ones gets coefficient 0.

    Examples
    --------
    >>> from gramfit.sklearn import GramRegressor
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
    >>> GramRegressor().fit(X, y).coef_
    array([2.2])
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        penalty: str | Penalty | None = None,
        alpha: float = 1.0,
        l1_ratio: float = 0.5,
        threads: int | None = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.threads = threads

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit these rows, forgetting any earlier ones.

        Parameters
        ----------
        X : array or data frame, shaped (rows, features)
        y : array, shaped (rows,) or (rows, targets)
        sample_weight : array shaped (rows,), or float, optional

        Examples
        --------
        >>> GramRegressor().fit(X, y, sample_weight=[1, 1, 0, 0]).coef_
        array([2.])
        """
        for learnt in ("_sums", "coef_", "intercept_", "n_samples_seen_"):
            self.__dict__.pop(learnt, None)
        return self._learn(X, y, sample_weight)

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add these rows, giving the fit to all rows so far. After an error, none was added.

        Examples
        --------
        >>> GramRegressor().partial_fit(X[:2], y[:2]).partial_fit(X[2:], y[2:]).coef_
        array([2.2])
        """
        # Weighted sums from the start leave a later call free to bring weights.
        weighted = not hasattr(self, "_sums") or self._sums.design.weights is not None
        if sample_weight is not None and not weighted:
            raise InputError(
                "fit() had no sample_weight, so weighted rows cannot be added. Give fit() "
                "sample_weight=1, or start with partial_fit()."
            )
        return self._learn(X, y, 1 if weighted and sample_weight is None else sample_weight)

    def predict(self, X: Any) -> Floats:
        """A value for each row, or with several targets a row of them.

        Examples
        --------
        >>> GramRegressor().fit(X, y).predict([[10]])
        array([22.7])
        """
        check_is_fitted(self, "coef_")
        X = X if _is_frame(X) else self._numbers(X, "X")
        validate_data(self, X, reset=False, skip_check_array=True)
        step = max(1, _SLAB_CELLS // self.n_features_in_)
        rows = getattr(X, "iloc", X)  # pandas 2 slices a float index by its values.
        slabs = (
            check_array(rows[at : at + step], dtype=np.float64, input_name="X", estimator=self)
            for at in range(0, max(len(X), 1), step)
        )
        predicted: Floats = np.concatenate([slab @ self.coef_.T for slab in slabs])
        predicted += self.intercept_
        return predicted

    def _learn(self, X: Any, y: Any, sample_weight: Any) -> Self:
        earlier: Sums | None = getattr(self, "_sums", None)
        X = X if _is_frame(X) else self._numbers(X, "X")
        validate_data(self, X, y, reset=earlier is None, skip_check_array=True)
        y = self._numbers(y, "y", ensure_2d=False)
        check_consistent_length(X, y)
        if earlier is not None and (count := len(earlier.design.responses)) != y[0].size:
            raise InputError(
                f"y has {y[0].size} targets, not {count} as before. Use fit() instead."
            )
        try:
            estimator = Estimator(penalty=self._penalty(), allow_few_rows=True)
            sums = self._sum(X, y, sample_weight)
            sums = sums if earlier is None else earlier + sums
            if not sums.n:
                raise InputError("Every sample weight is zero. Give some rows a positive weight.")
            targets = estimator.estimate(Problem(Model(sums.design), sums))
        except GramfitError as error:
            raise InputError(str(error)) from None
        coef = np.array([np.where(np.isnan(each.coef), 0.0, each.coef) for each in targets])
        coef = coef[0] if y.ndim == 1 else coef
        self._sums: Sums = sums
        self.n_samples_seen_ = sums.n
        self.coef_ = coef[..., 1:] if self.fit_intercept else coef
        self.intercept_ = coef.T[0] if self.fit_intercept else 0.0
        return self

    def _penalty(self) -> Penalty | None:
        match self.penalty:
            case None | Penalty():
                return self.penalty
            case "l2":
                return Ridge(self.alpha)
            case "l1":
                return Lasso(self.alpha)
            case "elasticnet":
                return ElasticNet(self.alpha, self.l1_ratio)
        raise InputError(
            f'penalty={self.penalty!r} is unknown. Use None, "l2", "l1" or "elasticnet".'
        )

    def _sum(self, X: Any, y: Any, sample_weight: Any) -> Sums:
        """One pass, which also finds any NaN: it counts such rows as missing."""
        rows, features = len(X), self._columns(X)
        if not (rows and features):
            raise InputError(f"X has shape {X.shape}. Give it at least one row and one feature.")
        targets = {f"y{j}": column for j, column in enumerate(y.reshape(len(y), -1).T)}
        columns = {f"x{j}": column for j, column in enumerate(features)} | targets
        if sample_weight is not None:
            given = np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
            weights = self._numbers(given, "sample_weight", ensure_2d=False)
            if weights.shape != (rows,):
                raise InputError(f"sample_weight has shape {weights.shape}. Give one weight a row.")
            columns["sample_weight"] = weights
        if any(isinstance(column, pa.ChunkedArray) for column in features):
            # A table's chunks are read where they lie, however they are cut.
            arrays = [arrow_column(c) if isinstance(c, np.ndarray) else c for c in columns.values()]
            source = open_any(pa.table(arrays, list(columns)))
        else:
            source = open_any(columns)
        formula = f"{' + '.join(targets)} ~ {int(bool(self.fit_intercept))} + ."
        options = Options(weights=None if sample_weight is None else "sample_weight")
        model, source = bind(Specification(formula, options), source)
        reading = Reading(source, Runner(self.threads, None, False))
        sums = read_problem(model, reading, Defaults()).sums
        for name, count in sums.missing.items():
            if count:
                raise DataError(
                    f"Input {self._describe(name)} contains NaN in {count:,} of {rows:,} rows. "
                    "Impute or drop them, or use gramfit.fit, which leaves such rows out."
                )
        return sums

    def _describe(self, column: str) -> str:
        if not column.startswith("x"):
            return column.rstrip("0123456789")
        at = int(column[1:])
        names = getattr(self, "feature_names_in_", range(at + 1))
        return f"X, in column {names[at]!r},"

    def _columns(self, X: Any) -> list[Any]:
        """Each feature as numbers, where it lies if it is stored as such."""

        def converted(series: Any) -> Any:
            return self._numbers(series.to_frame(), "X")[:, 0]

        if not _is_frame(X):
            return list(X.T)
        if hasattr(X, "iloc"):
            return [s if s.dtype.kind in "iuf" else converted(s) for _, s in X.items()]
        return [
            polars_column(series) if series.dtype.is_numeric() else converted(series)
            for series in X
        ]

    def _numbers(self, values: Any, name: str, *, ensure_2d: bool = True) -> Any:
        """As an array, which is neither copied nor scanned if it is one of numbers already."""
        if np.ma.is_masked(values):
            raise InputError(f"Input {name} has masked values. Impute or drop them.")
        array = check_array(
            values, ensure_2d=ensure_2d, ensure_all_finite=False, input_name=name, estimator=self
        )
        if array.dtype.kind == "b":  # A formula would take booleans as a category.
            return array.view(np.uint8)
        return array if array.dtype.kind in "iuf" else array.astype(np.float64)


def _is_frame(X: Any) -> bool:
    """Whether it is a data frame of pandas or of Polars."""
    return hasattr(X, "columns") and (hasattr(X, "iloc") or hasattr(X, "get_columns"))
