"""A source's sums, read again where the first pass leaves too few digits."""

from __future__ import annotations

from collections.abc import Callable

from gramfit.design import Design
from gramfit.scan import Runner
from gramfit.solve.solution import Solution
from gramfit.sources import Source
from gramfit.sums.sums import Sums
from gramfit.tally import Care, GramPass
from gramfit.terms.expressions import Functions
from gramfit.terms.reader import reader_for
from gramfit_kernels import record

# The estimate allows for the worst rows, and understates by about half a digit even on those.
ENOUGH_DIGITS = 11.7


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
    solution = Solution.of(sums)
    if solution.digits(0, solution.errors(0).fast)[0] >= ENOUGH_DIGITS:
        return sums, solution
    return runner.fold(GramPass(reader, Care.EXACT), source), None
