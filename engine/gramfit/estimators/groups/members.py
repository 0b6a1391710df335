"""The full `Fit` of one group and one response."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramfit.api.fit import FROM_RESIDUALS, check_model, check_penalty, fit_of
from gramfit.api.result import Fit
from gramfit.design import Design
from gramfit.errors import DataError
from gramfit.estimators.groups.figures import Status
from gramfit.expressions.evaluation import Functions
from gramfit.inference.robust import clustered_by
from gramfit.solve.basis import Basis
from gramfit.solve.groups.missing_levels import with_present_references
from gramfit.solve.groups.partition import Partition
from gramfit.solve.solution import Solution
from gramfit.solve.system import System
from gramfit.sums.sums import Sums

Made = dict[tuple[int, int], Fit]
"""By group and response, the fits that the sums alone could not make again."""

_NOTES = {
    Status.NO_REFERENCE_LEVEL: (
        "This group lacks the reference level that the others use, so its own first level serves."
    ),
    Status.IMPRECISE: (
        "This group's values are too far from the others', for their spread, to be fitted from "
        "shared sums. Use fit_many on data that can be read twice, or fit it alone with where=."
    ),
    Status.TOO_FEW_ROWS: "This group has fewer rows than the model has columns.",
}
_DROPPED = "Dropped rows are not counted by group. All the groups together lost {:,}."


@dataclass(frozen=True, slots=True)
class Method:
    """What to solve from sums, and with which errors or penalty."""

    model: Design
    functions: Functions
    kind: str
    penalty: Any

    def __post_init__(self) -> None:
        check_model(only_response(self.model, 0), self.penalty)
        check_penalty(self.penalty)

    @property
    def is_plain(self) -> bool:
        """Whether the kernels can solve many groups at once."""
        return self.kind == "classical" and self.penalty is None and not self.model.absorbed

    @property
    def se_kind(self) -> str:
        """As a `Fit` gives it."""
        if self.kind == "clustered":
            return clustered_by(self.model)
        return self.kind if self.penalty is None else "none"

    @property
    def from_sums(self) -> Method:
        """With classical errors in place of any that need the rows again."""
        return replace(self, kind="classical") if self.kind in FROM_RESIDUALS else self

    @property
    def shown(self) -> slice:
        """Of the formula's columns. Fixed effects stand in for the intercept."""
        return slice(1 if self.model.absorbed else 0, None)

    def fits(self, sums: Sums, responses: Iterable[int] | None = None) -> list[Fit]:
        """The fit of each response to all the rows of these sums."""
        model = with_present_references(self.model, sums) if self.model.by else self.model
        responses = range(len(model.responses)) if responses is None else responses
        if self.penalty is None:
            solution = Solution.of(sums, model)
            return [fit_of(solution, self.functions, self.kind, at) for at in responses]
        from gramfit.estimators.penalties import fit_penalised

        models = (only_response(model, at) for at in responses)
        return [fit_penalised(sums, each, self.functions, self.penalty) for each in models]

    def member(
        self, partition: Partition, statuses: NDArray[Any], made: Made, group: int, response: int
    ) -> Fit:
        """As a fit of the group's rows alone. It holds NaN if its status allows no numbers."""
        sums, status = partition.alone(group), Status(statuses[group, response])
        note = _NOTES.get(status)
        if status <= Status.FAILED:
            try:
                fit = made.get((group, response)) or self.from_sums.fits(sums, [response])[0]
            except DataError as error:
                note = str(error)
            else:
                lost = partition.sums.dropped
                notes = (note, *fit.notes, _DROPPED.format(lost) if lost else None)
                fit.notes = tuple(dict.fromkeys(filter(None, notes)))
                return fit
        fit = self._without_numbers(sums, response)
        fit.notes = (str(note),)
        return fit

    def _without_numbers(self, sums: Sums, response: int) -> Fit:
        basis = Basis(replace(with_present_references(self.model, sums), absorbed=()), sums)
        system = System.of(basis, sums, *basis.gram(sums))
        with np.errstate(all="ignore"):
            solved = system.solve()
        for array in (
            solved.coef,
            solved.augmented_coef,
            solved.rss,
            solved.inverse_cholesky,
            solved.basis_inverse_cholesky,
        ):
            array[:] = np.nan
        solved.aliased[:] = False
        solution = Solution(system, solved, sums.tables[()].counts)
        solution.df_resid = np.full(1, np.nan)
        solution.shown = self.shown
        fit = Fit(solution, self.functions, response)
        fit.digits = math.nan
        return fit


def only_response(model: Design, response: int) -> Design:
    formula = replace(model.formula, responses=(model.formula.responses[response],))
    return replace(model, formula=formula, responses=(model.responses[response],))
