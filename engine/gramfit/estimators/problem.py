"""`Problem`: a model and the sums to estimate it from, with what is known of their rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gramfit.parallel import Reading
from gramfit.passes.model import Model
from gramfit.passes.sample import Sample
from gramfit.solve.solution import Solution
from gramfit.state.defaults import Defaults
from gramfit.sums.sums import Sums


class Problem(NamedTuple):
    model: Model  # That of the sums, or a sub-model.
    sums: Sums
    defaults: Defaults = Defaults()
    reading: Reading | None = None  # The rows of the sums, if they can be read again.
    trial: Solution | None = None  # The least-squares solution, if judging the sums needed it.
    sample: Sample | None = None  # Of the rows, if the estimator starts from one.
    # Of a saved model: what reading its rows again made of the least-squares solution.
    correct: Callable[[Solution], Solution] | None = None

    def without_rows(self) -> Problem:
        """What a result may keep, so that it does not keep the source alive."""
        return Problem(self.model, self.sums, self.defaults)
