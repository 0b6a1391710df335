"""Least squares for a run of groups at once, in the kernels, and what is wrong with each."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramfit.design import Design
from gramfit.estimators.covariance import CLASSICAL
from gramfit.estimators.estimator import Estimator
from gramfit.estimators.stack import Status
from gramfit.solve import far_levels, rounding
from gramfit.solve.double_double import weight_sum
from gramfit.solve.groups import precision_check
from gramfit.solve.groups.missing_levels import missing_levels
from gramfit.solve.groups.own_levels import OwnLevels
from gramfit.solve.solution import Solution
from gramfit.solve.system import Solved, System
from gramfit_kernels import column_stats
from gramfit_kernels.arrays import Flags

_MOST_VARIANCE_ERROR = 1e-6
_MOST_UNSEEN_ERROR = 1e-10  # For scores and penalties, whose sums this solution only resembles.


class Batch(NamedTuple):
    solution: Solution
    status: NDArray[np.uint8]  # (groups, responses)
    level_status: NDArray[np.uint8]  # (groups,): the status that missing levels alone give.
    without_reference: Flags  # (groups, k): the coefficients that refer to a missing level.


def is_plain(estimator: Estimator, design: Design) -> bool:
    """Whether a batch gives the final numbers."""
    return estimator.covariance == CLASSICAL and estimator.penalty is None and not design.absorbed


def solve_batch(own: OwnLevels, groups: slice, design: Design, estimator: Estimator) -> Batch:
    """Unless the fits are plain, this only screens the groups, and does not judge their rank."""
    partition, basis = own.partition, own.basis
    counts, start, plain = partition.counts[groups], groups.start, is_plain(estimator, design)
    rows = partition.rows(start, start + len(counts))
    gram, squares = basis.gram(
        partition.sums,
        partition.split,
        len(counts),
        lambda key, codes: partition.groups_of(key, codes) - start,
        rows,
    )
    norms, by_slot = np.sqrt(np.abs(squares)), partition.abs_error(weight_sum(gram))
    abs_error = column_stats.ROUNDING * norms + by_slot[:, rounding.structure(basis).slots]
    system = System(basis, partition.sums, gram, norms, abs_error)
    solution = Solution(system, system.solve(), counts)

    widths, without_reference = missing_levels(basis, partition, rows, start, len(counts))
    too_few = (np.maximum(counts, solution.observations) < widths) & (estimator.penalty is None)
    collinear = solution.rank < widths
    tolerance = _MOST_VARIANCE_ERROR if plain else _MOST_UNSEEN_ERROR
    doubtful = precision_check.has_imprecise_errors(solution, tolerance) | collinear[:, None]
    doubtful |= bool(design.absorbed)  # Nothing here tells how much varies within levels.
    doubtful[too_few] = False
    if (suspects := np.asarray(doubtful.any(axis=1))).any():
        doubtful[suspects] &= precision_check.is_far(system, suspects)[:, None]
    if collinear.any():
        for cells in far_levels.cells_of(basis, partition.sums, partition.split, rows):
            owners = partition.groups_of(cells.key, cells.codes) - start
            lost = owners[cells.unresolved().any(axis=0)]
            doubtful[lost[collinear[lost]]] = True
    level_status = np.where(widths < own.width, Status.ABSENT_LEVELS, Status.OK).astype(np.uint8)
    level_status[without_reference.any(axis=1)] = Status.NO_REFERENCE_LEVEL
    status = np.zeros(doubtful.shape, np.uint8)
    status[(solution.df_resid <= 0) & plain] = Status.NO_RESIDUAL_DF
    status[collinear & plain] = Status.COLLINEAR
    status[doubtful | precision_check.underflows(system)[:, None]] = Status.IMPRECISE
    status[too_few] = Status.TOO_FEW_ROWS
    return Batch(
        solution, np.maximum(status, level_status[:, None]), level_status, without_reference
    )


def stacked(solutions: Sequence[Solution], chosen: Flags) -> Solution:
    """One solution of the chosen systems among those of consecutive batches."""

    def joined(parts: Sequence[object], name: str) -> Any:
        return np.concatenate([getattr(part, name) for part in parts])[chosen]

    systems, solved = [each.system for each in solutions], [each.solved for each in solutions]
    arrays = {name: joined(systems, name) for name in ("gram", "norms", "abs_error")}
    return Solution(
        systems[0]._replace(**arrays),
        Solved(*(joined(solved, field.name) for field in fields(Solved)[:-2])),
        joined(solutions, "counts"),
    )
