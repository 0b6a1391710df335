"""Fitting every group and response, which gives a `Stack`.

Least squares is solved for all the groups at once, a batch at a time, which also finds each one's
status. Penalties, instruments and robust errors are applied to the batch too. A group for which
that is not the final answer is then given to the estimator alone.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from gramfit.errors import DataError
from gramfit.estimators.covariance import CLASSICAL, TwoPassType
from gramfit.estimators.estimates import Estimates
from gramfit.estimators.estimator import Estimator
from gramfit.estimators.groups import two_pass
from gramfit.estimators.groups.batches import Results, runs, solve_batches, stacked_model
from gramfit.estimators.groups.fit_labels import FitLabels
from gramfit.estimators.groups.members import Groups, Members
from gramfit.estimators.groups.rereading import own_sums
from gramfit.estimators.least_squares import ENOUGH_DIGITS
from gramfit.estimators.problem import Problem
from gramfit.estimators.stack import FitArrays, Stack, Status
from gramfit.solve.basis import Basis
from gramfit.solve.groups.own_levels import own_levels
from gramfit.solve.groups.partition import Partition
from gramfit.solve.sparse_vectors import check_bytes
from gramfit_kernels.arrays import Integers


def stack_of(problem: Problem, estimator: Estimator) -> Stack:
    """The problem's sums must not change afterwards."""
    design, sums = problem.model.design, problem.sums
    kept = problem.without_rows()
    if design.by and sums.n:  # With no rows, solving says why.
        partition = Partition(sums)
        solved = _by_group(problem, estimator, partition)
        return Stack(kept, estimator, FitLabels(design, partition), *solved)
    members = {(0, at): each for at, each in enumerate(estimator.estimate(problem))}
    names = members[0, 0].names
    arrays = FitArrays.empty(np.array([sums.n]), len(members), len(names))
    places = {name: place for place, name in enumerate(names)}
    for at, estimates in members.items():
        arrays.put(at, estimates, places)
    return Stack(
        kept, estimator, FitLabels(design, None), names, arrays.finished(), members.__getitem__
    )


def _by_group(
    problem: Problem, estimator: Estimator, partition: Partition
) -> tuple[tuple[str, ...], FitArrays, Members]:
    design, reading, count = problem.model.design, problem.reading, len(partition)
    robust = estimator.covariance if isinstance(estimator.covariance, TwoPassType) else None
    from_sums = replace(estimator, covariance=CLASSICAL) if robust else estimator
    basis = Basis(stacked_model(design, problem.sums, estimator), problem.sums)
    own = own_levels(partition, basis)
    names = basis.names[max(basis.shown.start, 1) if design.absorbed else 0 :]  # No intercept.
    out = Results.empty(partition.counts, len(design.responses), len(names))
    if robust:
        width = own.basis.width - basis.shown.start
        check_bytes(8 * out.arrays.n.size * width**2, f"{robust.name} errors by group")

    parts: list[two_pass.Part] = []
    if robust and own.columns is None:
        for run in runs(range(count), two_pass.PASS_CELLS // own.basis.size**2):
            solutions = solve_batches(out, problem, estimator, own, run)
            parts += two_pass.errors_together(out, problem, robust, partition, run, solutions)
    else:
        for _ in solve_batches(out, problem, estimator, own, range(count)):
            pass
    alone = np.ones(count, np.bool_) if robust else ~out.is_final
    for together, _ in parts:
        alone[together] = False

    groups = Groups(problem.without_rows(), from_sums, partition, {})
    places = {name: place for place, name in enumerate(names)}

    def solve_alone(groups: Groups, chosen: Integers) -> None:
        solved = _solve_alone(out, groups, chosen.tolist())
        if robust:
            solved = two_pass.errors_alone(parts, problem, robust, partition, solved)
        for group, members in solved:
            for response, estimates in enumerate(members):
                out.arrays.put((group, response), estimates, places)

    # A group's own solve may show that it is far, as in an instrument, where its batch did not.
    screened = out.to_read_again() if reading else np.empty(0, np.int64)
    alone[screened] = False
    solve_alone(groups, np.flatnonzero(alone))
    if reading and len(far := np.union1d(screened, out.to_read_again())):
        groups = groups._replace(far_sums=own_sums(problem.model, reading, partition, far.tolist()))
        out.arrays.status[far] = out.level_status[far, None]
        solve_alone(groups, far)
    for array in (out.arrays.coef, out.arrays.se):
        np.copyto(array, np.nan, where=out.without_reference[:, None])
    errors = two_pass.TwoPassErrors.of(parts, count) if robust else None
    return names, out.arrays.finished(), Members(groups, out.arrays.status, errors)


def _solve_alone(
    out: Results, groups: Groups, chosen: Iterable[int]
) -> Iterator[tuple[int, list[Estimates]]]:
    """Each group and its estimates by response, unless its status says why it has none."""
    status = out.arrays.status
    for group in chosen:
        if status[group].min() >= Status.FAILED:
            continue
        try:
            found = groups.estimator.estimate(groups.problem(group))
        except DataError:
            status[group], out.is_far[group] = np.maximum(status[group], Status.FAILED), True
            continue
        first_stage = found[0].first_stage
        lacks_digits = any(each.digits < ENOUGH_DIGITS for each in (*found, *first_stage))
        out.is_far[group] |= lacks_digits or any(each.aliased for each in first_stage)
        yield group, found
