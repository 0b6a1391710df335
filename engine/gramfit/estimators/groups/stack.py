"""Solving every group in the kernels, a cache-sized run of groups at a time."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramfit.estimators.groups.figures import Figures, Status
from gramfit.estimators.groups.members import Method
from gramfit.solve import far_levels, rounding
from gramfit.solve.basis import Basis
from gramfit.solve.groups import precision_check
from gramfit.solve.groups.missing_levels import absences_in
from gramfit.solve.groups.partition import Partition
from gramfit.solve.solution import Solution
from gramfit.solve.system import System
from gramfit_kernels import column_stats
from gramfit_kernels.arrays import Flags

_RUN_CELLS = 1 << 17  # Entries of Gram matrices to solve at a time.
_MOST_VARIANCE_ERROR = 1e-6
_MOST_UNSEEN_ERROR = 1e-10  # For scores and penalties, whose sums this solution only resembles.


class Stack(NamedTuple):
    figures: Figures
    unanchored: Flags  # (groups, k): the coefficients that refer to a level that a group lacks.
    by_levels: NDArray[np.uint8]  # (groups,): the status that the levels alone give.


def solve_groups(partition: Partition, basis: Basis, threads: int, method: Method) -> Stack:
    """Each group's least-squares fit.

    Unless the method is plain, this only screens the groups, and leaves their rank to it.
    """
    count, step = len(partition), max(1, _RUN_CELLS // basis.size**2)
    figures = Figures.blank(partition.counts, len(basis.responses), basis.width)
    unanchored = np.empty((count, basis.width), np.bool_)
    by_levels = np.empty(count, np.uint8)

    def solve(start: int) -> None:
        run = slice(start, start + step)
        with np.errstate(all="ignore"):  # A group that overflows gets a status, not a warning.
            found = _solve_run(partition, basis, start, figures[run], method)
        unanchored[run], by_levels[run] = found

    starts = range(0, count, step)
    if threads == 1 or len(starts) == 1:
        list(map(solve, starts))
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(solve, starts))
    return Stack(figures, unanchored, by_levels)


def _solve_run(
    partition: Partition, basis: Basis, start: int, out: Figures, method: Method
) -> tuple[Flags, NDArray[np.uint8]]:
    count = len(out.n)
    sums = partition.run(start, start + count)
    gram, reach = basis.gram(
        sums, partition.split, count, lambda key, codes: partition.groups_of(key, codes) - start
    )
    norms, dust = np.sqrt(np.abs(reach)), partition.abs_error(gram[:, 0, 0, 0])
    dust = column_stats.ROUNDING * norms + dust[:, rounding.anatomy(basis).slots]
    system = System(basis, partition.sums, gram, norms, dust)
    solution = Solution(system, system.solve(), partition.counts[start : start + count])
    out.coef[:], out.se[:], out.rss[:], out.r2[:] = (
        solution.coef, solution.se, solution.rss, solution.r2,
    )  # fmt: skip
    out.df_resid[:] = out.df_inference[:] = solution.df_resid[:, None]
    for response in range(len(basis.responses)):
        out.digits[:, response] = solution.digits(response)

    widths, unanchored = absences_in(basis, partition, sums, start, count)
    too_few = np.maximum(solution.counts, solution.observations) < widths
    too_few &= method.penalty is None
    collinear = solution.rank < widths
    tolerance = _MOST_VARIANCE_ERROR if method.is_plain else _MOST_UNSEEN_ERROR
    doubtful = precision_check.has_vague_errors(solution, tolerance) | collinear[:, None]
    doubtful |= bool(method.model.absorbed)  # Nothing here tells how much varies within levels.
    doubtful[too_few] = False
    if (suspects := np.asarray(doubtful.any(axis=1))).any():
        doubtful[suspects] &= precision_check.is_remote(system, suspects)[:, None]
    if collinear.any():
        for cells in far_levels.cells_of(basis, sums, partition.split):
            groups = partition.groups_of(cells.key, cells.codes) - start
            lost = groups[cells.unresolved().any(axis=0)]
            doubtful[lost[collinear[lost]]] = True
    by_levels = np.where(widths < basis.width, Status.ABSENT_LEVELS, Status.OK).astype(np.uint8)
    by_levels[unanchored.any(axis=1)] = Status.NO_REFERENCE_LEVEL
    faults = {
        Status.NO_RESIDUAL_DF: (solution.df_resid <= 0) & method.is_plain,
        Status.COLLINEAR: collinear & method.is_plain,
        Status.IMPRECISE: doubtful | precision_check.underflows(system)[:, None],
        Status.TOO_FEW_ROWS: too_few,
    }
    for status, found in faults.items():
        out.status[found] = status
    np.maximum(out.status, by_levels[:, None], out=out.status)
    return unanchored, by_levels
