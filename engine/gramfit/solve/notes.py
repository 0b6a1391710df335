"""Why a fit lacks a number."""

from collections.abc import Iterable, Iterator

import numpy as np

from gramfit.solve.solution import Solution


def of(solution: Solution, response: int) -> Iterator[str]:
    """A sentence for each statistic that these rows leave undefined."""
    if solution.df_resid[0] <= 0:
        yield (
            "The model has as many parameters as there are rows, so nothing is left to estimate "
            "sigma or the standard errors from."
        )
    if solution.hides_residuals[0, response]:
        yield (
            "Any residuals are too small beside the response for the sums to show, so sigma reads "
            "0. To measure them, use fit() on data that can be read twice."
        )
    if np.isnan(solution.r2[0, response]):
        yield "The response does not vary, so R² is undefined."
    elif solution.effects and np.isnan(solution.r2_within(response)):
        yield "The fixed effects alone fit the response exactly, so the within R² is undefined."
    if solution.effects:
        yield from _absorbed_columns(solution, solution.effects.absorbed.name)


def _absorbed_columns(solution: Solution, factor: str) -> Iterator[str]:
    aliased = solution.solved.aliased[0].copy()
    aliased[: solution.shown.start] = False
    if not aliased.any():
        return
    names, constant = np.array(solution.basis.names, object), solution.vanishing_columns()
    if (aliased & constant).any():
        yield (
            f"No coefficient for {listed(names[aliased & constant])}: constant within each level "
            f"of {factor}, and so absorbed by its fixed effects."
        )
    if (aliased & ~constant).any():
        yield (
            f"No coefficient for {listed(names[aliased & ~constant])}: determined by the fixed "
            "effects and any earlier terms."
        )


def listed(names: Iterable[str], most: int = 5) -> str:
    every = list(names)
    return ", ".join(every[:most]) + f" and {len(every) - most:,} more" * (len(every) > most)
