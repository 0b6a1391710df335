"""From a problem to its `Stack`.

Least squares is solved for all the groups at once, a batch at a time, which also finds each one's
status. A group for which that is not the final answer is then given to the estimator alone.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramfit.base import limits
from gramfit.errors import DataError
from gramfit.estimators.covariance import CLASSICAL, Covariances, TwoPassType
from gramfit.estimators.estimates import Estimates
from gramfit.estimators.estimator import Estimator
from gramfit.estimators.groups.batches import is_plain, solve_batch, stacked
from gramfit.estimators.groups.keys import Keys
from gramfit.estimators.groups.members import Groups, Members, Part, TwoPassErrors
from gramfit.estimators.groups.rereading import ByGroup, own_sums
from gramfit.estimators.least_squares import ENOUGH_DIGITS
from gramfit.estimators.problem import Problem
from gramfit.estimators.stack import FitArrays, Stack, Status
from gramfit.parallel.cores import usable_cores
from gramfit.passes.accumulate import accumulate
from gramfit.solve.basis import Basis
from gramfit.solve.groups.own_levels import OwnLevels, own_levels
from gramfit.solve.groups.partition import Partition
from gramfit.solve.solution import Solution
from gramfit.solve.sparse_vectors import check_bytes
from gramfit_kernels.arrays import Flags, Integers

_BATCH_CELLS = 1 << 17  # Entries of Gram matrices to solve at a time, which stay in cache.
_PASS_CELLS = 1 << 23  # Likewise, to hold for one second pass. Each takes about 120 bytes.
_ALONE_CELLS = 400  # The objects of a group that is solved alone take as much as this many more.


class _Output(NamedTuple):
    """What the steps below fill in, with a first axis for the groups."""

    arrays: FitArrays
    level_status: NDArray[np.uint8]  # As in `Batch`.
    without_reference: Flags  # Likewise.
    is_far: Flags  # Whether sums about a centre of its own would serve it better.

    @staticmethod
    def empty(counts: Integers, responses: int, names: int) -> _Output:
        arrays, count = FitArrays.empty(counts, responses, names), len(counts)
        flags = np.empty((count, names), np.bool_), np.zeros(count, np.bool_)
        return _Output(arrays, np.empty(count, np.uint8), *flags)

    def to_read_again(self) -> Integers:
        """The far groups, or none if they are too many."""
        far = np.flatnonzero(self.is_far)
        return far if len(far) <= limits.GROUPS_READ_AGAIN else far[:0]


def stack_of(problem: Problem, estimator: Estimator) -> Stack:
    """The problem's sums must not change afterwards."""
    design, sums = problem.model.design, problem.sums
    kept = problem.without_rows()
    if design.by and sums.n:  # With no rows, solving says why.
        partition = Partition(sums)
        solved = _by_group(problem, estimator, partition)
        return Stack(kept, estimator, Keys(design, partition), *solved)
    members = {(0, at): each for at, each in enumerate(estimator.estimate(problem))}
    names = members[0, 0].names
    arrays = FitArrays.empty(np.array([sums.n]), len(members), len(names))
    places = {name: place for place, name in enumerate(names)}
    for at, estimates in members.items():
        arrays.put(at, estimates, places)
    return Stack(kept, estimator, Keys(design, None), names, arrays.finished(), members.__getitem__)


def _by_group(
    problem: Problem, estimator: Estimator, partition: Partition
) -> tuple[tuple[str, ...], FitArrays, Members]:
    design, reading, count = problem.model.design, problem.reading, len(partition)
    two_pass = estimator.covariance if isinstance(estimator.covariance, TwoPassType) else None
    from_sums = replace(estimator, covariance=CLASSICAL) if two_pass else estimator
    basis = Basis(replace(design, absorbed=()), problem.sums)
    own = own_levels(partition, basis)
    names = basis.names[1 if design.absorbed else 0 :]  # Fixed effects hold the intercept.
    out = _Output.empty(partition.counts, len(design.responses), len(names))

    if two_pass:
        needed = 8 * out.arrays.n.size * own.basis.width**2
        check_bytes(needed, f"{two_pass.name} errors by group")

    parts: list[Part] = []
    if two_pass and not design.absorbed and own.columns is None:
        for run in _runs(range(count), _PASS_CELLS // own.basis.size**2):
            solutions = _solve_together(out, problem, from_sums, own, run)
            parts += _second_pass_together(out, problem, two_pass, partition, run, solutions)
    else:
        deque(_solve_together(out, problem, from_sums, own, range(count)), maxlen=0)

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
    if two_pass:
        solved = _second_pass_alone(parts, problem, two_pass, partition, solved)
    places = {name: place for place, name in enumerate(names)}
    for group, members in solved:
        for response, estimates in enumerate(members):
            out.arrays.put((group, response), estimates, places)

    for array in (out.arrays.coef, out.arrays.se):
        np.copyto(array, np.nan, where=out.without_reference[:, None])
    errors = TwoPassErrors.of(parts, count) if two_pass else None
    return names, out.arrays.finished(), Members(groups, out.arrays.status, errors)


def _runs(groups: Sequence[int], length: int) -> list[Sequence[int]]:
    length = max(length, 1)
    return [groups[start : start + length] for start in range(0, len(groups), length)]


def _solve_together(
    out: _Output, problem: Problem, estimator: Estimator, own: OwnLevels, groups: Sequence[int]
) -> Iterator[Solution]:
    """Fill in these consecutive groups by least squares, and give the solution of each batch."""
    design, arrays, reading = problem.model.design, out.arrays, problem.reading

    @np.errstate(all="ignore")  # A group that overflows gets a status, not a warning.
    def solve(batch: Sequence[int]) -> Solution:
        at = slice(batch[0], batch[-1] + 1)
        solution, status, out.level_status[at], lacking = solve_batch(own, at, design, estimator)
        own.put(arrays.coef, at, solution.coef, np.nan)
        own.put(arrays.se, at, solution.se, np.nan)
        own.put(out.without_reference, at, lacking, False)
        arrays.status[at], arrays.rss[at], arrays.r2[at] = status, solution.rss, solution.r2
        arrays.df_resid[at] = arrays.df_inference[at] = solution.df_resid[:, None]
        for response in range(len(design.responses)):
            arrays.digits[at, response] = solution.digits(response)
        lacks_digits = (arrays.digits[at] < ENOUGH_DIGITS) & (status < Status.FAILED)
        out.is_far[at] = (lacks_digits | (status == Status.IMPRECISE)).any(axis=1)
        return solution

    batches = _runs(groups, _BATCH_CELLS // own.basis.size**2)
    threads = (reading and reading.runner.threads) or usable_cores()
    if threads == 1 or len(batches) == 1:
        yield from map(solve, batches)
    else:
        with ThreadPoolExecutor(threads) as pool:
            yield from pool.map(solve, batches)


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


def _second_pass_together(
    out: _Output,
    problem: Problem,
    covariance: TwoPassType,
    partition: Partition,
    groups: Sequence[int],
    batches: Iterable[Solution],
) -> list[Part]:
    """Fill in the errors of those consecutive groups that have full rank but for absent levels."""
    assert problem.reading is not None
    solutions, arrays, run = list(batches), out.arrays, slice(groups[0], groups[-1] + 1)
    chosen = np.zeros(len(partition), np.bool_)
    chosen[run] = arrays.status[run].max(axis=1) < Status.COLLINEAR
    chosen[out.to_read_again()] = False
    if not chosen.any():
        return []
    solution, directory = stacked(solutions, chosen[run]), partition.directory.among(chosen)
    solutions.clear()  # `solution` is a copy, and a large one.
    by_response = []
    for response in range(len(problem.model.design.responses)):
        reweighting, finish = covariance.second_pass(solution, response, directory)
        by_response.append(finish(accumulate(problem.model, problem.reading, reweight=reweighting)))
        se, digits = by_response[-1].se_and_digits(solution)
        at = chosen, response
        arrays.se[at], arrays.digits[at] = se, np.minimum(arrays.digits[at], digits)
        lacking = (np.isnan(se) & ~solution.solved.aliased).any(axis=1)
        arrays.status[at] = np.maximum(arrays.status[at], lacking * Status.NO_STANDARD_ERRORS)
    return [(np.flatnonzero(chosen), by_response)]


def _second_pass_alone(
    parts: list[Part],
    problem: Problem,
    covariance: TwoPassType,
    partition: Partition,
    solved: Iterator[tuple[int, list[Estimates]]],
) -> Iterator[tuple[int, list[Estimates]]]:
    """The same estimates with their covariances, which `parts` gains too."""
    assert problem.reading is not None
    while held := _for_one_pass(solved):
        split = ByGroup(partition.directory, frozenset(held))
        found: dict[int, list[Covariances]] = {group: [] for group in held}
        for response in range(len(problem.model.design.responses)):
            passes = {at: covariance.second_pass(held[at][0].solution, response) for at in held}
            rules = {group: each.reweighting for group, each in passes.items()}
            sums = accumulate(problem.model, problem.reading, split=split, reweight=rules)
            for group in held:
                found[group].append(passes.pop(group).finish(sums.pop(group)))
            rules.clear()
        for group, by_response in found.items():
            parts.append(([group], by_response))
            pairs = zip(held.pop(group), by_response, strict=True)
            yield group, [replace(e, covariance=c.covariance(0, e.solution)) for e, c in pairs]


def _for_one_pass(solved: Iterator[tuple[int, list[Estimates]]]) -> dict[int, list[Estimates]]:
    """The next groups, until their solutions fill the memory that a second pass may hold."""
    held, cells = {}, 0
    for group, members in solved:
        held[group] = members
        cells += members[0].solution.basis.size ** 2 + _ALONE_CELLS
        if cells >= _PASS_CELLS:
            break
    return held
