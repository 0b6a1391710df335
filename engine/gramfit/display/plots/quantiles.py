"""The normal quantile plot of the residuals."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gramfit.base.buffers import from_numpy
from gramfit.display.plots.canvas import DATA, MODEL, Canvas
from gramfit.display.plots.sample import no_rows_error, residual_predictor, thinned, weights_of
from gramfit.errors import FormulaError
from gramfit.estimators.estimates import Estimates
from gramfit.parallel import Runner
from gramfit.passes.lookahead.histogram import Histogram, sortable
from gramfit.passes.lookahead.summaries import FiniteValues
from gramfit.sources import Batch, Source
from gramfit_kernels.arrays import Floats

# Bins are of equal relative width, so the farthest residual is placed as well as any other.
_BINS = 1 << 16
_MOST_DOTS, _END_DOTS = 1_000, 200


def draw_quantiles(canvas: Canvas, estimates: Estimates, source: Source, runner: Runner) -> None:
    from scipy.special import betaincinv, ndtri

    if estimates.likelihood:
        raise FormulaError(
            f"The residuals of a {estimates.likelihood.family.name} model are not meant to be "
            'normal, so it has no quantile plot. Plot its "residuals".'
        )
    values, counts = _distinct_residuals(estimates, source, runner)
    below = np.cumsum(counts)
    ax, n, options = canvas.ax, max(1, round(below[-1])), estimates.model.design.options

    def quantile(shares: Floats) -> Floats:
        return np.array(values[np.searchsorted(below, shares * below[-1])])

    ranks = _ranks(n)
    shares, quartiles = (ranks - 0.5) / n, np.array([0.25, 0.75])
    x, y = ndtri(shares), quantile(shares)
    label = "Rows" if len(ranks) == n else f"Quantiles, and the {_END_DOTS} rows at each end"
    ax.plot(x, y, "o", color=DATA, ms=4 if n < 200 else 2.8, mew=0, zorder=3, label=label)
    if options.has_known_variance:
        slope, intercept, label = 1.0, 0.0, "Normal with the stated errors"
    else:
        slope, intercept = np.polyfit(ndtri(quartiles), quantile(quartiles), 1)
        label = "Normal with the same quartiles"
    # Of n uniform values, that of rank r has the distribution Beta(r, n + 1 − r).
    low, high = (ndtri(betaincinv(ranks, n + 1 - ranks, p)) for p in (0.025, 0.975))
    ax.plot(x, intercept + slope * x, color=MODEL, lw=1.2, label=label)
    ax.fill_between(
        x, intercept + slope * low, intercept + slope * high, color=MODEL, alpha=0.2, lw=0
    )
    name = "Residual × √weight" if options.weights and not _counts_rows(estimates) else "Residual"
    canvas.label(
        f"Quantiles of the residuals of {estimates.formula}",
        f"{n:,} rows{' drawn by their decay' * bool(options.half_life)}. The band is a pointwise "
        "95% interval for a normal sample.",
        "Normal quantile",
        "Residual / stated error" if options.has_known_variance else name,
    )
    canvas.legend()


def _ranks(n: int) -> Floats:
    """All from 1 to n, or those at the ends and others at evenly spaced normal quantiles."""
    from scipy.special import ndtr, ndtri

    if n <= _MOST_DOTS:
        return np.arange(1.0, n + 1)
    ends, edge = np.arange(1.0, _END_DOTS + 1), ndtri(_END_DOTS / n)
    between = np.rint(n * ndtr(np.linspace(edge, -edge, _MOST_DOTS - 2 * _END_DOTS)))
    return np.unique(np.concatenate([ends, between, n + 1 - ends]))


def _distinct_residuals(
    estimates: Estimates, source: Source, runner: Runner
) -> tuple[Floats, Floats]:
    """In one pass, a residual from each bin of a fine histogram, in order, and the bins' counts."""
    predictor, repeated = residual_predictor(estimates, source), _counts_rows(estimates)

    def of_piece(batches: Iterable[Batch]) -> Histogram:
        histogram = Histogram(_BINS, None, None)
        for predicted in predictor.predicted(batches):
            batch, columns, _ = thinned(estimates, predicted)
            weights = weights_of(estimates, batch.data)
            scaled = columns["residual"] * (1.0 if repeated else np.sqrt(weights))
            histogram.add(
                FiniteValues(from_numpy(scaled), weights > 0, weights if repeated else None)
            )
        histogram.finish()
        return histogram

    total = Histogram(_BINS, None, None)
    for part in runner.each(of_piece, source, predictor.request):
        total.merge(part)
    keys, counts = total.counts()
    if not len(keys):
        raise no_rows_error()
    return sortable(keys).view(np.float64), counts


def _counts_rows(estimates: Estimates) -> bool:
    return estimates.model.design.options.weight_kind == "frequency"
