"""One group's `Estimates`, solved from its own sums when they are asked for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramfit.base.caching import cached_property
from gramfit.design import Design
from gramfit.errors import DataError
from gramfit.estimators.covariance import Classical
from gramfit.estimators.estimates import Estimates
from gramfit.estimators.estimator import Estimator, each_response, estimates_with
from gramfit.estimators.groups.two_pass import TwoPassErrors
from gramfit.estimators.problem import Problem
from gramfit.estimators.stack import Status
from gramfit.solve.basis import Basis
from gramfit.solve.digits import Error
from gramfit.solve.groups.missing_levels import with_present_references
from gramfit.solve.groups.partition import Partition
from gramfit.solve.solution import Solution
from gramfit.solve.system import Solved, System
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats

_NOTES = {
    Status.NO_REFERENCE_LEVEL: (
        "This group lacks the reference level that the others use, so its own first level serves."
    ),
    Status.IMPRECISE: (
        "This group's values are too far from the others', for their spread, to be fitted from "
        "shared sums. Use fit_many on data that can be read twice, or fit it alone with where=."
    ),
    Status.TOO_FEW_ROWS: "This group has fewer rows than the model has columns.",
}
_DROPPED = "Dropped rows are not counted by group. All the groups together lost {:,}."


class Groups(NamedTuple):
    """The problem of each group, and how to solve it from sums alone."""

    whole: Problem
    estimator: Estimator
    partition: Partition
    far_sums: Mapping[int, Sums]  # Of the groups that were read again, about their own centres.

    def problem(self, group: int) -> Problem:
        sums, model = self.far_sums.get(group) or self.partition.alone(group), self.whole.model
        design = with_present_references(model.design, sums)
        return Problem(model.with_design(design), sums, self.whole.defaults)

    def estimate(self, problem: Problem, response: int) -> Estimates:
        """Least squares solves every response at once, but a penalised fit needs only this one."""
        if self.estimator.penalty is None:
            return self.estimator.estimate(problem)[response]
        model = problem.model.with_design(each_response(problem.model.design)[response])
        return self.estimator.estimate(problem._replace(model=model))[0]


@dataclass(frozen=True, eq=False)
class Members:
    """The `member` of a stack of groups. It solves the group again, adding any two-pass errors."""

    groups: Groups
    status: NDArray[np.uint8]
    two_pass: TwoPassErrors | None

    def __call__(self, at: tuple[int, int]) -> Estimates:
        group, response = at
        status, problem = Status(self.status[at]), self.groups.problem(group)
        note = _NOTES.get(status)
        if status <= Status.FAILED:
            try:
                found = self.groups.estimate(problem, response)
            except DataError as error:
                note = str(error)
            else:
                found = self.two_pass.added_to(found, group) if self.two_pass else found
                lost = self.groups.whole.sums.dropped
                notes = (note, _DROPPED.format(lost) if lost else None)
                return replace(found, extra_notes=tuple(filter(None, notes)))
        solution = _Unsolved(problem.sums, problem.model.design)
        blank = estimates_with(problem, Classical(solution, response))
        return replace(blank, extra_notes=(str(note),))


class _Unsolved(Solution):
    """Stands for a solution that cannot be given: it has the columns, and NaN for every number."""

    def __init__(self, sums: Sums, model: Design) -> None:
        shown = model.subterms[1:] if model.absorbed else model.subterms  # Less the intercept.
        basis = Basis(replace(model, absorbed=(), subterms=shown), sums)
        k, size, responses = basis.width, basis.size, len(basis.responses)
        shapes = (responses, k), (responses, 2, size), (responses, 2), (k, k), (k, 2, size)
        blanks: list[Any] = [np.full((1, *shape), np.nan) for shape in shapes]
        solved = Solved(np.zeros((1, k), np.bool_), *blanks)
        super().__init__(System.of(basis, sums), solved, sums.tables[()].counts)

    @cached_property
    def df_resid(self) -> Floats:
        return np.full(1, np.nan)

    def digits(self, response: int, error: Error | None = None) -> Floats:
        return np.full(1, np.nan)
