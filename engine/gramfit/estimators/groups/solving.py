"""Fitting every group and response, which gives a `Stack`.

Least squares is solved for all the groups at once, a batch at a time, which also finds each one's
status. A group for which that is not the final answer is then given to the estimator alone.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gramfit.errors import DataError
from gramfit.estimators.covariance import CLASSICAL, TwoPassType
from gramfit.estimators.estimates import Estimates
from gramfit.estimators.estimator import Estimator
from gramfit.estimators.groups import two_pass
from gramfit.estimators.groups.batches import Results, is_plain, runs, solve_batches
from gramfit.estimators.groups.fit_labels import FitLabels
from gramfit.estimators.groups.members import Groups, Members
from gramfit.estimators.groups.rereading import own_sums
from gramfit.estimators.problem import Problem
from gramfit.estimators.stack import FitArrays, Stack, Status
from gramfit.solve.basis import Basis
from gramfit.solve.groups.own_levels import own_levels
from gramfit.solve.groups.partition import Partition
from gramfit.solve.sparse_vectors import check_bytes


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
    basis = Basis(replace(design, absorbed=(), instruments=()), problem.sums)
    own = own_levels(partition, basis)
    names = basis.names[1 if design.absorbed else 0 :]  # Fixed effects hold the intercept.
    out = Results.empty(partition.counts, len(design.responses), len(names))
    if robust:
        needed = 8 * out.arrays.n.size * own.basis.width**2
        check_bytes(needed, f"{robust.name} errors by group")

    parts: list[two_pass.Part] = []
    if robust and not (design.absorbed or design.instruments) and own.columns is None:
        for run in runs(range(count), two_pass.PASS_CELLS // own.basis.size**2):
            solutions = solve_batches(out, problem, from_sums, own, run)
            parts += two_pass.errors_together(out, problem, robust, partition, run, solutions)
    else:
        for _ in solve_batches(out, problem, from_sums, own, range(count)):
            pass

    far_sums = {}
    if reading and len(far := out.to_read_again()):
        far_sums = own_sums(problem.model, reading, partition, far.tolist())
        out.arrays.status[far] = out.level_status[far, None]
    groups = Groups(problem.without_rows(), from_sums, partition, far_sums)

    alone = np.full(count, not is_plain(estimator, design))
    for together, _ in parts:
        alone[together] = False
    alone[list(far_sums)] = True
    solved = _solve_alone(out.arrays.status, groups, np.flatnonzero(alone).tolist())
    if robust:
        solved = two_pass.errors_alone(parts, problem, robust, partition, solved)
    places = {name: place for place, name in enumerate(names)}
    for group, members in solved:
        for response, estimates in enumerate(members):
            out.arrays.put((group, response), estimates, places)

    for array in (out.arrays.coef, out.arrays.se):
        np.copyto(array, np.nan, where=out.without_reference[:, None])
    errors = two_pass.TwoPassErrors.of(parts, count) if robust else None
    return names, out.arrays.finished(), Members(groups, out.arrays.status, errors)


def _solve_alone(
    status: NDArray[np.uint8], groups: Groups, chosen: Iterable[int]
) -> Iterator[tuple[int, list[Estimates]]]:
    """Each group and its estimates by response, unless its status says why it has none."""
    for group in chosen:
        if status[group].min() < Status.FAILED:
            try:
                yield group, groups.estimator.estimate(groups.problem(group))
            except DataError:
                status[group] = np.maximum(status[group], Status.FAILED)
