"""The model's values on a grid that is fine enough to show its fastest cycle without aliasing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gramfit.display.plots.sample import PlotData
from gramfit.estimators.estimates import Estimates
from gramfit.expressions.floats import to_float64
from gramfit.predict import NewRows, Prediction, PredictionOptions
from gramfit_kernels.arrays import Floats

_PROBES = 1_000


def model_on(
    estimates: Estimates, data: PlotData, grid: Sequence[Floats], interval: str | None = None
) -> dict[str, Floats]:
    positions, rows = data.near(grid)
    options = PredictionOptions(unseen="nan", filtered="predict", interval=interval)
    table = Prediction(estimates, NewRows(rows), options).table()
    columns = {name: to_float64(table[name].combine_chunks()) for name in table.column_names}
    return columns | {"position": positions}


def resolved(
    estimates: Estimates,
    data: PlotData,
    ranges: Sequence[Sequence[float]],
    sizes: Sequence[int],
    tolerance: float,
) -> tuple[list[Floats], Floats] | None:
    """The axes of the first grid, of these sizes a side, that resolves the model; and its values.

    A grid does so if interpolation gives the model at random points, with a mean error within the
    `tolerance` of its range. Unlike a second grid, random points cannot keep step with a cycle.
    """
    from scipy.interpolate import interpn

    rng = np.random.default_rng(0)
    probes = [rng.uniform(low, high, _PROBES) for low, high in ranges]
    truth = model_on(estimates, data, probes)["prediction"]
    for size in sizes:
        axes = [np.linspace(low, high, size) for low, high in ranges]
        grid = [each.ravel() for each in np.meshgrid(*axes, indexing="ij")]
        values = model_on(estimates, data, grid)["prediction"].reshape([size] * len(axes))
        with np.errstate(invalid="ignore"):
            errors = np.abs(interpn(axes, values, np.transpose(probes)) - truth)
        if not (known := np.isfinite(errors)).any():
            return axes, values
        rounding = 1e-14 * np.abs(truth[known]).max()
        if errors[known].mean() <= tolerance * np.ptp(truth[known]) + rounding:
            return axes, values
    return None
