"""A source's sums, read again where the first pass leaves too few digits."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from gramfit.design import Design
from gramfit.errors import LimitError
from gramfit.inference.second_pass import changed, residual_squares
from gramfit.scan import Runner
from gramfit.solve.far_levels import level_centres
from gramfit.solve.solution import Solution
from gramfit.sources import Source
from gramfit.sums.level_centres import LevelCentres, LevelSums, crossed_runs, with_products
from gramfit.sums.sums import Sums
from gramfit.tally import Care, GramPass
from gramfit.tally.level_pass import LevelPass
from gramfit.terms.expressions import Functions
from gramfit.terms.reader import reader_for
from gramfit_kernels import record

# The estimate allows for the worst rows, and understates by about half a digit even on those.
ENOUGH_DIGITS = 11.7
_RSS_FLOORS = 1e15  # A residual sum of squares under this many floors may lack the twelfth digit.


def scan_sums(
    design: Design,
    functions: Functions,
    source: Source,
    runner: Runner,
    on_merged: Callable[[Sums, object], None] | None = None,
) -> Sums:
    """The sums of the source's rows, read again with the exact kernel if the model needs it."""
    return scan_and_solve(design, functions, source, runner, on_merged)[0]


def scan_and_solve(
    design: Design,
    functions: Functions,
    source: Source,
    runner: Runner,
    on_merged: Callable[[Sums, object], None] | None = None,
) -> tuple[Sums, Solution | None]:
    """The sums, and their solution if it was needed in order to judge them."""
    reader = reader_for(design, functions)
    care = Care.IN_THE_END if source.rereadable else Care.BY_BATCH
    sums = runner.fold(GramPass(reader, care), source, on_merged)
    if not source.rereadable or not sums.record[record.PEAK].any():
        return sums, None
    solution = Solution.unchecked(sums)
    if solution.digits(0, solution.errors(0).fast)[0] >= ENOUGH_DIGITS:
        return sums, solution
    return runner.fold(GramPass(reader, Care.EXACT), source), None


def solve_accurately(
    sums: Sums,
    functions: Functions,
    source: Source,
    runner: Runner,
    first: Solution | None = None,
) -> Solution:
    """The solution of a source's sums, which is `first` unless they leave it too few digits.

    Then far levels are summed again about their own centres, and tiny residuals row by row.
    """
    solution = first or Solution.unchecked(sums)
    if not source.rereadable:
        return solution.checked()
    if centres := _wanted_centres(solution):
        with suppress(LimitError):  # Then the first sums serve, or are refused.
            solution = Solution.unchecked(_about(centres, sums, functions, source, runner))
    solution.checked()
    rss = solution.rss
    if (solution.hides_residuals | (rss > 0) & (_RSS_FLOORS * solution.rss_floor > rss)).any():
        responses = range(rss.shape[1])
        found = [residual_squares(solution, functions, source, runner, at) for at in responses]
        return solution.with_rss(found)
    return solution


def _wanted_centres(solution: Solution) -> LevelCentres:
    if not any(s.factors and len(s.monomials) > 1 for s in solution.basis.segments.values()):
        return {}
    responses = range(len(solution.basis.responses))
    if solution.solved.aliased[0, solution.shown].any() or any(
        solution.digits(at, solution.errors(at).exact)[0] < ENOUGH_DIGITS for at in responses
    ):
        return level_centres(solution.basis, solution.sums)
    return {}


def _about(
    centres: LevelCentres, shared: Sums, functions: Functions, source: Source, runner: Runner
) -> Sums:
    design = with_products(shared.design, crossed_runs(shared.design.runs, centres))
    labels = {factor.label for offsets in centres.values() for factor in offsets.factors}
    levels = {label: shared.levels[label] for label in labels}
    reader = reader_for(design, functions)
    task = LevelPass(reader, Care.EXACT, shared.centres, offsets=centres, levels=levels)
    sums = LevelSums(shared, centres, runner.fold(task, source))
    if sums.n != shared.n or not all(
        np.array_equal(sums.level_counts(label), shared.level_counts(label)) for label in labels
    ):
        raise changed("other rows than the first")
    return sums
