"""`fit_many`: a fit for each group and each response, from one pass."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from gramfit.binding import checked_functions, design_for, submodel
from gramfit.design import Options
from gramfit.errors import DataError, FormulaError
from gramfit.fitting import error_kind, scan_sums
from gramfit.groups.figures import Figures, Status
from gramfit.groups.fits import Fits
from gramfit.groups.keys import Keys
from gramfit.groups.members import Method, only_response
from gramfit.groups.partition import Partition
from gramfit.groups.stack import solve_groups
from gramfit.result import Fit
from gramfit.scan import Runner, open_any
from gramfit.scan.threads import usable_cores
from gramfit.solve.basis import Basis
from gramfit.solve.solution import Solution
from gramfit.sums.sums import Sums
from gramfit.terms.expressions import Functions

__all__ = ["Fits", "fit_many", "solve_many"]


def fit_many(
    formula: str,
    source: Any,
    by: str | Sequence[str] | None = None,
    *,
    where: str | None = None,
    weights: str | None = None,
    weight_kind: str = "precision",
    se: str | None = None,
    cluster: str | Sequence[str] | None = None,
    penalty: Any = None,
    save: str | PathLike[str] | None = None,
    functions: Functions | None = None,
    threads: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
    filesystem: Any = None,
    csv: Mapping[str, Any] | None = None,
) -> Fits:
    """Fit the formula to each group of `by`, and to each response, as in "a + b ~ x".

    The other options are those of `fit`. A group that cannot be fitted gets a status.
    """
    options = Options(where, weights, weight_kind, by, cluster)  # type: ignore[arg-type]
    functions, kind = checked_functions(functions), error_kind(se, options, penalty)
    runner = Runner(threads, executor, progress)
    rows = open_any(source, filesystem=filesystem, csv=csv)
    from_residuals = kind.startswith("HC")
    if from_residuals and options.by:
        raise FormulaError(
            f"{kind} errors are not available by group. Fit one group at a time with where=, or "
            "give cluster=."
        )
    if from_residuals and not rows.rereadable:
        raise FormulaError(
            f"{kind} errors need a second pass, and this source can be read only once. Write it "
            "to a file first, or use cluster=."
        )
    design, rows = design_for(formula, options, rows, functions, runner)
    method = Method(design, functions, kind, penalty)
    sums = scan_sums(design, functions, rows, runner)
    if save is not None:
        from gramfit.accumulator import accumulator_of

        accumulator_of(sums, functions, rows).save(save)
    if not from_residuals:
        return _solve(sums, method, threads)
    from gramfit.inference.second_pass import robust_errors

    solutions = [Solution.of(sums, only_response(design, r)) for r in range(len(design.responses))]
    fits = [
        Fit(s, functions, 0, robust_errors(s, kind, functions, rows, runner)) for s in solutions
    ]
    return _by_response(sums, method, fits)


def solve_many(
    sums: Sums,
    functions: Functions,
    formula: str | None = None,
    *,
    se: str | None = None,
    penalty: Any = None,
) -> Fits:
    """The fits of the sums' model, or of a sub-model. The sums must not change afterwards."""
    model, kind = submodel(sums.design, formula), error_kind(se, sums.design.options, penalty)
    return _solve(sums, Method(model, functions, kind, penalty), None)


def _solve(sums: Sums, method: Method, threads: int | None) -> Fits:
    model = method.model
    if not model.by or not sums.n:  # With no rows, solving says why there are none.
        return _by_response(sums, method, method.fits(sums))
    partition, basis = Partition(sums), Basis(replace(model, absorbed=()), sums)
    figures, unanchored = solve_groups(partition, basis, threads or usable_cores(), method)
    if not method.is_plain:
        _fit_one_by_one(partition, method, basis.names, figures)
    figures.withhold(unanchored)
    shown = method.shown
    figures = replace(figures, coef=figures.coef[..., shown], se=figures.se[..., shown])
    fit_at = partial(method.member, partition, figures.status)
    return Fits(Keys(model, partition), basis.names[shown], figures, fit_at, method, sums)


def _fit_one_by_one(
    partition: Partition, method: Method, names: tuple[str, ...], figures: Figures
) -> None:
    places = {name: place for place, name in enumerate(names)}
    for group in range(len(partition)):
        try:
            fits = method.fits(partition.alone(group))
        except DataError:
            figures.status[group] = np.maximum(figures.status[group], Status.FAILED)
            continue
        for response, fit in enumerate(fits):
            figures.record((group, response), fit, places)


def _by_response(sums: Sums, method: Method, fits: list[Fit]) -> Fits:
    names = fits[0].names
    places = {name: place for place, name in enumerate(names)}
    figures = Figures.blank(np.array([fits[0].n]), len(fits), len(names))
    for response, fit in enumerate(fits):
        figures.record((0, response), fit, places)
    return Fits(Keys(method.model, None), names, figures, lambda _, at: fits[at], method, sums)
