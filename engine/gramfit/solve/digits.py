"""Estimating how many digits of the coefficients, sigma and the standard errors are right."""

from typing import NamedTuple

import numpy as np

from gramfit.solve import rounding
from gramfit.solve.double_double import high
from gramfit.solve.system import Solved, System
from gramfit_kernels import column_stats
from gramfit_kernels.arrays import Floats
from gramfit_kernels.batch_error import LANE_ERROR

MOST_DIGITS = 15.0
# A fit is exact if its residuals are within this many roundings, or 1/this of an integer's unit.
_EXACT_MARGIN = 1024.0
_MOST_CANCELLATION = 1e4  # Of the columns' roundings that count, as a multiple of the response's.
_COLUMNS_AT_ONCE = 256  # Python hears Ctrl-C only between products.


class Error(NamedTuple):
    """Estimated bounds on the absolute errors from one cause."""

    coef: Floats  # (systems, k)
    variances: Floats  # (systems, k): in the diagonal of the inverse Gram matrix.
    rss: Floats  # (systems, 1)


class Errors(NamedTuple):
    fast: Error  # Rounded products, which an exact pass would remove.
    exact: Error  # Double-double arithmetic.
    computed: Error  # Rounding in columns that were computed.

    def total(self) -> Error:
        return Error(*(a + b + c for a, b, c in zip(*self, strict=True)))


def errors_of(system: System, solved: Solved, response: int) -> Errors:
    """First-order perturbation bounds.

    With c the augmented coefficients, an error E in the Gram matrix moves coefficient a by
    influence[a]·E·c, its variance by influence[a]·E·influence[a], and the RSS by c·E·c.
    """
    sums, basis = system.sums, system.basis
    parts = np.array_split(solved.inverse_cholesky, basis.width // _COLUMNS_AT_ONCE + 1, axis=2)
    influence = np.abs(
        np.hstack([part.swapaxes(1, 2) @ solved.basis_inverse_cholesky for part in parts])
    )
    coef, rss = high(solved.augmented_coef)[:, response], np.abs(solved.rss[:, response, :1])
    variances = solved.unit_variances
    unit_se, residual_norm = np.sqrt(variances), np.sqrt(rss)

    def propagated(sizes: Floats) -> tuple[Floats, Floats]:
        return (influence @ sizes[:, :, None])[:, :, 0], (np.abs(coef) * sizes).sum(1)[:, None]

    def of_rows(sizes: Floats, relative: float) -> Error:
        """From errors of these norms in the functions' values, and a relative one in each product.

        Repeated values round alike, so these bounds assume that no errors cancel.
        """
        of_values, values_on_coef = propagated(sizes)
        return Error(
            of_values * residual_norm + unit_se * (values_on_coef + relative * residual_norm),
            unit_se * (2 * of_values + relative * unit_se),
            residual_norm * (2 * values_on_coef + relative * residual_norm),
        )

    slot = basis.layout.weight
    computed = of_rows(
        rounding.of_values(basis, sums, system.norms, column_stats.COMPUTED),
        sums.stats.stored_error[slot] * rounding.structure(basis).computed[slot],
    )
    if solved.is_refined:  # Each row was whitened in double-double, and then rounded.
        exact = of_rows(
            rounding.EPSILON * system.abs_error, rounding.EPSILON * (2 * basis.width + 8)
        )
    else:
        of_sums, on_coef = propagated(system.abs_error * rounding.of_shared_entries(basis, sums))
        exact = Error(of_sums * on_coef, of_sums**2, on_coef**2)
    fast = Error(np.zeros_like(variances), np.zeros_like(variances), np.zeros_like(rss))
    if sums.stats.max_block_norm.any():
        fast = _of_fast_batches(system, influence, coef, variances, rss)
    return Errors(fast, exact, computed)


def _of_fast_batches(
    system: System, influence: Floats, coef: Floats, variances: Floats, rss: Floats
) -> Error:
    """Errors of different blocks are independent, so their variances add.

    Each batch had its own centre and guess. The guess is allowed for exactly. The centre affects
    only the constant, which is given the influence and the residual of a typical row.
    """
    sums, basis = system.sums, system.basis
    slots, weight = rounding.structure(basis).slots, sums.dense[0]
    by_slot = np.zeros((len(coef), basis.layout.slots))
    by_slot[:, slots] = coef
    response = by_slot[:, sums.design.responses[0] + 1, None]
    norms, guesses, squares = sums.stats.block_norm_moments
    # Σ norm·(coefficient − guess)², less the rounding of this cancellation, which is no error.
    sizes = (norms * by_slot**2 + squares * response**2) * (1 - 4 * rounding.EPSILON)
    guess_errors = np.maximum(sizes + 2 * guesses * by_slot * response, 0.0)
    guess_error = guess_errors[:, 1:].sum(axis=1)[:, None] + norms[0] * rss / weight
    max_norms = sums.stats.max_block_norm
    at_max = influence[:, :, 1:] ** 2 @ max_norms[slots[1:]] + variances * max_norms[0] / weight
    # Each batch's block norm is at most the largest, which bounds the sum of their squares.
    in_total = influence[:, :, 1:] ** 2 @ norms[slots[1:]] + variances * norms[0] / weight
    at_max, in_total = LANE_ERROR * np.sqrt(at_max), np.sqrt(in_total)
    return Error(at_max * np.sqrt(guess_error), at_max * in_total, LANE_ERROR * guess_error)


def least_real_residuals(system: System, solved: Solved, weight_sum: Floats) -> Floats:
    """(systems, responses): the least norm of residuals that the data's rounding cannot explain."""
    stored = system.stored_error()
    rounded = np.einsum("grs,gs->gr", np.abs(high(solved.augmented_coef)), stored)
    # Huge coefficients that cancel must not excuse residuals that the response plainly shows.
    rounded = np.minimum(rounded, _MOST_CANCELLATION * system.of_responses(stored))
    # A response's relative rounding tells its type: 0 for integers, and under EPSILON for times.
    by_function = system.sums.stats.stored_error[rounding.structure(system.basis).variables]
    relative = system.of_responses(by_function.max(axis=0)[None])
    units = np.select([relative == 0, relative < rounding.EPSILON], [1.0, 1e-9])
    return np.array(rounded * _EXACT_MARGIN + units * np.sqrt(weight_sum)[:, None] / _EXACT_MARGIN)


def digits_of(error: Error, coef: Floats, variances: Floats, rss: Floats, df: Floats) -> Floats:
    """For each system, the digits of its worst figure. `rss` and `df` are (systems, 1).

    A coefficient is judged against itself or its standard error, whichever is larger.
    """
    has_errors = (rss > 0) & (df > 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        scale = np.fmax(np.abs(coef), np.sqrt(variances * np.where(has_errors, rss / df, 0.0)))
        # In an exact fit, a coefficient that is zero has no digits to be right or wrong.
        counts = (error.coef > 0) & ~((rss == 0) & (scale <= error.coef))
        of_coef = np.where(counts, error.coef / scale, 0.0)
        of_variances = np.where(variances > 0, error.variances / variances, 0.0)
        of_se = of_variances.max(axis=1, initial=0.0, keepdims=True) + error.rss / rss
    worst = np.hstack([of_coef, np.where(has_errors, of_se / 2, 0.0)]).max(axis=1)
    return as_digits(worst)


def as_digits(relative_error: Floats) -> Floats:
    """To a tenth of a digit, once the figure is rounded to float64."""
    tenths = np.floor(-10 * np.log10(relative_error + 4 * rounding.EPSILON))
    digits: Floats = np.clip(tenths / 10, 0.0, MOST_DIGITS)
    return digits
