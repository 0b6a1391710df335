"""A sandwich covariance from its meat, and the errors that it leaves undefined."""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from gramfit.base.caching import cached_property
from gramfit.base.phrases import listed
from gramfit.estimators.covariance import Covariance
from gramfit.inference.whitening import error_growth, regressors
from gramfit.solve.digits import as_digits
from gramfit.solve.solution import Solution
from gramfit_kernels.arrays import Flags, Floats

# A variance is only rounding error if it is below these fractions of the terms that it is the sum
# of, or of the classical variance.
_CANCELLED, _VANISHED = 1e-12, 1e-24
SUM_ERROR = 2.0**-47  # The relative error of a float64 sum of products, even if rows repeat.


class Sandwiches:
    """RᵀMR for each system, with the inverse Cholesky factor R and a whitened meat M."""

    def __init__(self, solution: Solution, response: int, meats: Floats) -> None:
        self.aliased = solution.aliased[:, solution.shown]
        self.factors = solution.solved.inverse_cholesky[:, regressors(solution), solution.shown]
        variances = solution.residual_variance[:, response, None]  # NaN if no df are left.
        self.meats = meats * np.sign(variances)[:, None]
        self._solution, self._classical = solution, variances
        products = self.factors.swapaxes(1, 2) @ self.meats @ self.factors
        self.matrices: Floats = (products + products.swapaxes(1, 2)) / 2
        diagonals, sizes = self.matrices.diagonal(0, 1, 2), np.abs(self.factors)
        terms = (np.abs(self.meats) @ sizes * sizes).sum(axis=1)
        classical = variances * (self.factors**2).sum(axis=1)
        self.vanishing: Flags = np.abs(diagonals) < _CANCELLED * terms + _VANISHED * classical
        undefined = self.aliased | self.vanishing
        self.negative: Flags = (diagonals < 0) & ~undefined
        self.lacking = undefined | self.negative
        self.variances = np.where(self.lacking, np.nan, diagonals)

    @property
    def digits(self) -> Floats:
        """The correct digits of the worst standard error, given the rounding of the meat."""
        solution, row_error = self._solution, 0.0
        if solution.effects:
            scored = replace(solution.solved, whitened=solution.whitened_regressors)
            row_error = solution.effects.row_error(scored)
        # In whitened coordinates the classical meat is sigma² times the identity.
        sizes = np.fmax(np.abs(self.meats.diagonal(0, 1, 2)), self._classical)
        meat_errors = sizes * (SUM_ERROR * error_growth(solution) + row_error)
        errors = (meat_errors[:, None] @ self.factors**2)[:, 0]
        with np.errstate(divide="ignore", invalid="ignore"):
            return as_digits(np.fmax.reduce(errors / self.variances / 2, axis=1, initial=0.0))


class Robust(Covariance):
    """The sandwich of a single system."""

    def __init__(
        self,
        solution: Solution,
        response: int,
        kind: str,
        meat: Floats,
        clusters: tuple[int, ...] = (),
        undefined: str | None = None,
        df: float | None = None,
    ) -> None:
        """`clusters` has each clustering's G. `undefined` says why there are no errors, if so."""
        super().__init__(solution, response)
        self._df = min(clusters) - 1 if clusters and df is None else df
        self.kind, self.clusters, self._undefined = kind, clusters, undefined
        self._sandwich = each = Sandwiches(
            solution, response, meat[None] * (np.nan if undefined else 1.0)
        )
        self._aliased, self.meat = each.aliased[0], each.meats[0]
        self._negative, self._vanishing = each.negative[0], each.vanishing[0]

    @cached_property
    def matrix(self) -> Floats:
        lacking = self._sandwich.lacking[0]
        return np.where(lacking | lacking[:, None], np.nan, self._sandwich.matrices[0])

    @property
    def se(self) -> Floats:
        return np.array(np.sqrt(self._sandwich.variances[0]))

    @property
    def df(self) -> float:
        return super().df if self._df is None else self._df

    @property
    def digits(self) -> float:
        return float(self._sandwich.digits[0])

    def root_of(self, whitened: Floats) -> Floats:
        values, vectors = self._eigen
        half = np.sqrt(np.maximum(values, 0.0))[:, None] * vectors.T
        return np.array(half @ whitened[regressors(self.solution)])

    def square_root(self) -> Floats:
        factor = np.where(self._negative | self._vanishing, np.nan, super().square_root())
        return np.where(self._aliased, 0.0, factor)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        notes = [self._undefined] if self._undefined else []
        if self._negative.any():
            notes.append(
                f"The two-way clustered variance is negative for {self._list(self._negative)}, so "
                "there is no standard error. Cluster one way, or on a factor with more levels."
            )
        elif len(self.clusters) > 1 and self._is_indefinite():
            notes.append(
                "The two-way clustered covariance is negative in some directions. Joint tests, "
                "estimates and prediction intervals take it as zero in those, and so err wide."
            )
        if self._vanishing.any():
            notes.append(
                f"The residuals say nothing of the error in {self._list(self._vanishing)}, as when "
                "a coefficient rests on one row or one cluster, so there is no standard error."
            )
        return tuple(notes)

    @cached_property
    def _eigen(self) -> tuple[Floats, Floats]:
        if np.isnan(self.meat).any():
            return self.meat.diagonal(), self.meat
        return np.linalg.eigh(self.meat)

    def _is_indefinite(self) -> bool:
        values = self._eigen[0]
        return bool(values[0] < -_CANCELLED * abs(values[-1]))

    def _list(self, flags: Flags) -> str:
        return listed(itertools.compress(self.solution.basis.names[self.solution.shown], flags))
