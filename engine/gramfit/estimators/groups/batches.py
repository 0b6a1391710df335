"""Least squares for a batch of groups at once, in the kernels, and the status of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramfit.base import limits
from gramfit.design import Design
from gramfit.design.coding import Subterm
from gramfit.design.layout import Key
from gramfit.estimators.covariance import CLASSICAL
from gramfit.estimators.estimator import Estimator
from gramfit.estimators.least_squares import ENOUGH_DIGITS
from gramfit.estimators.problem import Problem
from gramfit.estimators.stack import FitArrays, Status
from gramfit.parallel.cores import in_threads
from gramfit.solve import far_levels, rounding
from gramfit.solve.double_double import weight_sum
from gramfit.solve.effective_rows import EffectiveRows
from gramfit.solve.fixed_effects.hidden import dummy_count
from gramfit.solve.groups import precision_check
from gramfit.solve.groups.missing_levels import missing_levels
from gramfit.solve.groups.own_levels import OwnLevels
from gramfit.solve.groups.partition import GroupRows, Partition
from gramfit.solve.solution import Solution
from gramfit.solve.system import Solved, System
from gramfit.sums.sums import Sums
from gramfit_kernels import column_stats
from gramfit_kernels.arrays import Flags, Indices, Integers

_BATCH_CELLS = 1 << 17  # Entries of Gram matrices to solve at a time, which stay in cache.
_MOST_DUMMIES = 32  # With more, a pass for HC errors would serve few groups.
_MOST_VARIANCE_ERROR = 1e-6
_MOST_UNSEEN_ERROR = 1e-10  # For clusters and penalties, whose errors this fit only suggests.


class Results(NamedTuple):
    """What solving fills in, with a first axis for the groups."""

    arrays: FitArrays
    level_status: NDArray[np.uint8]  # The status that missing levels alone give.
    without_reference: Flags  # For each coefficient, whether it refers to a missing level.
    is_final: Flags  # Whether its batch gave the final coefficients, with no other solve.
    is_far: Flags  # Whether sums about a centre of its own would serve it better.

    @staticmethod
    def empty(counts: Integers, responses: int, names: int) -> Results:
        arrays, count = FitArrays.empty(counts, responses, names), len(counts)
        flags = np.empty((count, names), np.bool_), *np.zeros((2, count), np.bool_)
        return Results(arrays, np.empty(count, np.uint8), *flags)

    def to_read_again(self) -> Integers:
        """The far groups, or none if they are too many."""
        far = np.flatnonzero(self.is_far)
        return far if len(far) <= limits.GROUPS_READ_AGAIN else far[:0]


def stacked_model(design: Design, sums: Sums, estimator: Estimator) -> Design:
    """What the batches solve: any fixed effects as dummy columns if they are few, or else none.

    The other fixed effects, and instruments, are left to each group's own solve.
    """
    constant, *others = design.subterms
    count = sum(dummy_count(term, sums) for term in design.absorbed)
    has_slopes = any(term.slopes for term in design.absorbed)
    suits = _is_least_squares(estimator, design) and not estimator.covariance.needs_leverages
    if not (suits and 0 < count <= _MOST_DUMMIES) or has_slopes:
        return replace(design, absorbed=(), instruments=())
    dummies = (Subterm(-1, factors, (False,) * len(factors)) for factors, _ in design.absorbed)
    return replace(design, subterms=(constant, *dummies, *others))


def _is_least_squares(estimator: Estimator, design: Design) -> bool:
    """With errors that a stack can have."""
    is_stacked = estimator.covariance == CLASSICAL or estimator.covariance.needs_rows
    return (
        is_stacked and estimator.penalty is None and not (design.instruments or design.has_smooths)
    )


def runs(groups: range, length: int) -> list[range]:
    length = max(length, 1)
    return [groups[start : start + length] for start in range(0, len(groups), length)]


def solve_batches(
    out: Results, problem: Problem, estimator: Estimator, own: OwnLevels, groups: range
) -> Iterator[Solution]:
    """Fill in these groups by least squares, and give the solution of each batch."""
    solve = partial(_solve_batch, out, problem.model.design, estimator, own)
    batches = runs(groups, _BATCH_CELLS // own.basis.size**2)
    return in_threads(solve, batches, problem.reading.runner.threads if problem.reading else None)


@np.errstate(all="ignore")  # A group that overflows gets a status, not a warning.
def _solve_batch(
    out: Results, design: Design, estimator: Estimator, own: OwnLevels, groups: range
) -> Solution:
    partition, basis = own.partition, own.basis
    at, rows = slice(groups.start, groups.stop), partition.rows(groups.start, groups.stop)

    def system_of(key: Key, codes: list[Indices]) -> Indices:
        return partition.groups_of(key, codes) - groups.start

    gram, squares = basis.gram(partition.sums, partition.split, len(groups), system_of, rows)
    effective = None
    if design.forgetting:
        effective = EffectiveRows.of(basis, partition.sums, len(groups), system_of, rows)
    norms, by_slot = np.sqrt(np.abs(squares)), partition.abs_error(weight_sum(gram))
    abs_error = column_stats.ROUNDING * norms + by_slot[:, rounding.structure(basis).slots]
    system = System(basis, partition.sums, gram, norms, abs_error)
    solution = Solution(system, system.solve(), partition.counts[at], by_group=effective)

    widths, without_reference, has_light_reference = missing_levels(basis, partition, rows, groups)
    hidden = max(basis.shown.start - 1, 0)  # The dummies of fixed effects.
    level_status = np.where(widths < own.width - hidden, Status.ABSENT_LEVELS, Status.OK)
    level_status[without_reference.any(axis=1)] = Status.NO_REFERENCE_LEVEL
    # Unless the fits are plain, this solution only screens the groups and cannot judge their rank.
    plain = _is_least_squares(estimator, design) and not design.absorbed
    rank = (~solution.aliased[:, basis.shown]).sum(axis=1) + bool(hidden)
    collinear, out.is_final[at] = rank < widths, plain
    if hidden:  # Such a fit is final unless it has something to report.
        is_usual = ~collinear & (solution.df_resid > 0) & ~without_reference.any(axis=1)
        is_usual &= widths > 1  # It has some column beside the constant.
        if estimator.singletons == "drop":
            is_usual[_with_singletons(design, partition, rows) - groups.start] = False
        out.is_final[at] = is_usual
    imprecise = _is_imprecise(solution, collinear, plain, bool(design.absorbed))
    if collinear.any():
        for cells in far_levels.cells_of(basis, partition.sums, partition.split, rows):
            owners = partition.groups_of(cells.key, cells.codes) - groups.start
            unresolved = owners[cells.unresolved().any(axis=0)]
            imprecise[unresolved[collinear[unresolved]]] = True
    # Such a level is lost to cancellation here, but not when its group is solved alone.
    out.is_final[at] &= ~has_light_reference
    collinear &= ~has_light_reference
    status = np.zeros(imprecise.shape, np.uint8)
    status[(solution.df_resid <= 0) & plain] = Status.NO_RESIDUAL_DF
    status[collinear & plain] = Status.COLLINEAR
    status[imprecise] = Status.IMPRECISE
    if estimator.penalty is None and not design.has_smooths:
        status[np.maximum(solution.counts, solution.observations) < widths] = Status.TOO_FEW_ROWS

    arrays, out.level_status[at] = out.arrays, level_status
    own.put(arrays.coef, at, solution.coef, np.nan)
    own.put(arrays.se, at, solution.se, np.nan)
    own.put(out.without_reference, at, without_reference, False)
    arrays.status[at] = np.maximum(status, level_status[:, None])
    arrays.rss[at], arrays.r2[at] = solution.rss, solution.r2
    arrays.rss_scale[at] = solution.rss_scale
    arrays.df_resid[at] = arrays.df_inference[at] = solution.df_resid[:, None]
    if design.options.has_known_variance and estimator.covariance == CLASSICAL:
        arrays.df_inference[at] = np.inf
    for response in range(len(design.responses)):
        arrays.digits[at, response] = solution.digits(response)
    if effective and estimator.covariance == CLASSICAL:
        arrays.digits[at] = np.minimum(arrays.digits[at], solution.meat_digits[:, None])
    lacks_digits = (arrays.digits[at] < ENOUGH_DIGITS) & (status < Status.FAILED)
    lacks_digits[has_light_reference] = False
    out.is_far[at] = (lacks_digits | (status == Status.IMPRECISE)).any(axis=1)
    return solution


def _with_singletons(design: Design, partition: Partition, rows: GroupRows) -> Indices:
    """The groups in which some level of a fixed effect has one row, or does in some cluster."""
    labels = ({factor.label for factor in term.factors} for term in design.absorbed)
    keys = (tuple(sorted(each.union(partition.split))) for each in labels)
    return np.concatenate(
        [partition.groups_of(key, rows[key].keys)[rows[key].counts == 1] for key in keys]
    )


def _is_imprecise(solution: Solution, collinear: Flags, plain: bool, has_effects: bool) -> Flags:
    """(groups, responses): whether the shared centre may have spoilt the rank or a variance."""
    tolerance = _MOST_VARIANCE_ERROR if plain else _MOST_UNSEEN_ERROR
    found = precision_check.has_imprecise_errors(solution, tolerance) | collinear[:, None]
    found |= has_effects  # Nothing here tells how much varies within levels.
    if (suspects := np.asarray(found.any(axis=1))).any():
        found[suspects] &= precision_check.is_far(solution.system.among(suspects))[:, None]
    return np.array(found | precision_check.underflows(solution.system)[:, None])


def stacked(solutions: Sequence[Solution], chosen: Flags) -> Solution:
    """One solution of the chosen systems among those of consecutive batches."""

    def joined(parts: Sequence[object], name: str) -> Any:
        return np.concatenate([getattr(part, name) for part in parts])[chosen]

    systems, parts = [each.system for each in solutions], (each.solved.arrays for each in solutions)
    solved: list[Any] = [np.concatenate(each)[chosen] for each in zip(*parts, strict=True)]
    arrays = {name: joined(systems, name) for name in ("gram", "norms", "abs_error")}
    return Solution(
        systems[0]._replace(**arrays),
        Solved(*solved),
        joined(solutions, "counts"),
    )
