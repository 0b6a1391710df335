"""A source's sums, read again where the first pass leaves too few digits."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from gramfit.errors import GramfitError, LimitError
from gramfit.inference.second_pass import changed, residual_squares
from gramfit.parallel import Reading
from gramfit.passes.accumulate import KernelPolicy
from gramfit.passes.gram_pass import GramPass
from gramfit.passes.key_counts import KeyCountPass, tables_at_risk
from gramfit.passes.level_pass import LevelPass
from gramfit.passes.model import Model
from gramfit.passes.reading.reader import Reader
from gramfit.solve.basis import Basis
from gramfit.solve.far_levels import cells_of, level_centres
from gramfit.solve.solution import Solution
from gramfit.sums.level_centres import LevelCentres, LevelSums, crossed_runs, with_products
from gramfit.sums.sums import Sums

# The estimate allows for the worst rows, and understates by about half a digit even on those.
ENOUGH_DIGITS = 11.7
_RSS_FLOORS = 1e15  # A residual sum of squares under this many floors may lack the twelfth digit.
_WELL_CONDITIONED = 1e-23  # The relative error of an inverse that no other centre need improve.
# With many levels, solving takes long, and is not tried on columns that have this relative error.
_MANY_LEVELS, _HOPELESS = 50, 1e-8


def scan_sums(
    model: Model,
    reading: Reading,
    on_merged: Callable[[Sums, object], None] | None = None,
) -> Sums:
    """The sums of the source's rows, read again with the exact kernel if the model needs it."""
    return scan_and_solve(model, reading, on_merged)[0]


def scan_and_solve(
    model: Model,
    reading: Reading,
    on_merged: Callable[[Sums, object], None] | None = None,
) -> tuple[Sums, Solution | None]:
    """The sums, and their solution if it was needed in order to judge them."""
    reader = model.reader
    if model.design.labels and reading.rereadable:
        _check_table_sizes(reader, reading)
    care = KernelPolicy.IN_THE_END if reading.rereadable else KernelPolicy.BY_BATCH
    sums = reading.reduce(GramPass(reader, care), on_merged)
    if not reading.rereadable or not sums.stats.max_block_norm.any():
        return sums, None
    solution = Solution.unchecked(sums)
    if solution.digits(0, solution.errors(0).fast)[0] >= ENOUGH_DIGITS:
        return sums, solution
    return reading.reduce(GramPass(reader, KernelPolicy.EXACT)), None


def _check_table_sizes(reader: Reader, reading: Reading) -> None:
    if keys := tables_at_risk(reader.design, reading.source):
        labels = Reader(reader.design, reader.functions, (), sorted(set().union(*keys)))
        try:
            reading.reduce(KeyCountPass(labels, keys))
        except GramfitError:  # Perhaps only because of rows that lack another column.
            reading.reduce(KeyCountPass(reader, keys))


def solve_accurately(
    sums: Sums,
    model: Model,
    reading: Reading,
    first: Solution | None = None,
) -> Solution:
    """The solution of a source's sums, which is `first` unless they leave it too few digits.

    Then far levels are summed again about their own centres, and tiny residuals row by row.
    """
    if not reading.rereadable:
        return (first or Solution.unchecked(sums)).checked()
    centres, solution = _level_centres(sums, first)
    if centres:
        with suppress(LimitError):  # Then the first sums serve, or are refused.
            solution = Solution.unchecked(_about(centres, sums, model, reading))
    solution = (solution or Solution.unchecked(sums)).checked()
    rss = solution.rss
    vague = rss < _RSS_FLOORS * solution.rss_floor
    if np.count_nonzero(vague) and (solution.hides_residuals | vague & (rss > 0)).any():
        responses = range(rss.shape[1])
        found = [residual_squares(solution, model, reading, at) for at in responses]
        return solution.with_rss(found)
    return solution


def _level_centres(sums: Sums, solution: Solution | None) -> tuple[LevelCentres, Solution | None]:
    """Centres for any far levels that cost digits, and the solution if that was needed to tell."""
    blocks = sums.design.layout.blocks
    if not sums.n or not any(factors and len(each) > 1 for factors, each in blocks.items()):
        return {}, solution
    if max(map(len, sums.levels)) > _MANY_LEVELS:
        basis = Basis.of(sums.design, sums)
        if any(cells.errors().max() > _HOPELESS for cells in cells_of(basis, sums)):
            return level_centres(basis, sums), solution
    solution = solution or Solution.unchecked(sums)
    solved, responses = solution.solved, range(len(sums.design.responses))
    is_wanting = solved.aliased[0, solution.shown].any() or (
        ((solved.basis_inverse_cholesky[0] * solution.system.abs_error[0]) ** 2).sum()
        > _WELL_CONDITIONED
        and any(solution.digits(at, solution.errors(at).exact) < ENOUGH_DIGITS for at in responses)
    )
    return level_centres(solution.basis, sums) if is_wanting else {}, solution


def _about(centres: LevelCentres, shared: Sums, model: Model, reading: Reading) -> Sums:
    design = with_products(shared.design, crossed_runs(shared.design.runs, centres))
    labels = {factor.label for offsets in centres.values() for factor in offsets.factors}
    levels = {label: shared.levels[label] for label in labels}
    reader = model.with_design(design).reader
    task = LevelPass(reader, KernelPolicy.EXACT, shared.centres, offsets=centres, levels=levels)
    sums = LevelSums(shared, centres, reading.reduce(task))
    if sums.n != shared.n or not all(
        np.array_equal(sums.level_counts(label), shared.level_counts(label)) for label in labels
    ):
        raise changed("other rows than the first")
    return sums
