"""`Stack`: the estimates of each group and response, with their main numbers as arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from enum import IntEnum
from functools import cached_property

import numpy as np

from gramfit.base import limits
from gramfit.errors import LimitError
from gramfit.estimators.covariance import StudentT
from gramfit.estimators.estimates import Estimates
from gramfit.estimators.estimator import Estimator
from gramfit.estimators.groups.keys import Keys
from gramfit.estimators.problem import Problem
from gramfit.solve.groups.partition import Partition
from gramfit_kernels.arrays import Floats

_SCALARS = ("rss", "r2", "digits", "df_resid", "df_inference")


class Status(IntEnum):
    """In order of gravity. A fit has the gravest that applies."""

    OK = 0
    ABSENT_LEVELS = 1
    NO_STANDARD_ERRORS = 2
    NO_RESIDUAL_DF = 3
    COLLINEAR = 4
    NO_REFERENCE_LEVEL = 5
    FAILED = 6  # From here on, no numbers are given.
    IMPRECISE = 7
    TOO_FEW_ROWS = 8

    @property
    def text(self) -> str:
        return "ok" if self is Status.OK else self.name.lower().replace("_", " ")


class Stack(ABC):
    """Arrays are (groups, responses), or (groups, responses, names). Subclasses fill them in."""

    def __init__(
        self,
        problem: Problem,
        estimator: Estimator,
        names: tuple[str, ...],
        partition: Partition | None,
    ) -> None:
        self.problem = Problem(problem.model, problem.sums, problem.defaults)  # Not the source.
        self.estimator, self.names = estimator, names
        self.keys = Keys(problem.model.design, partition)
        counts = np.array([problem.sums.n]) if partition is None else partition.counts
        shape = len(counts), len(self.keys.responses)
        if (fits := shape[0] * shape[1]) * (16 * len(names) + 49) > limits.STATE_BYTES:
            raise LimitError(
                f"{fits:,} fits of {len(names):,} columns each pass the limit of "
                f"{limits.STATE_BYTES >> 30} GiB. Use coarser groups or fewer terms."
            )
        self.coef, self.se = np.empty((2, *shape, len(names)))
        self.rss, self.r2, self.digits, self.df_resid, self.df_inference = np.empty((5, *shape))
        self.n = np.repeat(counts, shape[1]).reshape(shape)
        self.status = np.zeros(shape, np.uint8)
        self._places = {name: place for place, name in enumerate(names)}

    @abstractmethod
    def member(self, group: int, response: int) -> Estimates:
        """As from the group's rows alone. They hold NaN if their status allows no numbers."""

    @cached_property
    def sigma(self) -> Floats:
        return np.sqrt(self.rss / np.where(self.df_resid > 0, self.df_resid, np.nan))

    @cached_property
    def t(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(self.coef / self.se)

    @cached_property
    def p(self) -> Floats:
        return StudentT(self.df_inference[..., None]).p_values(self.t)

    def _put(self, at: tuple[int, int], estimates: Estimates) -> None:
        """Copy in one member's numbers, by name, since a group may lack some columns."""
        own = [place for place, name in enumerate(estimates.names) if name in self._places]
        columns = [self._places[estimates.names[place]] for place in own]
        for array, values in ((self.coef, estimates.coef), (self.se, estimates.se)):
            array[at] = np.nan
            array[at][columns] = values[own]
        for name in _SCALARS:
            getattr(self, name)[at] = getattr(estimates, name)
        aliased, has_errors = len(estimates.aliased), estimates.penalty is None
        faults = {
            Status.NO_STANDARD_ERRORS: has_errors and np.isnan(estimates.se).sum() > aliased,
            Status.NO_RESIDUAL_DF: has_errors and estimates.df_resid <= 0,
            Status.COLLINEAR: aliased,
        }
        self.status[at] = max([self.status[at], *(s for s, found in faults.items() if found)])

    def _blank_failures(self) -> None:
        if (failed := self.status >= Status.FAILED).any():
            for name in ("coef", "se", *_SCALARS):
                getattr(self, name)[failed] = np.nan


class ResponseStack(Stack):
    """Of one group, which is all the rows."""

    def __init__(self, problem: Problem, estimator: Estimator) -> None:
        self._members = estimator.estimate(problem)
        super().__init__(problem, estimator, self._members[0].names, None)
        for response, estimates in enumerate(self._members):
            self._put((0, response), estimates)

    def member(self, group: int, response: int) -> Estimates:
        return self._members[response]
