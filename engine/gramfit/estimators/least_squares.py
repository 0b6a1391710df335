"""A source's sums, read again where the first pass leaves too few digits."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

import numpy as np

from gramfit.design import Design
from gramfit.errors import DataError, GramfitError, LimitError
from gramfit.estimators.problem import Problem
from gramfit.estimators.two_stage import TwoStage
from gramfit.parallel import Reading
from gramfit.passes.accumulate import KernelPolicy, accumulate, accumulate_about_levels
from gramfit.passes.gram_pass import GramPass
from gramfit.passes.key_counts import KeyCountPass, tables_at_risk
from gramfit.passes.long_pieces import in_long_pieces
from gramfit.passes.long_series import Series, series_in
from gramfit.passes.model import Model
from gramfit.passes.reading.reader import Reader
from gramfit.passes.refinement import can_refine, refined
from gramfit.passes.residuals import residual_squares
from gramfit.passes.sample import SamplingPass, is_worth_sampling
from gramfit.solve.basis import Basis
from gramfit.solve.digits import Error
from gramfit.solve.far_levels import cells_of, check_digits, level_centres
from gramfit.solve.groups.partition import check_groups_so_far
from gramfit.solve.large_category import LargeCategory
from gramfit.solve.rounding import of_vectors
from gramfit.solve.solution import Solution
from gramfit.state.defaults import Defaults
from gramfit.sums.downdating import FEWEST_DIGITS
from gramfit.sums.sums import Sums

# For 12 true digits, since the estimate understates by about half a digit even on the worst rows.
ENOUGH_DIGITS = 11.7
_RSS_FLOORS = 1e15  # A residual sum of squares under this many floors may lack the twelfth digit.
_WELL_CONDITIONED = 1e-23  # The relative error of an inverse that no other centre need improve.
_NEARLY_COLLINEAR = 1e-18  # Likewise, of one that whitening the rows need not.
# With many levels, solving takes long, and is not tried on columns that have this relative error.
_MANY_LEVELS, _IMPRECISE = 50, 1e-8
_NEGLIGIBLE = 1e-10  # A column's relative error, whose square is that of the normal equations.


def read_problem(
    model: Model, reading: Reading, defaults: Defaults, *, sampled: bool = False
) -> Problem:
    """Sum the source's rows, a second time with the exact kernel if the model needs it."""
    reader = Reader.of(model)
    if model.design.labels and reading.rereadable:
        _check_table_sizes(reader, reading)
    series = series_in(model.design) if reading.rereadable and not sampled else None
    spreads_first = series and series.beats_kernels(reading)
    if series and spreads_first and (trial := _by_spreading(series, model, reading)):
        return Problem(model, trial.sums, defaults, reading, trial)
    policy = KernelPolicy.IN_THE_END if reading.rereadable else KernelPolicy.BY_BATCH
    on_merged = check_groups_so_far if len(model.design.by) > 1 else None
    # REML would take a sample's noise for detail in all the rows.
    if sampled and not model.design.has_smooths and is_worth_sampling(reading.source):
        sums, sample = in_long_pieces(reading, reader).reduce(
            SamplingPass(GramPass(reader, policy))
        )
    else:
        sums, sample = accumulate(model, reading, policy=policy, on_merged=on_merged), None
    if not reading.rereadable:
        return Problem(model, sums, defaults)
    trial = None
    if np.count_nonzero(sums.stats.max_block_norm):  # The fast kernel was used.
        trial = _solution_if_accurate(sums)
        if not trial and series and not spreads_first:
            trial = _by_spreading(series, model, reading)
        sums = trial.sums if trial else accumulate(model, reading, policy=KernelPolicy.EXACT)
    return Problem(model, sums, defaults, reading, trial, sample)


def _by_spreading(series: Series, model: Model, reading: Reading) -> Solution | None:
    return next(filter(_is_accurate, series.solutions(model, reading)), None)


def _is_accurate(solution: Solution, response: int = 0) -> bool:
    """Whether the errors that the exact kernel would lessen leave enough digits."""
    fast, exact, _ = solution.errors(response)
    error = Error(
        *(np.where(own <= least, 0.0, own) for own, least in zip(fast, exact, strict=True))
    )
    if error.rss[0, 0] > solution.rss[0, response]:  # Rounding may have made the fit look exact.
        return False
    return bool(solution.digits(response, error)[0] >= ENOUGH_DIGITS)


def _solution_if_accurate(sums: Sums) -> Solution | None:
    """None if the fast kernel's rounding costs it digits, or may have hidden an instrument."""
    trial = Solution.of(sums, sums.design)
    if sums.design.instruments:
        try:
            trial = TwoStage.from_ordinary(trial)
        except DataError:
            return None
        first = trial.stages.first
        if first.solved.aliased[0, first.basis.exogenous :].any():
            return None
        if not all(_is_accurate(first, at) for at in range(len(first.basis.responses))):
            return None
    return trial if _is_accurate(trial) else None


def solution_of(
    sums: Sums, model: Design, *, allow_few_rows: bool = False, threads: int | None = None
) -> Solution:
    """By least squares, in two stages if the model has instruments."""
    solution = Solution.of(sums, model, allow_few_rows=allow_few_rows, threads=threads)
    if not model.instruments:
        return solution
    return TwoStage.from_ordinary(solution)


def _check_table_sizes(reader: Reader, reading: Reading) -> None:
    if keys := tables_at_risk(reader.design, reading.source):
        labels = reader.of_labels(sorted(set().union(*keys)))
        try:
            reading.reduce(KeyCountPass(labels, keys))
        except GramfitError:  # Perhaps only because of rows that lack another column.
            reading.reduce(KeyCountPass(reader, keys))


def least_squares(problem: Problem, allow_few_rows: bool) -> Solution:
    """The solution of the problem's sums, unless they leave too few digits and rows can be read.

    Then far levels are summed again about their own centres, nearly collinear columns once they
    are whitened, and tiny residuals row by row.
    """
    model, sums, _, reading, solution, *_ = problem
    threads = reading.runner.threads if reading else None
    solve = partial(solution_of, allow_few_rows=allow_few_rows, threads=threads)
    if not _has_slopes_by_level(sums) and (category := LargeCategory.of(model.design, sums)):
        absorbing = problem._replace(model=model.with_design(category.absorbing), trial=None)
        if found := category.solution(least_squares(absorbing, allow_few_rows)):
            return found
    if reading and _has_slopes_by_level(sums):
        # An instrument that is lost to rounding would make solving fail.
        unsafe = max(map(len, sums.levels)) > _MANY_LEVELS or bool(model.design.instruments)
        imprecise = unsafe and _has_far_levels(sums, _IMPRECISE)
        if imprecise or _lacks_digits(solution := solution or solve(sums, sums.design)):
            model, sums, _, _, solution, *_ = _centred_by_level(problem._replace(trial=solution))
    solution = solution or solve(sums, model.design)
    solution.checked()
    if problem.correct:
        return problem.correct(solution)
    if not reading and _has_slopes_by_level(sums) and _is_ill_conditioned(solution):
        check_digits(solution.basis, sums, _digits_of_sums(solution))
    if reading and needs_refining(solution):
        return refined(solution, model, reading)
    if reading and _rss_lacks_digits(solution):
        every = range(len(model.design.responses))
        rss = [residual_squares(solution, model, reading, at) for at in every]
        return _with_residuals_checked(solution.with_rss(rss), reading)
    return solution if reading else _with_residuals_checked(solution, reading)


def needs_refining(solution: Solution) -> bool:
    return _is_imprecise(solution, _NEARLY_COLLINEAR) and can_refine(solution)


def _with_residuals_checked(solution: Solution, reading: Reading | None) -> Solution:
    """Refuse a fit that looks exact, if rounding could hide residuals that are not even small."""
    if solution.residuals.margin or not (is_hidden := solution.hides_residuals).any():
        return solution
    squares = solution.sums.squares[np.add(solution.basis.model.responses, 1)]
    if (is_hidden & (solution.rss_floor * 10.0**FEWEST_DIGITS > squares)).any():
        first = "Leave" if reading else "Use fit() on data that can be read twice, or leave"
        raise DataError(
            "The sums cannot tell how large the residuals are, because the columns are nearly "
            f"collinear. {first} out a term that the others nearly determine."
        )
    return solution


def with_far_levels_centred(problem: Problem) -> Problem:
    """For an estimator that has no least-squares solution to judge the sums by."""
    sums = problem.sums
    if problem.reading and _has_slopes_by_level(sums) and _has_far_levels(sums, _NEGLIGIBLE):
        return _centred_by_level(problem)
    return problem


def _has_slopes_by_level(sums: Sums) -> bool:
    if not (sums.levels and sums.n):
        return False
    return any(factors and len(each) > 1 for factors, each in sums.design.layout.blocks.items())


def _has_far_levels(sums: Sums, tolerance: float) -> bool:
    """Whether in some level, a column has more than this relative error."""
    every = cells_of(Basis.of(sums.design, sums), sums)
    return any(cells.errors().max() > tolerance for cells in every)


def _lacks_digits(solution: Solution) -> bool:
    return bool(solution.solved.aliased[0, solution.shown].any()) or _is_imprecise(solution)


def _is_imprecise(solution: Solution, tolerance: float = _WELL_CONDITIONED) -> bool:
    return _is_ill_conditioned(solution, tolerance) and _digits_of_sums(solution) < ENOUGH_DIGITS


def _is_ill_conditioned(solution: Solution, tolerance: float = _WELL_CONDITIONED) -> bool:
    return of_vectors(solution.whitened_regressors, solution.system.abs_error)[1] > tolerance


def _digits_of_sums(solution: Solution) -> float:
    """What double-double rounding alone leaves, for the worst response."""
    responses = range(len(solution.basis.responses))
    return min(float(solution.digits(at, solution.errors(at).exact)[0]) for at in responses)


def _rss_lacks_digits(solution: Solution) -> bool:
    if solution.residuals.margin >= _RSS_FLOORS:
        return False
    small = solution.rss < _RSS_FLOORS * solution.rss_floor
    return bool((solution.hides_residuals | small & (solution.rss > 0)).any())


def _centred_by_level(problem: Problem) -> Problem:
    """With the rows summed again about a centre in each level, if any level is far."""
    model, sums, defaults, reading, *_ = problem
    if reading and (centres := level_centres(Basis.of(sums.design, sums), sums)):
        with suppress(LimitError):  # Then the first sums serve, or are refused.
            sums = accumulate_about_levels(model, reading, sums, centres)
            return Problem(model.with_design(sums.design), sums, defaults, reading)
    return problem
