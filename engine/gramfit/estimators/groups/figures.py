"""The numbers that are kept for each of many fits, and what can be wrong with one."""

from __future__ import annotations

from dataclasses import dataclass, fields
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np

from gramfit.base import limits
from gramfit.errors import LimitError
from gramfit_kernels.arrays import Flags, Floats, Integers

if TYPE_CHECKING:
    from gramfit.api.result import Fit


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


@dataclass(frozen=True, slots=True)
class Figures:
    """Arrays of (groups, responses), and for `coef` and `se` (groups, responses, columns)."""

    coef: Floats
    se: Floats
    rss: Floats
    r2: Floats
    digits: Floats
    df_resid: Floats
    df_inference: Floats
    n: Integers
    status: np.typing.NDArray[np.uint8]

    @staticmethod
    def blank(counts: Integers, responses: int, width: int) -> Figures:
        """For groups with these numbers of rows; all else is yet to be filled in."""
        shape = len(counts), responses
        if len(counts) * responses * (16 * width + 49) > limits.STATE_BYTES:
            raise LimitError(
                f"{len(counts) * responses:,} fits of {width:,} columns each pass the limit of "
                f"{limits.STATE_BYTES >> 30} GiB. Use coarser groups or fewer terms."
            )
        coef, se = np.empty((2, *shape, width))
        rss, r2, digits, df_resid, df_inference = np.empty((5, *shape))
        n, status = np.repeat(counts, responses).reshape(shape), np.zeros(shape, np.uint8)
        return Figures(coef, se, rss, r2, digits, df_resid, df_inference, n, status)

    def __getitem__(self, groups: slice) -> Figures:
        """A view of a run of the groups."""
        return Figures(*(getattr(self, field.name)[groups] for field in fields(self)))

    def record(self, at: tuple[int, int], fit: Fit, places: dict[str, int]) -> None:
        """Copy in one fit's numbers. `places` gives the column of each name that is wanted."""
        own = [place for place, name in enumerate(fit.names) if name in places]
        columns = [places[fit.names[place]] for place in own]
        for array, values in ((self.coef, fit.coef), (self.se, fit.se)):
            array[at] = np.nan
            array[at][columns] = values[own]
        for name in ("rss", "r2", "digits", "df_resid", "df_inference"):
            getattr(self, name)[at] = getattr(fit, name)
        lacks_errors = fit.penalty is None and np.isnan(fit.se).sum() > len(fit.aliased)
        faults = {
            Status.NO_STANDARD_ERRORS: lacks_errors,
            Status.NO_RESIDUAL_DF: fit.penalty is None and fit.df_resid <= 0,
            Status.COLLINEAR: fit.aliased,
        }
        self.status[at] = max([self.status[at], *(s for s, found in faults.items() if found)])

    def withhold(self, unanchored: Flags) -> None:
        """Blank these coefficients (groups, columns), and the fits whose status allows none."""
        for array in (self.coef, self.se):
            np.copyto(array, np.nan, where=unanchored[:, None])
        withheld = self.status >= Status.FAILED
        if withheld.any():
            for field in fields(self)[:-2]:
                getattr(self, field.name)[withheld] = np.nan
