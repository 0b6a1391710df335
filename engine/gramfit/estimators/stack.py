"""`Stack`: the estimates of each group and response, with their main numbers as arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramfit.base import limits
from gramfit.errors import LimitError
from gramfit.estimators.estimates import Estimates
from gramfit.estimators.estimator import Estimator
from gramfit.estimators.groups.fit_labels import FitLabels
from gramfit.estimators.problem import Problem
from gramfit_kernels.arrays import Flags, Floats, Integers

_SCALARS = ("rss", "rss_scale", "r2", "digits", "df_resid", "df_inference")


class Status(IntEnum):
    """In order of severity. A fit has the most severe that applies."""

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
        return self.name.lower().replace("_", " ")


class FitArrays(NamedTuple):
    """Each is (groups, responses), but for `coef` and `se`, which have a last axis of names."""

    coef: Floats
    se: Floats
    rss: Floats
    rss_scale: Floats
    r2: Floats
    digits: Floats
    df_resid: Floats
    df_inference: Floats
    n: Integers
    status: NDArray[np.uint8]

    @staticmethod
    def empty(counts: Integers, responses: int, names: int) -> FitArrays:
        """For groups of so many rows. Only `n` is filled in, and every status is OK."""
        shape = len(counts), responses
        if (fits := len(counts) * responses) * (16 * names + 57) > limits.STATE_BYTES:
            raise LimitError(
                f"{fits:,} fits of {names:,} columns each pass the limit of "
                f"{limits.STATE_BYTES >> 30} GiB. Use coarser groups or fewer terms."
            )
        coef, se = np.empty((2, *shape, names))
        rss, rss_scale, r2, digits, df_resid, df_inference = np.empty((6, *shape))
        n, status = np.repeat(counts, responses).reshape(shape), np.zeros(shape, np.uint8)
        return FitArrays(coef, se, rss, rss_scale, r2, digits, df_resid, df_inference, n, status)

    def put(self, at: tuple[int, int], estimates: Estimates, places: Mapping[str, int]) -> None:
        """Copy in one fit's numbers. `places` has each name's column, since a fit may lack some."""
        own = [place for place, name in enumerate(estimates.names) if name in places]
        columns = [places[estimates.names[place]] for place in own]
        for array, values in ((self.coef, estimates.coef), (self.se, estimates.se)):
            array[at] = np.nan
            array[at][columns] = values[own]
        for name in ("n", *_SCALARS):
            getattr(self, name)[at] = getattr(estimates, name)
        aliased, has_errors = len(estimates.aliased), estimates.penalty is None
        faults = {
            Status.NO_STANDARD_ERRORS: has_errors and np.isnan(estimates.se).sum() > aliased,
            Status.NO_RESIDUAL_DF: has_errors and estimates.df_resid <= 0,
            Status.COLLINEAR: aliased,
        }
        self.status[at] = max([self.status[at], *(s for s, found in faults.items() if found)])

    def limit(self, at: tuple[slice | Flags, int], digits: Floats, lacks_errors: Flags) -> None:
        """Lower these fits' digits and status to what their robust errors allow."""
        self.digits[at] = np.minimum(self.digits[at], digits)
        self.status[at] = np.maximum(self.status[at], lacks_errors * Status.NO_STANDARD_ERRORS)

    def finished(self) -> FitArrays:
        """Read-only, and with NaN wherever the status allows no numbers."""
        if (failed := self.status >= Status.FAILED).any():
            for name in ("coef", "se", *_SCALARS):
                getattr(self, name)[failed] = np.nan
        for array in self:
            array.flags.writeable = False
        return self


@dataclass(frozen=True, eq=False)
class Stack:
    """All the fits of a problem: the arrays that `Fits` shows, and a way to each one's details."""

    problem: Problem  # Without its source.
    estimator: Estimator
    labels: FitLabels
    names: tuple[str, ...]
    arrays: FitArrays
    member: Callable[[tuple[int, int]], Estimates]
    """The estimates of a group and a response. They are NaN from status FAILED on."""
