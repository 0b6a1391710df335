"""Solving a batch of groups at once, in the kernels, and finding the status of each."""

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
from gramfit.estimators.covariance import CLASSICAL, CovarianceType
from gramfit.estimators.estimator import Estimator, each_response
from gramfit.estimators.least_squares import ENOUGH_DIGITS
from gramfit.estimators.problem import Problem
from gramfit.estimators.stack import FitArrays, Status
from gramfit.estimators.two_stage import TwoStage
from gramfit.parallel.cores import in_threads
from gramfit.solve import rounding
from gramfit.solve.active_set import minimise_with_guessed_signs
from gramfit.solve.basis import Basis
from gramfit.solve.double_double import weight_sum
from gramfit.solve.effective_rows import EffectiveRows
from gramfit.solve.fixed_effects.hidden import dummy_count
from gramfit.solve.groups.missing_levels import MissingLevels, missing_levels
from gramfit.solve.groups.own_levels import OwnLevels
from gramfit.solve.groups.partition import GroupBatch
from gramfit.solve.groups.precision_check import is_imprecise
from gramfit.solve.groups.singletons import LessSingletons, without_singletons
from gramfit.solve.penalised import PenalisedEquations
from gramfit.solve.penalties import Penalty, strengths_by_group
from gramfit.solve.solution import Solution
from gramfit.solve.system import Solved, System
from gramfit.sums.sums import Sums
from gramfit_kernels import column_stats
from gramfit_kernels.arrays import Flags, Integers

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

    The others are left to each group's own solve, as are instruments beside a half-life.
    """
    if not (design.absorbed or design.forgetting):
        return design
    constant, *others = design.subterms
    count = sum(dummy_count(term, sums) for term in design.absorbed)
    has_slopes = any(term.slopes for term in design.absorbed)
    ordinary = design if design.forgetting else replace(design, instruments=())
    suits = _is_least_squares(estimator, ordinary) and not estimator.covariance.needs_leverages
    if not (suits and 0 < count <= _MOST_DUMMIES) or has_slopes:
        return replace(design, absorbed=(), instruments=())
    dummies = (Subterm(-1, factors, (False,) * len(factors)) for factors, _ in design.absorbed)
    return replace(design, subterms=(constant, *dummies, *others))


def _is_least_squares(estimator: Estimator, design: Design) -> bool:
    """Whether it is ordinary least squares, with classical errors or those of a second pass."""
    is_stacked = estimator.covariance == CLASSICAL or estimator.covariance.needs_rows
    return (
        is_stacked and estimator.penalty is None and not (design.instruments or design.has_smooths)
    )


def runs(groups: range, length: int) -> list[range]:
    length = max(length, 1)
    return [groups[start : start + length] for start in range(0, len(groups), length)]


def batches_of(groups: range, basis: Basis) -> list[range]:
    return runs(groups, _BATCH_CELLS // basis.size**2)


def solve_batches(
    out: Results, problem: Problem, estimator: Estimator, own: OwnLevels, groups: range
) -> Iterator[Solution]:
    """Fill in these groups, and give the least-squares solution of each batch."""
    solve = partial(_solve_batch, out, problem.model.design, estimator, own)
    batches = batches_of(groups, own.basis)
    return in_threads(solve, batches, problem.reading.runner.threads if problem.reading else None)


@np.errstate(all="ignore")  # A group that overflows gets a status, not a warning.
def _solve_batch(
    out: Results, design: Design, estimator: Estimator, own: OwnLevels, groups: range
) -> Solution:
    batch = own.partition.batch(groups)
    solution, at = least_squares_of(own.basis, batch), batch.span
    missing = widths, without_reference, has_light_reference = missing_levels(own.basis, batch)
    has_references = ~np.asarray(without_reference.any(axis=1))
    dummies = max(own.basis.shown.start - 1, 0)  # Those of the fixed effects.
    collinear = (~solution.aliased[:, solution.shown]).sum(axis=1) + bool(dummies) < widths
    status = _status(solution, batch, design, estimator, missing, collinear)
    level_status = np.where(widths < own.width - dummies, Status.ABSENT_LEVELS, Status.OK)
    out.level_status[at] = np.where(has_references, level_status, Status.NO_REFERENCE_LEVEL)
    out.arrays.status[at] = np.maximum(status, out.level_status[at, None])
    own.put(out.without_reference, at, without_reference, False)
    drops_singletons = dummies and estimator.singletons == "drop"
    if drops_singletons and not design.forgetting:
        solution = without_singletons(solution, batch)
    _put(out.arrays, own, at, slice(None), solution)
    if solution.effective and estimator.covariance == CLASSICAL:
        out.arrays.digits[at] = np.minimum(out.arrays.digits[at], solution.meat_digits[:, None])
    least_digits = out.arrays.digits[at].copy()

    # Except in plain least squares, a group with anything to report is left to its own solve.
    is_usual = has_references & ~(collinear | has_light_reference) & (solution.df_resid > 0)
    final = solution
    if own.basis.model.instruments:
        final = TwoStage.of_stack(solution)
        is_usual &= final.is_regular(solution.aliased, ENOUGH_DIGITS) & (final.n == solution.n)
        _put(out.arrays, own, at, slice(None), final)
    if design.options.has_known_variance and estimator.covariance == CLASSICAL:
        out.arrays.df_inference[at] = np.inf
    if dummies:
        out.is_final[at] = is_usual & (widths > 1)  # It has some column beside the constant.
        if drops_singletons and design.forgetting:  # They would change the effective rows.
            out.is_final[at] &= without_singletons(solution, batch).lost == 0
    elif design.absorbed or design.has_smooths or (design.instruments and design.forgetting):
        out.is_final[at] = False
    elif estimator.penalty is not None:
        is_minimum = _put_penalised(out.arrays, own, at, solution, estimator.penalty, widths)
        out.is_final[at] = has_references & is_minimum
    elif _is_least_squares(estimator, design):
        out.is_final[at] = True
    elif estimator.covariance == CLASSICAL or estimator.covariance.needs_rows:
        out.is_final[at] = is_usual
    else:
        has_errors = _put_errors(out.arrays, own, batch, final, estimator.covariance, is_usual)
        out.is_final[at] = is_usual & has_errors

    # A light reference level is lost to cancellation here, but not in its group's own solve.
    out.is_final[at] &= ~has_light_reference
    least_digits[has_light_reference] = np.nan
    np.fmin(least_digits, out.arrays.digits[at], out=least_digits, where=out.is_final[at, None])
    lacks_digits = (least_digits < ENOUGH_DIGITS) & (status < Status.FAILED)
    out.is_far[at] = (lacks_digits | (status == Status.IMPRECISE)).any(axis=1)
    return solution


def least_squares_of(basis: Basis, batch: GroupBatch) -> Solution:
    partition, sums = batch.partition, batch.partition.sums
    by_system = len(batch), batch.systems_of, batch.rows
    gram, squares = basis.gram(sums, partition.split, *by_system)
    effective = EffectiveRows.of(basis, sums, *by_system) if sums.design.forgetting else None
    norms, by_slot = np.sqrt(np.abs(squares)), partition.abs_error(weight_sum(gram))
    abs_error = column_stats.ROUNDING * norms + by_slot[:, rounding.structure(basis).slots]
    system = System(basis, sums, gram, norms, abs_error)
    return Solution(system, system.solve(), partition.counts[batch.span], by_group=effective)


def _status(
    solution: Solution,
    batch: GroupBatch,
    design: Design,
    estimator: Estimator,
    missing: MissingLevels,
    collinear: Flags,
) -> NDArray[np.uint8]:
    """(groups, responses): what least squares shows to be wrong, apart from missing levels."""
    # For any other fit, this solution only screens the groups and cannot judge their rank.
    is_plain = _is_least_squares(estimator, design) and not design.absorbed
    tolerance = _MOST_VARIANCE_ERROR if is_plain else _MOST_UNSEEN_ERROR
    if design.absorbed:  # Nothing here tells how much varies within the levels.
        tolerance = 0.0
    imprecise = is_imprecise(solution, batch, collinear, tolerance)
    status = np.zeros(imprecise.shape, np.uint8)
    if is_plain:
        status[solution.df_resid <= 0] = Status.NO_RESIDUAL_DF
        status[collinear & ~missing.has_light_reference] = Status.COLLINEAR
    status[imprecise] = Status.IMPRECISE
    if estimator.penalty is None and not design.has_smooths:
        rows = np.maximum(solution.counts, solution.observations)
        status[rows < missing.widths] = Status.TOO_FEW_ROWS
    return status


def _put(arrays: FitArrays, own: OwnLevels, at: slice, responses: slice, found: Solution) -> None:
    """Copy in the numbers of these groups and responses, with classical errors."""
    own.put(arrays.coef[:, responses], at, found.coef, np.nan)
    own.put(arrays.se[:, responses], at, found.se, np.nan)
    cells = at, responses
    arrays.rss[cells], arrays.rss_scale[cells] = found.rss, found.rss_scale
    arrays.r2[cells], arrays.n[cells] = found.r2, found.n[:, None]
    arrays.df_resid[cells] = arrays.df_inference[cells] = found.df_resid[:, None]
    arrays.digits[cells] = np.column_stack([*map(found.digits, range(found.rss.shape[1]))])


def _put_penalised(
    arrays: FitArrays,
    own: OwnLevels,
    at: slice,
    ordinary: Solution,
    penalty: Penalty,
    widths: Integers,
) -> Flags:
    """Copy in each response's penalised fit, and give the groups in which all are minima."""
    is_final = np.ones(len(widths), np.bool_)
    for response in range(len(ordinary.basis.responses)):
        solution, is_minimum = penalised_of(ordinary, response, penalty, widths)
        is_final &= is_minimum
        _put(arrays, own, at, slice(response, response + 1), solution)
    arrays.se[at] = np.nan
    return is_final


def penalised_of(
    ordinary: Solution, response: int, penalty: Penalty, widths: Integers
) -> tuple[Solution, Flags]:
    """One response's penalised fit, and the groups in which it is the minimum."""
    basis, is_finite = ordinary.basis, np.isfinite(ordinary.system.gram).all(axis=(1, 2, 3))
    l1, l2 = strengths_by_group(penalty, np.where(is_finite, ordinary.weight_sum, 0.0))
    model = each_response(basis.model)[response]
    system = ordinary.system._replace(basis=Basis(model, ordinary.sums, basis.model))
    equations = PenalisedEquations(system)
    found, is_minimum = minimise_with_guessed_signs(equations.centred, l1, l2)
    # A missing level's columns are zero. If others are too, only an own solve can tell which.
    absent = ~equations.centred.varies & (widths < basis.width)[:, None]
    absent[:, 0] &= not model.formula.intercept
    is_minimum &= is_finite & (absent.sum(axis=1) == basis.width - widths)
    found = found._replace(aliased=absent)
    return equations.solution(found, l2, ordinary.counts, ordinary.by_group), is_minimum


def _put_errors(
    arrays: FitArrays,
    own: OwnLevels,
    batch: GroupBatch,
    solution: Solution,
    covariance: CovarianceType,
    is_usual: Flags,
) -> Flags | bool:
    """Copy in robust errors that the sums give. False for a group that must find its own."""
    at = batch.span
    for response in range(len(solution.basis.responses)):
        if not (found := covariance.of_groups(solution, response, batch)):
            return False
        own.put(arrays.se[:, response], at, found.se, np.nan)
        arrays.df_inference[at, response] = found.df
        lacking = is_usual & (np.isnan(found.se) & ~solution.aliased).any(axis=1)
        arrays.limit((at, response), found.digits, lacking)
    return np.array(~np.isnan(arrays.df_inference[at, 0]))


def stacked(solutions: Sequence[Solution], chosen: Flags) -> Solution:
    """One solution of the chosen systems among those of consecutive batches."""

    def joined(parts: Sequence[object], name: str) -> Any:
        return np.concatenate([getattr(part, name) for part in parts])[chosen]

    systems, parts = [each.system for each in solutions], (each.solved.arrays for each in solutions)
    solved: list[Any] = [np.concatenate(each)[chosen] for each in zip(*parts, strict=True)]
    arrays = {name: joined(systems, name) for name in ("gram", "norms", "abs_error")}
    first = solutions[0]
    names = ["counts", *(["lost", "gram_left"] if isinstance(first, LessSingletons) else [])]
    own = {name: joined(solutions, name) for name in names}
    return type(first)(systems[0]._replace(**arrays), Solved(*solved), **own)
