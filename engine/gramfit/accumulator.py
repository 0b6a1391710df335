"""`Accumulator`: sums that take more rows, merge, and solve without reading data."""

from __future__ import annotations

import copy
from typing import Any

from gramfit.binding import checked_functions, design_for
from gramfit.design import Options
from gramfit.errors import DataError
from gramfit.fitting import solve_sums
from gramfit.result import Fit
from gramfit.scan import Runner, open_any
from gramfit.solve.solution import normal_equations
from gramfit.sums.sums import Sums
from gramfit.tally import GramPass
from gramfit.terms.expressions import Functions
from gramfit.terms.reader import reader_for
from gramfit_kernels.arrays import Floats


class Accumulator:
    def __init__(
        self,
        formula: str,
        *,
        where: str | None = None,
        weights: str | None = None,
        weight_kind: str = "precision",
        by: Any = None,
        cluster: Any = None,
        functions: Functions | None = None,
    ) -> None:
        self._text, self._options = formula, Options(where, weights, weight_kind, by, cluster)
        self._functions = checked_functions(functions)
        self._sums: Sums | None = None

    def update(self, source: Any, *, threads: int | None = None) -> Accumulator:
        rows = open_any(source)
        if self._sums is None:
            design, rows = design_for(self._text, self._options, rows, self._functions)
        else:
            design = self._sums.design
        part = Runner(threads).fold(GramPass(reader_for(design, self._functions)), rows)
        self._sums = part if self._sums is None else self._sums + part
        return self

    def __add__(self, other: Accumulator) -> Accumulator:
        merged = copy.copy(self if self._sums else other)
        if self._sums and other._sums:
            merged._sums = self._sums + other._sums
        return merged

    def _total(self) -> Sums:
        if self._sums is None:
            raise DataError("There are no rows to fit. Call update() first.")
        return self._sums

    def solve(self, formula: str | None = None) -> Fit:
        return solve_sums(self._total(), self._functions, formula)

    def gram(self) -> Floats:
        return normal_equations(self._total())[0]

    def rhs(self) -> Floats:
        return normal_equations(self._total())[1][:, 0]
