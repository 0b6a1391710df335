"""The families of distributions, and the links from a mean to the linear predictor η."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gramfit.base import buffers
from gramfit.errors import DataError, FormulaError
from gramfit.solve.working import Working
from gramfit_kernels import likelihoods
from gramfit_kernels.arrays import Floats

# The kernel's number for each link of each family. The first link is the default.
_MODELS = {
    "binomial": {
        "logit": likelihoods.LOGIT,
        "probit": likelihoods.PROBIT,
        "cloglog": likelihoods.CLOGLOG,
    },
    "poisson": {"log": likelihoods.POISSON},
    "gamma": {"log": likelihoods.GAMMA},
}
_RESPONSES = {
    "binomial": "0 or 1, or a proportion with its trials as weights=",
    "poisson": "0 or more",
    "gamma": "above 0",
}
_UNWEIGHTED = np.empty(0)


class RowTotals(NamedTuple):
    """Weighted sums over some rows."""

    deviance: float
    score: float
    squared_scores: float
    curvature: float
    squared_residuals: float  # The working ones, under the working weights.


@dataclass(frozen=True, slots=True)
class Family:
    name: str
    link: str

    @staticmethod
    def named(name: object, link: object) -> Family | None:
        """What `family=` and `link=` ask for together; None for least squares."""
        if name is None:
            if link is not None:
                raise FormulaError('link= needs a family. Add family="binomial", say.')
            return None
        if isinstance(name, str) and name in _MODELS["binomial"]:
            raise FormulaError(f'{name} is a link. Give family="binomial" and link="{name}".')
        if not isinstance(name, str) or name not in _MODELS:
            raise FormulaError(
                f'family={name!r} is unknown. Use "binomial", "poisson" or "gamma", or leave it '
                "out for least squares."
            )
        links = list(_MODELS[name])
        if link is not None and link not in links:
            raise FormulaError(
                f"The {name} family has no link {link!r}. Use {' or '.join(map(repr, links))}."
            )
        return Family(name, str(link or links[0]))

    @property
    def model(self) -> int:
        """The kernels' number for it."""
        return _MODELS[self.name][self.link]

    @property
    def is_binomial(self) -> bool:
        return self.name == "binomial"

    @property
    def is_canonical(self) -> bool:
        """Whether the score is the response less the mean."""
        return self.link == "logit" or self.name == "poisson"

    @property
    def has_known_dispersion(self) -> bool:
        return self.name != "gamma"

    @property
    def weight_sensitivity(self) -> float:
        """A bound on |d log(weight)/dη|, for working weights above 1e-13."""
        return {"probit": 8.0, "cloglog": 36.0}.get(self.link, 1.0)

    @property
    def highest(self) -> float:
        """The greatest response."""
        return 1.0 if self.is_binomial else math.inf

    def check_range(self, response: str, lowest: float, highest: float) -> None:
        too_low = lowest <= 0 if self.name == "gamma" else lowest < 0
        if too_low or highest > self.highest:
            raise DataError(
                f"{response} reaches {lowest if too_low else highest:g}, and a {self.name} "
                f"response must be {_RESPONSES[self.name]}. Correct it, or leave such rows out "
                "with where=."
            )

    def link_function(self, mean: Floats) -> Floats:
        """The link function."""
        if self.link == "probit":
            from scipy.special import ndtri

            return np.asarray(ndtri(mean))
        if self.link == "cloglog":
            return np.log(-np.log1p(-mean))
        return np.log(mean / (1 - mean) if self.link == "logit" else mean)

    def mean_slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        """The derivative of `mean`, and that of its logarithm."""
        with np.errstate(over="ignore"):
            if self.link == "logit":
                return self.mean(eta) * self.mean(-eta), -np.tanh(eta / 2)
            if self.link == "probit":
                return np.exp(-eta * eta / 2) / math.sqrt(math.tau), -eta
            if self.link == "cloglog":
                return np.exp(eta - np.exp(eta)), -np.expm1(np.minimum(eta, 700))
            return np.exp(eta), np.ones_like(eta)

    def mean(self, eta: Floats) -> Floats:
        """The inverse of the link function."""
        if self.link == "probit":
            from scipy.special import ndtr

            return np.asarray(ndtr(eta))
        with np.errstate(over="ignore"):
            if self.link == "cloglog":
                return -np.expm1(-np.exp(eta))
            return 1 / (1 + np.exp(-eta)) if self.link == "logit" else np.exp(eta)

    def linearised(
        self, y: Floats, eta: Floats, weights: Floats | None
    ) -> tuple[Working, RowTotals]:
        """The working weights and residuals of Newton's method, with the observed curvature."""
        out, totals = buffers.empty(2 * len(y)).reshape(2, -1), np.empty(likelihoods.TOTALS)
        prior = _UNWEIGHTED if weights is None else weights
        block = np.empty((4, likelihoods.BLOCK))
        likelihoods.linearise(self.model, y, eta, prior, block, out, totals)
        return Working(out[0], out[1]), RowTotals(*totals.tolist())

    def saturated_loglik(
        self, y: Floats, precisions: Floats | None, frequencies: Floats | None, dispersion: float
    ) -> float:
        """The log-likelihood of a mean that equals y in every row."""
        if self.is_binomial and not (y * (1 - y)).any():
            return 0.0
        from scipy.special import gammaln, xlogy

        is_small_count = self.name == "poisson" and y.max() < len(y)
        if is_small_count and ((whole := y.astype(np.intp)) == y).all():  # Each count only once.
            totals = np.bincount(whole, frequencies if precisions is None else precisions)
            y, precisions, frequencies = np.arange(float(len(totals))), None, totals.astype(float)
        size = 1.0 if precisions is None else precisions
        if self.is_binomial:
            hits, misses = size * y, size * (1 - y)
            ways = gammaln(size + 1) - gammaln(hits + 1) - gammaln(misses + 1)
            each = ways + xlogy(hits, y) + xlogy(misses, 1 - y)
        elif self.name == "poisson":
            each = size * (xlogy(y, y) - y - gammaln(y + 1))
        else:
            shape = size / dispersion
            each = xlogy(shape, shape) - shape - gammaln(shape) - np.log(y)
        return float(np.sum(each if frequencies is None else each * frequencies))
