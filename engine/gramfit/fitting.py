"""`fit`: a formula and a source to a result, in one call."""

from collections.abc import Mapping
from typing import Any

from gramfit.binding import checked_functions, design_for, submodel
from gramfit.design import Options
from gramfit.errors import FormulaError
from gramfit.result import Fit
from gramfit.scan import Runner, open_any
from gramfit.solve.solution import Solution
from gramfit.sums.sums import Sums
from gramfit.tally import Care, GramPass
from gramfit.terms.expressions import Functions
from gramfit.terms.reader import reader_for
from gramfit_kernels import record

PROMISED_DIGITS = 12


def fit(
    formula: str,
    source: Any,
    *,
    where: str | None = None,
    weights: str | None = None,
    weight_kind: str = "precision",
    functions: Functions | None = None,
    threads: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
    filesystem: Any = None,
    csv: Mapping[str, Any] | None = None,
) -> Fit:
    """Fit the formula to the source's rows by least squares, in flat memory, on every core."""
    options, functions = Options(where, weights, weight_kind), checked_functions(functions)
    runner, rows = (
        Runner(threads, executor, progress),
        open_any(source, filesystem=filesystem, csv=csv),
    )
    design, rows = design_for(formula, options, rows, functions, runner)
    if len(design.responses) > 1:
        raise FormulaError(
            "The formula has several responses. Use fit_many, or write their sum as I(a + b)."
        )
    reader = reader_for(design, functions)
    care = Care.IN_THE_END if rows.rereadable else Care.BY_BATCH
    solution = Solution.of(runner.fold(GramPass(reader, care), rows))
    if rows.rereadable and _needs_exact_pass(solution):
        solution = Solution.of(runner.fold(GramPass(reader, Care.EXACT), rows))
    return Fit(solution, functions)


def solve_sums(
    sums: Sums,
    functions: Functions,
    formula: str | None = None,
    *,
    se: str | None = None,
    penalty: Any = None,
) -> Fit:
    """The fit of the sums' model, or of a sub-model, from the sums alone."""
    return Fit(Solution.of(sums, submodel(sums.design, formula)), functions)


def _needs_exact_pass(solution: Solution) -> bool:
    if not solution.sums.record[record.PEAK].any():
        return False
    return bool(solution.digits(0, solution.errors(0).fast)[0] < PROMISED_DIGITS)
