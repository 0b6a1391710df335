"""`fit` and `fit_many`: a formula and a source to a result, in one call."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike

from gramfit.api.checked_reading import CheckedReading
from gramfit.api.fits import Fits
from gramfit.api.keywords import (
    AS_TERMS,
    Csv,
    Duplicates,
    Errors,
    FamilyName,
    Link,
    MissingColumns,
    Singletons,
    WeightKind,
    needs_passes_error,
    refusing_keywords,
)
from gramfit.api.result import Fit, check_one_fit
from gramfit.api.saved_fit import accumulator_of
from gramfit.design import Options
from gramfit.errors import FormulaError
from gramfit.estimators.covariance import CLASSICAL
from gramfit.estimators.estimator import Estimator
from gramfit.estimators.glm.families import Family
from gramfit.estimators.groups.solving import stack_of
from gramfit.estimators.least_squares import read_problem
from gramfit.estimators.problem import Problem
from gramfit.expressions.user_functions import Functions
from gramfit.inference import cluster_sums
from gramfit.inference.covariance_types import Autocorrelated, Clustered, covariance_type
from gramfit.parallel import Reading, Runner
from gramfit.passes.binding import Specification, bind, checked_functions
from gramfit.solve.penalties import Penalty
from gramfit.sources.copies import without_repeats
from gramfit.state.defaults import Defaults
from gramfit.sums.sums import check_bare_texts

_NO_DEFAULTS = Defaults()
_MISPLACED = AS_TERMS | {
    "half_life": "half_life= is for a state. Give it to Accumulator(), then update and solve.",
    "data": 'The data is called source=, and comes second: gramfit.fit("y ~ x", data).',
    **dict.fromkeys(
        ("vcov", "cov_type"), 'Choose the errors with se="HC1" or cluster="firm", say.'
    ),
}


@refusing_keywords(_MISPLACED)
def fit(
    formula: str,
    source: object,
    *,
    family: FamilyName | None = None,
    link: Link | None = None,
    where: str | None = None,
    weights: str | None = None,
    weight_kind: WeightKind = "precision",
    se: Errors | None = None,
    cluster: str | Sequence[str] | None = None,
    time: str | None = None,
    lags: int | None = None,
    penalty: Penalty | None = None,
    singletons: Singletons = "drop",
    save: str | PathLike[str] | None = None,
    duplicates: Duplicates | None = None,
    missing_columns: MissingColumns | None = None,
    functions: Functions | None = None,
    threads: int | None = None,
    executor: object = None,
    progress: bool | None = None,
    filesystem: object = None,
    csv: Csv | None = None,
) -> Fit:
    """Fit a formula by least squares or maximum likelihood, in flat memory, on every core.

    Parameters
    ----------
    formula : str
        The model, such as "fare ~ distance + C(zone)". Fixed effects follow a bar, as in
        "y ~ x | worker + firm:year"; `firm[year]` there gives each firm a slope too.
    source : path, data frame, Arrow data or dict of arrays
        The rows. A path may be a folder, a pattern or a URI. Also a list or iterator of these.
    family : {"binomial", "poisson", "gamma"}, optional
        For a generalised linear model, which reads the rows several times.
    link : {"logit", "probit", "cloglog", "log"}, optional
        By default "logit" for the binomial family. The others have only "log".
    where : str, optional
        A condition that rows must meet, such as "distance > 0".
    weights : str, optional
        A column or an expression.
    weight_kind : {"precision", "frequency", "absolute"}
        Whether a weight is 1/variance in any unit, a count of repeated rows, or exactly 1/variance.
    se : {"classical", "HC0", "HC1", "HC2", "HC3", "HAC"}, optional
        The kind of standard error. HC errors read the rows twice.
    cluster : str or sequence of str, optional
        One or two columns, for clustered errors.
    time : str, optional
        For HAC errors, each row's period: a column of whole numbers, or such as 'trunc(t, "hour")'.
    lags : int, optional
        For HAC errors, the most periods apart that rows are correlated. By default, Andrews' rule.
    penalty : Ridge, Lasso or ElasticNet, optional
        With one alpha. A penalised fit has no standard errors.
    singletons : {"drop", "keep"}
        Whether rows that are alone in a level of a fixed effect count in `n`, the clusters and R².
    save : path, optional
        A file for the sums, which `load` reads as an `Accumulator`.
    duplicates : {"skip", "count"}, optional
        What to do with a file that is a copy of another. By default it is refused.
    missing_columns : {"error", "null"}, optional
        What to do with a column that some files or tables lack. By default it is an error.
    functions : mapping of str to callable, optional
        Your own vectorised functions, by the names that the formula calls them.
    threads : int, optional
        By default one a core.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        Where to run, in place of threads.
    progress : bool, optional
        Whether to show a bar. By default on a terminal only.
    filesystem : pyarrow or fsspec filesystem, optional
        For paths in an object store.
    csv : mapping, optional
        Options for text files, such as {"missing": "-999"}. Predictions and plots inherit them.

    Returns
    -------
    Fit

    Examples
    --------
    >>> rows = {"x": [0, 1, 2, 3], "y": [1, 3, 4, 8]}
    >>> line = gramfit.fit("y ~ x", rows)
    >>> line.names, line.coef
    (('Intercept', 'x'), array([0.7, 2.2]))
    >>> gramfit.fit("y ~ x", rows, family="poisson").coef.round(3)
    array([0.261, 0.605])
    """
    options = Options(where, weights, weight_kind, cluster=cluster, time=time)  # type: ignore[arg-type]
    estimator = Estimator(covariance_type(se, options, lags), penalty, singletons=singletons)
    if chosen := Family.named(family, link):
        robust = (
            covariance_type("HC1", options)
            if se is None and estimator.covariance == CLASSICAL
            else None
        )
        estimator = replace(estimator, family=chosen, for_fractions=robust)
    _check_order(formula, source)
    runner = Runner(threads, executor, progress)
    defaults = _NO_DEFAULTS.with_call_options(csv, duplicates, missing_columns)
    reading = Reading(without_repeats(defaults.open(source, filesystem, csv), duplicates), runner)
    given = Specification(formula, options, checked_functions(functions))
    problem = _read(given, estimator, reading, defaults, save, one_fit=True)
    return Fit(*estimator.estimate(problem))


@refusing_keywords(_MISPLACED)
def fit_many(
    formula: str,
    source: object,
    by: str | Sequence[str] | None = None,
    *,
    family: None = None,
    where: str | None = None,
    weights: str | None = None,
    weight_kind: WeightKind = "precision",
    se: Errors | None = None,
    cluster: str | Sequence[str] | None = None,
    time: str | None = None,
    lags: int | None = None,
    penalty: Penalty | None = None,
    singletons: Singletons = "drop",
    save: str | PathLike[str] | None = None,
    duplicates: Duplicates | None = None,
    missing_columns: MissingColumns | None = None,
    functions: Functions | None = None,
    threads: int | None = None,
    executor: object = None,
    progress: bool | None = None,
    filesystem: object = None,
    csv: Csv | None = None,
) -> Fits:
    """Fit a formula to each group, and to each response, as in "a + b ~ x", from one pass.

    Parameters
    ----------
    by : str or sequence of str, optional
        The columns whose values name the groups. The other parameters are those of `fit`, but
        `family` is refused.

    Returns
    -------
    Fits
        A group that cannot be fitted has a `status` that says why.

    Examples
    --------
    >>> rows = {"g": ["a", "a", "b", "b"], "x": [0, 1, 0, 1], "y": [1, 3, 5, 4]}
    >>> gramfit.fit_many("y ~ x", rows, by="g")["b"].coef
    array([ 5., -1.])
    """
    if family is not None:
        raise needs_passes_error(
            "so fit_many, which shares one pass among its fits, does not take it",
            "Call fit for each response, and for each group with where=.",
        )
    options = Options(where, weights, weight_kind, by, cluster, time=time)  # type: ignore[arg-type]
    estimator = Estimator(covariance_type(se, options, lags), penalty, singletons=singletons)
    _check_order(formula, source)
    runner = Runner(threads, executor, progress)
    defaults = _NO_DEFAULTS.with_call_options(csv, duplicates, missing_columns)
    reading = Reading(without_repeats(defaults.open(source, filesystem, csv), duplicates), runner)
    given = Specification(formula, options, checked_functions(functions))
    problem = _read(given, estimator, reading, defaults, save, one_fit=False)
    return Fits(stack_of(problem, estimator))


def _check_order(formula: object, source: object) -> None:
    is_formula = isinstance(formula, str) and "~" in formula[1:]  # A path may begin with ~.
    if not is_formula and isinstance(source, str) and "~" in source[1:]:
        raise FormulaError(f"The formula comes first, and then the data: fit({source!r}, data).")


def _read(
    given: Specification,
    estimator: Estimator,
    reading: Reading,
    defaults: Defaults,
    save: str | PathLike[str] | None,
    *,
    one_fit: bool,
) -> Problem:
    """Bind the model, refuse what cannot be solved, sum the rows, and save the sums."""
    covariance, runner = estimator.covariance, reading.runner
    if estimator.family and not reading.rereadable:
        raise needs_passes_error(
            "and this source can be read only once", "Write it to a file first."
        )
    if estimator.family and save is not None:
        raise needs_passes_error("so it has no sums that could be updated", "Leave out save=.")
    if covariance.needs_rows and not reading.rereadable:
        raise FormulaError(
            f"{covariance.name} errors need a second pass, and this source can be read only once. "
            "Write it to a file first, or use cluster=, which needs only one pass."
        )
    model, rows = bind(given, reading.source, runner)
    reading = CheckedReading(rows, runner, defaults.duplicates != "count", save is not None)
    if one_fit:
        check_one_fit(model.design)
    estimator.check(model.design)
    needs_tables = given.options.by or save is not None or not rows.rereadable
    if needs_tables or not isinstance(covariance, Clustered):
        problem = read_problem(model, reading, defaults, sampled=bool(estimator.family))
    elif not estimator.family and (sums := cluster_sums.scan_if_small(model, reading)) is not None:
        problem = Problem(model, sums, defaults, reading)
    else:
        model = model.with_design(model.design.summed(by_cluster=False))
        problem = read_problem(model, reading, defaults, sampled=bool(estimator.family))
    check_bare_texts(model.design, problem.sums)
    if save is not None:
        saved = replace(
            defaults,
            se=(covariance.name,),
            lags=(str(covariance.lags),) if isinstance(covariance, Autocorrelated) else (),
            penalty=(repr(estimator.penalty),),
            singletons=(estimator.singletons,) * bool(model.design.absorbed),
        )
        accumulator_of(model, problem.sums, rows, saved, reading.checksums).save(save)
    return problem._replace(reading=problem.reading and Reading(rows, runner))
