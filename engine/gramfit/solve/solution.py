"""Solutions and their classical statistics, for a stack of systems and every response."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from gramfit.design import Design
from gramfit.errors import DataError
from gramfit.solve import digits, rounding
from gramfit.solve.basis import Basis
from gramfit.solve.sparse import Sparse
from gramfit.solve.system import Solved, System, is_diagonal
from gramfit.sums.sums import Sums
from gramfit_kernels import cholesky, record
from gramfit_kernels.arrays import Floats, Integers


class Solution:
    """Arrays are (systems, ...), and (systems, responses, ...) where the response matters."""

    effects: Any = None
    shown = slice(0, None)

    def r2_within(self, response: int) -> float:
        return float("nan")

    def __init__(self, system: System, solved: Solved, counts: Integers) -> None:
        self.system, self.solved, self.counts = system, solved, counts
        self.basis, self.sums = system.basis, system.sums

    @staticmethod
    def of(sums: Sums, model: Design | None = None) -> Solution:
        """The fit to all the rows, of the sums' own model or of a sub-model."""
        if not sums.n:
            raise DataError(f"There are no rows to fit. {_why_no_rows(sums)}")
        rounding.check_range(sums)
        basis = Basis.of(model or sums.design, sums)
        system = System.of(basis, sums, *basis.gram(sums))
        counts = sums.tables[()].counts
        if max(sums.n, _observations(system, counts)[0]) < basis.width:
            raise DataError(
                f"There are {sums.n:,} rows, fewer than the model's {basis.width:,} columns. "
                f"{_why_no_rows(sums) if sums.dropped else 'Add rows, or use fewer terms.'}"
            )
        return Solution(system, system.solve(), counts)

    @property
    def weight_sum(self) -> Floats:
        return self.system.gram[:, 0, 0, 0]

    @cached_property
    def observations(self) -> Floats:
        """The rows, or with frequency weights the rows that they stand for."""
        return _observations(self.system, self.counts)

    @cached_property
    def rank(self) -> Integers:
        rank: Integers = (~self.solved.aliased).sum(axis=1)
        return rank

    @cached_property
    def df_resid(self) -> Floats:
        return self.observations - self.rank

    @cached_property
    def coef(self) -> Floats:
        return np.where(self.solved.aliased[:, None], np.nan, self.solved.coef) + 0.0

    @cached_property
    def rss(self) -> Floats:
        """Zero where it is within the rounding of the sums."""
        solved, dust = self.solved, self.system.dust
        floor = ((solved.residual[:, :, 0] * dust[:, None]) ** 2).sum(axis=2) / 64
        return np.where(solved.rss[:, :, 0] <= floor, 0.0, solved.rss[:, :, 0])

    @cached_property
    def variance(self) -> Floats:
        """Of a row's error, at unit weight. NaN with no degrees of freedom left."""
        return self.rss / np.where(self.df_resid > 0, self.df_resid, np.nan)[:, None]

    @cached_property
    def se(self) -> Floats:
        unit = np.where(self.solved.aliased, np.nan, np.sqrt((self.solved.root**2).sum(axis=1)))
        se: Floats = np.sqrt(self.variance)[:, :, None] * unit[:, None]
        return se

    @cached_property
    def centred(self) -> bool:
        """Whether the model can fit a constant, so that R² is taken about the mean."""
        return self.system.echelon().spans_constant

    @cached_property
    def total(self) -> Floats:
        """(systems, responses, 2): the sum of squares that R² compares with."""
        basis, totals = self.basis, np.empty((len(self.basis.responses), len(self.counts), 2))
        for out, place, variable in zip(
            totals, basis.responses, basis.model.responses, strict=True
        ):
            centre = self.sums.centres[variable + 1]
            cholesky.total_squares(self.system.gram, place, centre, self.centred, out)
        return totals.swapaxes(0, 1)

    @cached_property
    def r2(self) -> Floats:
        """NaN where the response does not vary."""
        total, floor = self.total[:, :, 0], self.system.dust[:, self.basis.responses] ** 2
        explained = (self.total - self.solved.rss).sum(axis=2)
        r2: Floats = np.clip(explained / np.where(total > floor, total, np.nan), 0.0, 1.0)
        return r2

    def errors(self, response: int) -> digits.Errors:
        return digits.errors_of(self.system, self.solved, response)

    def digits(self, response: int, error: Floats | None = None) -> Floats:
        """The correct digits of the worst coefficient, given all errors or only these."""
        error = np.sum(self.errors(response), axis=0) if error is None else error
        coef, se = self.solved.coef[:, response], self.se[:, response]
        return digits.digits_of(error, coef, se, self.rss[:, response] == 0)

    @cached_property
    def orthogonal(self) -> bool:
        """Whether the first system's columns, as the formula writes them, are at right angles."""
        system, k = self.system, self.basis.width
        noise = rounding.of_values(self.basis, self.sums, system.norms, record.STORED)[0]
        rows = self.basis.rows(self.sums.centres)[:k]
        sizes = [sum(abs(float(value)) * noise[at] for at, value in row.items()) for row in rows]
        return is_diagonal(Sparse.of(rows).congruence(system.gram[:1])[0], np.array(sizes))


def normal_equations(sums: Sums) -> tuple[Floats, Floats]:
    """XᵀWX and XᵀWy for the model's columns as written; the latter has a column a response."""
    basis = Basis.of(sums.design, sums)
    whole = Sparse.of(basis.rows(sums.centres)).congruence(basis.gram(sums)[0])[0, :, 0]
    return whole[: basis.width, : basis.width].copy(), whole[: basis.width, basis.width :].copy()


def _observations(system: System, counts: Integers) -> Floats:
    if system.basis.model.options.weight_kind == "frequency":
        return system.gram[:, 0, 0, 0]
    return counts.astype(np.float64)


def _why_no_rows(sums: Sums) -> str:
    causes = [f"{count:,} lack {name}" for name, count in sums.missing.most_common(5) if count]
    causes += [f"{sums.filtered:,} fail where="] * (sums.filtered > 0)
    causes += [f"{sums.weightless:,} have zero weight"] * (sums.weightless > 0)
    if not causes:
        return "Check that the source holds data, and that where= matches some of it."
    return f"Of the rows read, {', '.join(causes)}. Change the filter, or leave out such a column."
