"""The covariance of a fit's coefficients, and the distribution that its tests refer to."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple, Protocol

import numpy as np

from gramfit.design import Design
from gramfit.errors import FormulaError
from gramfit.parallel import Reading
from gramfit.passes.model import Model
from gramfit.passes.reweight import ReweightedSums, Reweighting
from gramfit.solve.groups.group_index import GroupIndex
from gramfit.solve.groups.partition import GroupBatch
from gramfit.solve.solution import Solution
from gramfit.solve.working import WorkingSolution
from gramfit_kernels.arrays import Floats


class StudentT(NamedTuple):
    """The reference distribution of a coefficient over its standard error.

    With infinite degrees of freedom, as where the dispersion is known, it is the normal.
    """

    df: float | Floats

    def p_values(self, t: float | Floats) -> Floats:
        """Two-sided p-values."""
        from scipy.special import ndtr, stdtr

        lower = -np.abs(t)
        return np.asarray(2 * (ndtr(lower) if self._is_normal else stdtr(self.df, lower)))

    def joint_p_value(self, f: float, restrictions: int) -> float:
        """The p-value of F: Wald's statistic over the number of restrictions."""
        from scipy.special import fdtrc

        if self._is_normal:
            return float(chi_squared_p(f * restrictions, restrictions))
        return float(fdtrc(restrictions, self.df, f))

    def critical_value(self, level: float) -> float:
        """The half-width of a two-sided interval at this level, in standard errors."""
        from scipy.special import ndtri, stdtrit

        if not (isinstance(level, Real) and 0 < level < 1):
            raise FormulaError(f"level={level!r} is not between 0 and 1. For 95%, give 0.95.")
        tail = (1 - level) / 2
        return -float(ndtri(tail) if self._is_normal else stdtrit(self.df, tail))

    @property
    def _is_normal(self) -> bool:
        return isinstance(self.df, float) and self.df == math.inf


def chi_squared_p(statistic: float | Floats, df: float | Floats) -> Floats:
    """The upper tail's probability; NaN with no degrees of freedom."""
    from scipy.special import chdtrc

    return np.where(np.greater(df, 0), chdtrc(df, statistic), np.nan)


class Covariance(ABC):
    """The covariance of one response's coefficients. It is NaN for an aliased one."""

    kind: str  # As `Fit.se_kind` gives it.
    clusters: tuple[int, ...] = ()  # How many each clustering has.
    lags: int | None = None  # Of HAC errors.

    def __init__(self, solution: Solution, response: int) -> None:
        self.solution, self.response = solution, response

    @abstractmethod
    def root_of(self, whitened: Floats) -> Floats:
        """F, where FᵀF is the covariance of some linear functions of the coefficients.

        `whitened` (k, functions) has their values at each row of the inverse Cholesky factor.
        """

    def square_root(self) -> Floats:
        """R, where the covariance is RᵀR.

        Its column is zero for an aliased coefficient, and NaN for another that has no error.
        """
        return self.root_of(self.solution.solved.inverse_cholesky[0, :, self.solution.shown])

    @property
    @abstractmethod
    def matrix(self) -> Floats: ...

    @property
    @abstractmethod
    def se(self) -> Floats: ...

    @property
    def df(self) -> float:
        """The degrees of freedom of tests and intervals."""
        return float(self.solution.df_resid[0])

    @property
    def details(self) -> str:
        """What a report adds to the `kind`."""
        counts = " and ".join(f"{count:,}" for count in self.clusters)
        return counts and f"{counts} clusters"

    @property
    def reference(self) -> StudentT:
        if isinstance(self.solution, WorkingSolution) and self.solution.rule.has_known_dispersion:
            return StudentT(math.inf)
        return StudentT(self.df)

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences that say why an error is missing."""
        return ()

    @property
    def digits(self) -> float:
        """A limit on the correct digits of the standard errors, in addition to the solution's."""
        return math.inf


class ModelBased(Covariance):
    """It takes the rows' errors to be independent, with variance σ² over their precisions."""

    def __init__(self, solution: Solution, response: int) -> None:
        super().__init__(solution, response)
        self.kind = self.kind_for(solution.basis.model)

    @staticmethod
    def kind_for(design: Design) -> str:
        plain = "exponentially weighted" if design.forgetting else "classical"
        return "Bayesian" if design.has_smooths else plain

    @property
    def df(self) -> float:
        return math.inf if self.solution.sums.design.options.has_known_variance else super().df

    @property
    def matrix(self) -> Floats:
        aliased, matrix = self.solution.aliased[0, self.solution.shown], self._matrix()
        matrix[aliased] = matrix[:, aliased] = np.nan
        return matrix

    @abstractmethod
    def _matrix(self) -> Floats: ...

    @property
    def se(self) -> Floats:
        return self.solution.se[0, self.response, self.solution.shown]


class Classical(ModelBased):
    """σ²·(XᵀWX)⁻¹. With the penalties of smooths added to XᵀWX, it is the posterior covariance."""

    def root_of(self, whitened: Floats) -> Floats:
        return whitened * math.sqrt(self.solution.variance[0, self.response])

    def _matrix(self) -> Floats:
        return np.array(self.solution.inverse_gram() * self.solution.variance[0, self.response])


class ExponentiallyWeighted(ModelBased):
    """Of sums that forget: the sandwich of `solve/effective_rows.py`."""

    def root_of(self, whitened: Floats) -> Floats:
        sigma = math.sqrt(self.solution.row_variance[0, self.response])
        return sigma * (self.solution.meat.square_root @ whitened)

    def _matrix(self) -> Floats:
        factor = self.square_root()
        return np.array(factor.T @ factor)

    @property
    def digits(self) -> float:
        return float(self.solution.meat_digits[0])


class NoCovariance(Covariance):
    """A penalised fit has none, so this is NaN throughout."""

    kind = "none"

    def root_of(self, whitened: Floats) -> Floats:
        return np.full_like(whitened, np.nan)

    @property
    def matrix(self) -> Floats:
        return np.full((self.solution.basis.width,) * 2, np.nan)

    @property
    def se(self) -> Floats:
        return np.full(self.solution.basis.width, np.nan)

    @property
    def notes(self) -> tuple[str, ...]:
        return (
            "A penalty biases the coefficients towards zero, so classical standard errors and "
            "p-values do not apply, and none are given.",
        )


class GroupErrors(NamedTuple):
    """For each of a batch of groups, the `se`, `digits` and `df` of its `Covariance`."""

    se: Floats
    digits: Floats
    df: Floats


@dataclass(frozen=True)
class CovarianceType:
    """The covariance that is asked for. This one is the classical; robust ones subclass it."""

    name: str = "classical"  # As `se=` spells it, and a state remembers it.

    @property
    def needs_rows(self) -> bool:
        """Whether the rows must be read again, because the sums cannot give it."""
        return False

    @property
    def needs_leverages(self) -> bool:
        return self.name in ("HC2", "HC3")

    def kind(self, design: Design) -> str:
        """The `kind` of the covariances that it makes."""
        return ModelBased.kind_for(design) if self == CLASSICAL else self.name

    def of(
        self, solution: Solution, response: int, model: Model, reading: Reading | None
    ) -> Covariance:
        """From the solution's sums if they suffice, and otherwise by reading the rows again."""
        return (ExponentiallyWeighted if solution.effective else Classical)(solution, response)

    def of_groups(self, solution: Solution, response: int, batch: GroupBatch) -> GroupErrors | None:
        """Robust errors from the sums of a batch of groups; None if each must be solved alone."""
        return None


CLASSICAL = CovarianceType()


class Covariances(Protocol):
    """One response's covariance in each system. It holds no solution, so many can be kept."""

    def covariance(self, system: int, solution: Solution) -> Covariance:
        """`solution` is that of this system alone."""

    def se_and_digits(self, solution: Solution) -> tuple[Floats, Floats]:
        """Each system's `Covariance.se` and `Covariance.digits`, given the solution of them all."""


class SecondPass(NamedTuple):
    reweighting: Reweighting
    finish: Callable[[ReweightedSums], Covariances]


class TwoPassType(CovarianceType, ABC):
    """A covariance that comes from the rows summed again, with weights from the fit."""

    @property
    def needs_rows(self) -> bool:
        return True

    @abstractmethod
    def second_pass(
        self, solution: Solution, response: int, group_index: GroupIndex | None = None
    ) -> SecondPass:
        """With a `group_index`, the solution has a system for each of its groups."""
