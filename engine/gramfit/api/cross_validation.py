"""`CrossValidation`: the public view of the scores of some candidates."""

from __future__ import annotations

import math
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pyarrow as pa

from gramfit.api.result import Fit, no_attribute_error
from gramfit.base.buffers import from_numpy, from_strings
from gramfit.base.phrases import shortened
from gramfit.base.terminal import columns, printable
from gramfit.display.plots import plot_validation
from gramfit.estimators.validation import Candidate
from gramfit_kernels.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PRINTED, _FORMULA_WIDTH = 20, 80


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class CrossValidation:
    """The error of each candidate on rows that it was not fitted to.

    Attributes
    ----------
    candidates : tuple
        Formulas, penalties with one alpha, or pairs of them.
    fold_mse : ndarray
        Weighted mean squared errors, shaped (candidates, folds that have rows).
    fit : Fit
        Of the best candidate, on all the rows.
    notes : tuple of str
        Sentences that say why a score may mislead.

    Examples
    --------
    The examples of the methods use these `scores`.

    >>> sums = gramfit.Accumulator("y ~ x", folds=5).update({"x": range(99), "y": range(99)})
    >>> scores = sums.cross_validate(["y ~ 1", "y ~ x"])
    >>> scores.best
    'y ~ x'
    """

    candidates: tuple[Candidate, ...]
    fold_mse: Floats
    fit: Fit
    notes: tuple[str, ...]

    @property
    def mse(self) -> Floats:
        """The mean over the folds."""
        return np.asarray(self.fold_mse.mean(axis=1))

    @property
    def se(self) -> Floats:
        """The standard deviation over the folds, divided by the root of their number."""
        return np.asarray(self.fold_mse.std(axis=1, ddof=1) / math.sqrt(self.fold_mse.shape[1]))

    @property
    def best(self) -> Candidate:
        """The first candidate with the least `mse`."""
        return self.candidates[self.mse.argmin()]

    def to_arrow(self) -> pa.Table:
        """One row for each candidate.

        Examples
        --------
        >>> scores.to_arrow().column_names
        ['formula', 'mse', 'se', 'best']
        """
        table = {
            name: from_strings(values).cast(pa.string())
            if name == "formula"
            else from_numpy(np.array(values))
            for name, values in self._choices().items()
        }
        is_best = np.arange(len(self.candidates)) == self.mse.argmin()
        scores = {"mse": self.mse, "se": self.se, "best": is_best}
        return pa.table(table | {name: from_numpy(values) for name, values in scores.items()})

    def plot(self, *, path: str | PathLike[str] | None = None, ax: Axes | None = None) -> Figure:
        """Draw the error of each candidate. `path` and `ax` are as in `Fit.plot`.

        Examples
        --------
        >>> figure = scores.plot(path="scores.svg")
        """
        return plot_validation(self.candidates, self.mse, self.se, ax, path)

    if not TYPE_CHECKING:  # Or a type checker would accept any attribute.

        def __getattr__(self, name: str) -> NoReturn:
            raise no_attribute_error(self, name, "scores.fit")

    def __repr__(self) -> str:
        """A long list is thinned, but keeps the best candidate and its neighbours."""
        count, mse, se, choices = len(self.candidates), self.mse, self.se, self._choices()
        best, step = int(mse.argmin()), math.ceil(count / _MOST_PRINTED)
        if "formula" in choices:
            choices["formula"] = shortened(choices["formula"], _FORMULA_WIDTH)
        rows = [
            [
                *(v[at] if name == "formula" else f"{v[at]:.6g}" for name, v in choices.items()),
                *(f"{mse[at]:#.7g}", f"{se[at]:#.3g}", "best" * (at == best)),
            ]
            for at in range(count)
            if at % step == 0 or abs(at - best) <= 1 or at == count - 1
        ]
        title = f"{self.fold_mse.shape[1]}-fold cross-validation on {self.fit.n:,} rows"
        title += f", showing {len(rows)} of {count} candidates" * (len(rows) < count)
        table = columns([[*choices, "mse", "se", ""], *rows])
        return "\n".join([title, "", *table, *(f"\n{printable(note)}" for note in self.notes)])

    def _choices(self) -> dict[str, list[Any]]:
        """The candidates, as a column of formulas, of alphas, or one of each."""
        choices: dict[str, list[Any]] = {}
        for candidate in self.candidates:
            for part in candidate if isinstance(candidate, tuple) else [candidate]:
                name, value = ("formula", part) if isinstance(part, str) else ("alpha", part.alpha)
                choices.setdefault(name, []).append(value)
        return choices
