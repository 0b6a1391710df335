"""A sandwich covariance from its meat, and the errors that it leaves undefined."""

from __future__ import annotations

import itertools
from functools import cached_property

import numpy as np

from gramfit.estimators.covariance import Covariance
from gramfit.inference.whitening import Whitening
from gramfit.solve.digits import as_digits
from gramfit.solve.notes import listed
from gramfit_kernels.arrays import Flags, Floats

_CANCELLED = 1e-12  # Of the terms that a variance is the sum of: below this it is rounding.
_VANISHED = 1e-24  # Likewise, of the classical variance.
_SUM_ERROR = 2.0**-47  # Of a float64 sum of products, allowing for rows that repeat.


class Robust(Covariance):
    """RᵀMR, for the inverse Cholesky factor R and a meat M in whitened coordinates."""

    def __init__(
        self,
        whitening: Whitening,
        response: int,
        kind: str,
        meat: Floats,
        clusters: tuple[int, ...] = (),
        undefined: str | None = None,
    ) -> None:
        """`clusters` counts those of each clustering. `undefined` says why there are no errors."""
        solution, solved = whitening.solution, whitening.solution.solved
        super().__init__(solution, response)
        self.kind, self.clusters, self._undefined = kind, clusters, undefined
        self._aliased = solved.aliased[0, solution.shown]
        self._factor = solved.inverse_cholesky[0, whitening.wanted, solution.shown]
        self._basis_factor = solved.basis_inverse_cholesky[0, whitening.wanted]
        variance = solution.variance[0, response]  # NaN with no degrees of freedom left.
        self._meat = meat * (np.nan if undefined else np.sign(variance))
        # In whitened coordinates the classical meat is sigma² times the identity.
        sizes = np.fmax(np.abs(meat.diagonal()), variance)
        self._meat_errors = sizes * _SUM_ERROR * whitening.error_growth

    @cached_property
    def matrix(self) -> Floats:
        lacking = self._aliased | self._negative | self._vanishing
        return np.where(lacking | lacking[:, None], np.nan, self._sandwich)

    @property
    def df(self) -> float:
        return min(self.clusters) - 1 if self.clusters else super().df

    @property
    def digits(self) -> float:
        """Those that rounding the scores and their products leaves in the worst standard error."""
        errors = self._meat_errors @ self._factor**2 / self.matrix.diagonal() / 2
        return float(as_digits(np.fmax.reduce(errors, initial=0.0)))

    def roots(self) -> tuple[Floats, Floats]:
        values, vectors = self._spectrum
        half = np.sqrt(np.maximum(values, 0.0))[:, None] * vectors.T
        root = np.where(self._negative | self._vanishing, np.nan, half @ self._factor)
        return np.where(self._aliased, 0.0, root), half @ self._basis_factor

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
    def _sandwich(self) -> Floats:
        cov = self._factor.T @ self._meat @ self._factor
        return np.array((cov + cov.T) / 2)

    @cached_property
    def _vanishing(self) -> Flags:
        sizes = np.abs(self._factor)
        terms = (np.abs(self._meat) @ sizes * sizes).sum(axis=0)
        classical = self.solution.se[0, self.response, self.solution.shown] ** 2
        floor = _CANCELLED * terms + _VANISHED * classical
        return np.array(np.abs(self._sandwich.diagonal()) < floor)

    @cached_property
    def _negative(self) -> Flags:
        return np.array((self._sandwich.diagonal() < 0) & ~self._vanishing & ~self._aliased)

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        if np.isnan(self._meat).any():
            return self._meat.diagonal(), self._meat
        return np.linalg.eigh(self._meat)

    def _is_indefinite(self) -> bool:
        values = self._spectrum[0]
        return bool(values[0] < -_CANCELLED * abs(values[-1]))

    def _list(self, flags: Flags) -> str:
        return listed(itertools.compress(self.solution.basis.names[self.solution.shown], flags))
