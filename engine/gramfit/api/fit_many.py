"""`fit_many`: a fit for each group and each response, from one pass."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from gramfit.api.fit import FROM_RESIDUALS, check_from_sums, check_rereadable, error_kind, fit_of
from gramfit.api.fits import Fits
from gramfit.api.result import Fit
from gramfit.design import Options
from gramfit.estimators.groups.members import Method
from gramfit.estimators.groups.rereading import Rereader
from gramfit.estimators.groups.solving import by_response, count_groups, solve_fits
from gramfit.estimators.least_squares import scan_sums, solve_accurately
from gramfit.expressions.evaluation import Functions
from gramfit.inference.second_pass import robust_errors
from gramfit.parallel import Reading, Runner, open_any
from gramfit.passes.binding import bind, checked_functions, submodel
from gramfit.sources.copies import without_repeats
from gramfit.state.defaults import Defaults
from gramfit.state.remembering import fitted_with, told
from gramfit.sums.sums import Sums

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
    duplicates: str | None = None,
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
    defaults = told(Defaults(), csv, duplicates)
    rows = without_repeats(open_any(source, filesystem=filesystem, csv=csv), duplicates)
    check_rereadable(kind, rows)
    model, rows = bind(formula, options, rows, functions, runner)
    design, reading = model.design, Reading(rows, runner)
    method = Method(design, functions, kind, penalty)
    sums = scan_sums(model, reading, count_groups if len(design.by) > 1 else None)
    if save is not None:
        from gramfit.api.accumulator import accumulator_of

        accumulator_of(sums, functions, rows, fitted_with(defaults, kind, penalty)).save(save)
    if penalty is None and not design.by:
        solution = solve_accurately(sums, model, reading)
        fits = [
            Fit(solution, functions, at, robust_errors(solution, kind, model, reading, at))
            if kind in FROM_RESIDUALS
            else fit_of(solution, functions, kind, at)
            for at in range(len(design.responses))
        ]
        return by_response(sums, method, fits)
    again = Rereader(model.reader, reading) if rows.rereadable else None
    return solve_fits(sums, method, threads, again)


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
    check_from_sums(kind)
    return solve_fits(sums, Method(model, functions, kind, penalty))
