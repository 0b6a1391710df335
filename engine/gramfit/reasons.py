"""Why a fit lacks a number."""

from collections.abc import Iterator

import numpy as np

from gramfit.solve.solution import Solution


def of(solution: Solution, response: int) -> Iterator[str]:
    """A sentence for each statistic that these rows leave undefined."""
    if solution.df_resid[0] <= 0:
        yield (
            "The model has as many parameters as there are rows, so nothing is left to estimate "
            "sigma or the standard errors from."
        )
    if np.isnan(solution.r2[0, response]):
        yield "The response does not vary, so R² is undefined."
