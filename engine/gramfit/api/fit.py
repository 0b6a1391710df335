"""`fit`: a formula and a source to a result, in one call."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from gramfit.api.result import Fit
from gramfit.design import Design, Options
from gramfit.errors import FormulaError
from gramfit.estimators.least_squares import scan_and_solve, solve_accurately
from gramfit.expressions.evaluation import Functions
from gramfit.parallel import Reading, Runner, open_any
from gramfit.passes.binding import bind, checked_functions, submodel
from gramfit.solve.solution import Solution
from gramfit.sources import Source
from gramfit.sources.copies import without_repeats
from gramfit.state.defaults import Defaults
from gramfit.state.remembering import fitted_with, told
from gramfit.sums.sums import Sums

FROM_RESIDUALS = ("HC0", "HC1", "HC2", "HC3")


def fit(
    formula: str,
    source: Any,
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
) -> Fit:
    """Fit the formula to the source's rows by least squares, in flat memory, on every core.

    `se` is "classical" or "HC0" to "HC3"; `cluster` gives one- or two-way clustered errors instead.
    `save` names a file for the sums, which `load` reads as an Accumulator.
    `duplicates` is "skip" or "count", for a file that has the same contents as another.
    """
    options = Options(where, weights, weight_kind, cluster=cluster)  # type: ignore[arg-type]
    functions, kind = checked_functions(functions), error_kind(se, options, penalty)
    check_penalty(penalty)
    runner = Runner(threads, executor, progress)
    defaults = told(Defaults(), csv, duplicates)
    rows = without_repeats(open_any(source, filesystem=filesystem, csv=csv), duplicates)
    check_rereadable(kind, rows)
    model, rows = bind(formula, options, rows, functions, runner)
    design, reading = model.design, Reading(rows, runner)
    check_model(design, penalty)

    sums = None
    if kind == "clustered" and rows.rereadable and save is None:
        from gramfit.inference import cluster_sums

        sums = cluster_sums.scan_if_small(model, reading)
        design = cluster_sums.unclustered(design) if sums is None else design
        model = model.with_design(design)
    solution = None
    if sums is None:
        sums, solution = scan_and_solve(model, reading)
    if save is not None:
        from gramfit.api.accumulator import accumulator_of

        accumulator_of(sums, functions, rows, fitted_with(defaults, kind, penalty)).save(save)
    if penalty is not None:
        return solve_sums(sums, functions, se=se, penalty=penalty)
    solution = solve_accurately(sums, model, reading, solution)
    if kind in FROM_RESIDUALS or (kind == "clustered" and not design.layout.partition):
        from gramfit.inference.second_pass import robust_errors

        return Fit(solution, functions, 0, robust_errors(solution, kind, model, reading))
    return fit_of(solution, functions, kind)


def solve_sums(
    sums: Sums,
    functions: Functions,
    formula: str | None = None,
    *,
    se: str | None = None,
    penalty: Any = None,
) -> Fit:
    """The fit of the sums' model, or of a sub-model, from the sums alone."""
    model, kind = submodel(sums.design, formula), error_kind(se, sums.design.options, penalty)
    check_model(model, penalty)
    if penalty is not None:
        from gramfit.estimators.penalties import fit_penalised

        return fit_penalised(sums, model, functions, penalty)
    return fit_of(Solution.of(sums, model), functions, kind)


def fit_of(solution: Solution, functions: Functions, kind: str, response: int = 0) -> Fit:
    """One response's fit, with a kind of error that the sums alone can give."""
    if kind == "classical":
        return Fit(solution, functions, response)
    check_from_sums(kind)
    from gramfit.inference.robust import clustered

    return Fit(solution, functions, response, clustered(solution, response))


def error_kind(se: str | None, options: Options, penalty: Any = None) -> str:
    """The errors that are asked for: "classical", "clustered", or "HC0" to "HC3"."""
    kind = se if se is not None else "clustered" if options.cluster else "classical"
    if kind not in ("classical", "clustered", *FROM_RESIDUALS):
        raise FormulaError(
            f'se={se!r} is unknown. Use "classical", "HC0", "HC1", "HC2" or "HC3", or give '
            "cluster= for clustered errors."
        )
    if kind == "clustered" and not options.cluster:
        raise FormulaError("Clustered errors need sums by cluster. Name the clusters in cluster=.")
    if kind in FROM_RESIDUALS and options.cluster:
        raise FormulaError(
            f'se="{kind}" treats the rows as independent, and cluster= does not. Give one of them.'
        )
    if penalty is not None and kind != "classical":
        raise FormulaError(
            f"A penalised fit has no standard errors, so it cannot have {kind} ones. Leave out "
            'penalty=, or give se="classical".'
        )
    return kind


def check_from_sums(kind: str) -> None:
    if kind in FROM_RESIDUALS:
        raise FormulaError(
            f"{kind} errors need each row's residual, which sums do not hold. Use "
            f'fit(..., se="{kind}") on the data, or keep sums with cluster=.'
        )


def check_rereadable(kind: str, source: Source) -> None:
    if kind in FROM_RESIDUALS and not source.rereadable:
        raise FormulaError(
            f"{kind} errors need a second pass, and this source can be read only once. Write it "
            "to a file first, or use cluster=, which needs only one pass."
        )


def check_penalty(penalty: Any) -> None:
    """Refuse what is neither None nor a penalty with one alpha, before any row is read."""
    if penalty is not None:
        from gramfit.estimators.penalties import checked_penalty

        checked_penalty(penalty).strengths(1.0)


def check_model(model: Design, penalty: Any) -> None:
    """Refuse a model that cannot give one Fit, with this penalty or None."""
    if len(model.responses) > 1:
        raise FormulaError(
            "The formula has several responses. Use fit_many or solve_many, or write their sum as "
            "I(a + b)."
        )
    if penalty is not None and model.absorbed:
        raise FormulaError(
            "A penalty cannot be combined with fixed effects. Write the factors as C(...) terms, "
            "which are then penalised too."
        )
