"""The attributes of `Fit`, each of which shows a figure of its `Estimates`."""

import math

from gramfit.display.report.outliers import notes_of
from gramfit.estimators.estimates import Estimates
from gramfit.inference import hypotheses
from gramfit.solve.penalties import Penalty
from gramfit_kernels.arrays import Floats


class FitAttributes:
    def __init__(self, estimates: Estimates) -> None:
        self._estimates = estimates

    @property
    def names(self) -> tuple[str, ...]:
        """The model's columns."""
        return self._estimates.names

    @property
    def formula(self) -> str:
        """The model, with every range and knot that the fit found spelt out."""
        return self._estimates.formula

    @property
    def response(self) -> str:
        """The name of what was fitted."""
        return self._estimates.response_name

    @property
    def penalty(self) -> Penalty | None:
        """The penalty, or None for least squares."""
        return self._estimates.penalty

    @property
    def coef(self) -> Floats:
        """The coefficients."""
        return self._estimates.coef.copy()

    @property
    def se(self) -> Floats:
        """The standard errors."""
        return self._estimates.se.copy()

    @property
    def se_kind(self) -> str:
        """One of "classical", "HC0" to "HC3", "HAC", "Bayesian", "none" and "clustered by …"."""
        return self._estimates.covariance.kind

    @property
    def lags(self) -> int | None:
        """The lags of HAC errors, as given or chosen. None for any other kind."""
        return self._estimates.covariance.lags

    @property
    def n_clusters(self) -> int | tuple[int, ...] | None:
        """The number of clusters, a pair if there are two clusterings, or None with none."""
        counts = self._estimates.covariance.clusters
        return counts[0] if len(counts) == 1 else counts or None

    @property
    def t(self) -> Floats:
        """Each coefficient over its standard error."""
        return self._estimates.t

    @property
    def p(self) -> Floats:
        """Two-sided p-values, from Student's t, or the normal if the dispersion is known."""
        return self._estimates.p

    @property
    def cov(self) -> Floats:
        """The covariance matrix of the coefficients."""
        return self._estimates.cov.copy()

    @property
    def n(self) -> int:
        """The rows used, whatever their weights, less any `singletons`."""
        return self._estimates.n

    @property
    def dropped(self) -> int:
        """The rows that pass `where=`, but lack a value or have zero weight."""
        return self._estimates.solution.sums.dropped

    @property
    def singletons(self) -> int:
        """The rows left out of `n` for being alone in a level of a fixed effect."""
        return self._estimates.singletons

    @property
    def separated(self) -> int:
        """The rows left out of `n` because only an infinite coefficient would fit them."""
        return likelihood.separated if (likelihood := self._estimates.likelihood) else 0

    @property
    def missing(self) -> dict[str, int]:
        """For each column, the rows dropped that lack it. A row may lack several."""
        return dict(+self._estimates.solution.sums.missing)

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that were dropped, being combinations of earlier ones."""
        return self._estimates.aliased

    @property
    def weight_sum(self) -> float:
        """The sum of the weights, or with none the number of rows."""
        return self._estimates.weight_sum

    @property
    def edf(self) -> dict[str, float]:
        """The effective degrees of freedom of each smooth, and in `s(x):g` of each level's."""
        return {each.name: each.edf for each in self._estimates.solution.smooths}

    @property
    def sp(self) -> dict[str, float | tuple[float, ...]]:
        """The strength of each smooth's penalty, as `sp=` takes it: a pair for a surface."""
        smooths = self._estimates.solution.smooths
        return {each.name: each.sp if each.sp[1:] else each.sp[0] for each in smooths}

    @property
    def df_resid(self) -> int | float:
        """The residual degrees of freedom."""
        return self._estimates.df_resid

    @property
    def df_inference(self) -> int | float:
        """The degrees of freedom of `p` and `conf_int`: `df_resid`, or clusters or periods − 1."""
        return self._estimates.df_inference

    @property
    def rss(self) -> float:
        """The weighted residual sum of squares. With a `family` it is NaN, as is `r2`."""
        return self._estimates.rss

    @property
    def sigma(self) -> float:
        """The residual standard deviation at unit weight, or the square root of the dispersion.

        With absolute weights it is known to be 1.
        """
        return self._estimates.sigma

    @property
    def chi2(self) -> float:
        """With absolute weights, the residuals' χ² on `df_resid` degrees of freedom; else NaN."""
        return self._estimates.chi2

    @property
    def chi2_p(self) -> float:
        """The chance of so large a `chi2`, if the model and the stated errors are right."""
        return self._estimates.chi2_p

    @property
    def r2(self) -> float:
        """R², about the mean if the model can fit a constant, and otherwise about zero."""
        return self._estimates.r2

    @property
    def r2_adj(self) -> float:
        """R² adjusted for the degrees of freedom, those of any fixed effects among them."""
        if not self.df_resid > 0:
            return math.nan
        solution = self._estimates.solution
        df_total = float(solution.observations[0]) - solution.centred
        return 1 - (1 - self.r2) * df_total / self.df_resid

    @property
    def r2_within(self) -> float:
        """The share that the terms explain of what the fixed effects leave. NaN without any."""
        return self._estimates.r2_within

    @property
    def family(self) -> str | None:
        """The family of a generalised linear model, or None for least squares."""
        return likelihood.family.name if (likelihood := self._estimates.likelihood) else None

    @property
    def link(self) -> str | None:
        """The link of a generalised linear model, or None for least squares."""
        return likelihood.family.link if (likelihood := self._estimates.likelihood) else None

    @property
    def deviance(self) -> float:
        """The deviance, which for least squares is `rss`."""
        return likelihood.deviance if (likelihood := self._estimates.likelihood) else self.rss

    @property
    def null_deviance(self) -> float:
        """The deviance of any offset alone, with a constant if the model can fit one."""
        estimates = self._estimates
        if estimates.likelihood:
            return estimates.likelihood.null_deviance
        return float(estimates.solution.total[0, estimates.response, 0])

    @property
    def loglik(self) -> float:
        """The log-likelihood. Least squares leaves out ½·Σ log w, so compare at equal weights."""
        return hypotheses.loglik(self._estimates)

    @property
    def iterations(self) -> int:
        """The passes that Newton's method made; 0 for least squares."""
        return likelihood.iterations if (likelihood := self._estimates.likelihood) else 0

    @property
    def aic(self) -> float:
        """−2·log-likelihood + 2k, where k counts the coefficients and fixed effects estimated."""
        return hypotheses.aic(self._estimates)

    @property
    def bic(self) -> float:
        """−2·log-likelihood + k·log(n)."""
        return hypotheses.bic(self._estimates)

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences that say why a number is missing, or should be read with care."""
        return notes_of(self._estimates)

    @property
    def digits(self) -> float:
        """The correct digits of the worst among the coefficients, sigma and the standard errors."""
        return self._estimates.digits

    @property
    def orthogonal(self) -> bool:
        """Whether the model's columns were orthogonal on these rows."""
        return self._estimates.solution.orthogonal
