"""Smoothers, compared by their fitted values along the diagonal of the unit cube."""

import numpy as np
import pyarrow.parquet as pq

import gramfit
from benchmarks.contestants.r_peers import in_r
from datasets.rows import HOLE, RELIEF, height

DIAGONAL = np.arange(1, 10) / 10
BAM_SCRIPT = """
fit <- mgcv::bam(formula, data = rows, discrete = TRUE, nthreads = threads)
predict(fit, as.data.frame(lapply(rows, function(column) 1:9 / 10)))
"""
_SIZE = 60


def _hole_error(fit):
    """The greatest, over the relief."""
    angles, radii = np.meshgrid(np.linspace(0, 2 * np.pi, 60), np.linspace(0, HOLE[2], 20))
    x, z = HOLE[0] + radii * np.cos(angles), HOLE[1] + radii * np.sin(angles)
    return np.abs(fit.predict({"x": x, "z": z}) - height(x, z)).max() / RELIEF


def ours(problem, path):
    def run():
        fit, points = gramfit.fit(problem.formula, path), dict.fromkeys(problem.inputs, DIAGONAL)
        has_hole = problem.workload == "terrain"
        return lambda: {"fitted": fit.predict(points), "hole": has_hole and _hole_error(fit)}

    return run


def bam(problem, path):
    fit = in_r("mgcv", BAM_SCRIPT, problem.formula.replace("k=", 'bs="ps", k='), path)
    return lambda: {"fitted": fit()}


def scipy_surface(problem, path):
    """One sparse solve, with a strength near the one that REML finds."""
    from scipy import sparse
    from scipy.interpolate import NdBSpline
    from scipy.sparse.linalg import spsolve

    knots = (np.arange(-3, _SIZE + 1) / (_SIZE - 3),) * 2

    def run():
        *inputs, y = (
            each.to_numpy() for each in pq.read_table(path, columns=problem.numbers(path))
        )
        design = NdBSpline.design_matrix(np.column_stack(inputs), knots, 3)
        design.resize(len(y), _SIZE**2)
        differences = sparse.csr_array(np.diff(np.eye(_SIZE), 2, axis=0))
        penalty = 2 * sparse.kronsum(*[differences.T @ differences] * 2)
        coef = spsolve((design.T @ design + penalty).tocsc(), design.T @ y)
        surface = NdBSpline(knots, coef.reshape(_SIZE, _SIZE), 3)
        return lambda: {"fitted": surface(np.column_stack([DIAGONAL] * 2))}

    return run
