"""A second Cholesky step (CholeskyQR2) from the rows, for columns that are nearly collinear.

Normal equations lose twice the digits of the condition number. But the first solution's whitened
columns are nearly orthonormal, so the sums of their products lose none, and correct it. Only the
whitening of each row then loses digits, and half as many.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from gramfit.parallel import Reading
from gramfit.passes.accumulate import KernelPolicy, accumulate
from gramfit.passes.model import Model
from gramfit.passes.residuals import FittedRows
from gramfit.passes.reweight import NewWeights, Reweighting
from gramfit.solve.double_double import high
from gramfit.solve.reorthogonalisation import second_step
from gramfit.solve.solution import Solution
from gramfit.solve.sparse import product
from gramfit_kernels.arrays import DDVector

# Whitened rows are dense, even those of categories, so a wide model can afford few of them.
_FEW_COLUMNS, _MOST_PRODUCTS = 100, 1e9
_MOST_LEVEL_MEANS = 1 << 24  # Of all the whitened columns, in the levels of a fixed effect.
_MOST_PASSES = 3  # Each takes about 15 digits from the error of the fitted values.


def can_refine(solution: Solution) -> bool:
    basis, effects = solution.basis, solution.effects
    is_costly = basis.width > _FEW_COLUMNS and solution.sums.n * basis.width**2 > _MOST_PRODUCTS
    if is_costly or basis.model.instruments:
        return False
    if not effects:
        return True
    return not effects.sparse and basis.width * effects.largest.functions <= _MOST_LEVEL_MEANS


def refined(solution: Solution, model: Model, reading: Reading) -> Solution:
    """The solution with the same aliased columns, and the digits that its sums had lost."""
    for _ in range(_MOST_PASSES):
        solution, has_converged = _one_pass(solution, model, reading)
        if has_converged:
            break
    return solution


def _one_pass(solution: Solution, model: Model, reading: Reading) -> tuple[Solution, bool]:
    """It has converged if the correction is no larger than the residuals, which hide its error."""
    solved, effects, k = solution.solved, solution.effects, solution.basis.width
    in_basis = np.concatenate([solved.whitened[0], solved.augmented_coef[0]])
    in_columns = np.concatenate([solved.inverse_cholesky[0], solved.coef[0]])
    order = np.arange(len(in_basis))
    if solution.basis.elimination_order is not None:  # The factor is triangular in that order.
        order[:k] = solution.basis.elimination_order
    rule = partial(_evaluated, effects.extended(in_basis[order]) if effects else in_basis[order])
    reweight = Reweighting(solution, 0, rule, needs_columns=True, new_columns=len(order))
    sums = accumulate(model, reading, reweight=reweight, policy=KernelPolicy.EXACT).sums
    table, entry = sums.tables[()], sums.design.layout.tables[()].entry[1:, 1:]
    gram = np.ascontiguousarray(table.sums[0][:, entry].swapaxes(0, 1))

    step = second_step(gram[None], k)
    in_basis[order] = product(step.rows[0], in_basis[order])
    in_columns[order] = high(step.rows[0]) @ in_columns[order]
    solved = replace(
        solved,
        whitened=in_basis[None, :k],
        augmented_coef=in_basis[None, k:],
        inverse_cholesky=in_columns[None, :k],
        coef=in_columns[None, k:],
        rss=step.rss,
        is_refined=True,
    )
    solution = replace(solution, solved=solved)
    before = high(gram).diagonal()[k:]
    return solution, bool((before <= 2 * solution.rss[0] + solution.rss_floor[0]).all())


def _evaluated(combinations: DDVector, run: FittedRows) -> NewWeights:
    weights = np.ones(len(run.residuals)) if run.weights is None else run.weights
    columns = run.rows.combinations(combinations)
    if run.working:  # The rows hold the observed response.
        columns[-1] = -run.residuals
    return NewWeights(weights, columns=columns)
