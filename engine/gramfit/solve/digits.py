"""Estimating how many digits of the coefficients are right."""

from typing import NamedTuple

import numpy as np

from gramfit.solve import rounding
from gramfit.solve.system import Solved, System
from gramfit_kernels import record
from gramfit_kernels.appraisal import LANE_ERROR
from gramfit_kernels.arrays import Floats

MOST_DIGITS = 15.0


class Errors(NamedTuple):
    """Each coefficient's likely worst error, (systems, k), by cause."""

    fast: Floats  # Rounded products, which an exact pass would remove.
    exact: Floats  # Double-double arithmetic.
    computed: Floats  # Rounding in columns that were computed.


def errors_of(system: System, solved: Solved, response: int) -> Errors:
    """An error E in the Gram matrix moves coefficient a by influence[a]·E·residual."""
    sums, basis = system.sums, system.basis
    influence = np.abs(solved.root.swapaxes(1, 2) @ solved.basis_root)
    residual, rss = solved.residual[:, response, 0], np.abs(solved.rss[:, response, :1])
    variances = (solved.root**2).sum(axis=1)

    def along(sizes: Floats) -> tuple[Floats, Floats]:
        return (influence @ sizes[:, :, None])[:, :, 0], (np.abs(residual) * sizes).sum(1)[:, None]

    dust, dust_residual = along(system.dust * rounding.of_shared_entries(basis, sums))
    # Repeated values round alike, so these bounds assume that no errors cancel.
    moved, moved_residual = along(rounding.of_values(basis, sums, system.norms, record.COMPUTED))
    computed = moved * np.sqrt(rss) + np.sqrt(variances) * moved_residual
    if basis.layout.weight >= 0:
        computed += sums.record[record.COMPUTED, basis.layout.weight] * np.sqrt(variances * rss)
    fast = np.zeros_like(variances)
    if sums.record[record.PEAK].any():
        fast = _of_fast_batches(system, influence, residual, variances, rss)
    return Errors(fast, dust * dust_residual, computed)


def _of_fast_batches(
    system: System, influence: Floats, residual: Floats, variances: Floats, rss: Floats
) -> Floats:
    """Errors of different blocks are independent, so their variances add.

    Each batch had its own centre and guess. The guess is allowed for exactly. Of the centre, only
    the constant takes notice, and it is given the influence and the residual of a typical row.
    """
    sums, basis = system.sums, system.basis
    slots, weight = rounding.anatomy(basis).slots, sums.dense[0]
    whole = np.zeros((len(residual), basis.layout.slots))
    whole[:, slots] = residual
    response = whole[:, sums.design.responses[0] + 1, None]
    spikes, guesses, squares = sums.record[record.SPIKES : record.SPIKE_SQUARES + 1]
    misses = np.abs(spikes * whole**2 + 2 * guesses * whole * response + squares * response**2)
    missed = misses[:, 1:].sum(axis=1)[:, None] + spikes[0] * rss / weight
    peaks = sums.record[record.PEAK]
    reached = influence[:, :, 1:] ** 2 @ peaks[slots[1:]] + variances * peaks[0] / weight
    error: Floats = LANE_ERROR * np.sqrt(reached) * np.sqrt(missed)
    return error


def digits_of(error: Floats, coef: Floats, se: Floats, exact_fit: Floats) -> Floats:
    """For each system, the digits of the worst coefficient, against it or its standard error."""
    scale = np.fmax(np.abs(coef), se)
    # In an exact fit, a coefficient that is zero has no digits to be right or wrong.
    counts = (error > 0) & ~(exact_fit[:, None].astype(bool) & (scale <= error))
    with np.errstate(divide="ignore", invalid="ignore"):
        worst = np.where(counts, error / scale, 0.0).max(axis=1, initial=0.0) + rounding.EPSILON
    digits: Floats = np.clip(np.floor(-10 * np.log10(worst)) / 10, 0.0, MOST_DIGITS)
    return digits
