"""Exact k-fold cross-validation, from sums kept by fold."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gramfit.api.fit import solve_sums
from gramfit.api.result import Fit
from gramfit.base.buffers import from_numpy, from_strings
from gramfit.base.terminal import columns, printable
from gramfit.design.factors import Categorical
from gramfit.errors import DataError, FormulaError
from gramfit.estimators.penalties import Penalty, check_one_response, checked_penalty
from gramfit.expressions.evaluation import Functions
from gramfit.formula import name_of
from gramfit.passes.binding import submodel
from gramfit.solve.penalised import Penalised, sum_of_squares, system_of
from gramfit.solve.system import System
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats

Candidate = str | Penalty | tuple[str, Penalty]
"""A formula, a penalty with one alpha, or both where both are being chosen."""

_MOST_PRINTED = 20
_MOST_UNEVEN = 1e-6  # Fold sizes that are less likely than this show repeated rows.


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class CrossValidation:
    """The error of each candidate on rows that it was not fitted to."""

    candidates: tuple[Candidate, ...]
    fold_mse: Floats  # (candidates, folds that have rows): weighted mean squared errors.
    fit: Fit  # Of the best candidate, on all the rows.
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
        """One row a candidate."""
        table = {
            name: from_strings(values).cast(pa.string())
            if name == "formula"
            else from_numpy(np.array(values))
            for name, values in self._choices().items()
        }
        is_best = np.arange(len(self.candidates)) == self.mse.argmin()
        scores = {"mse": self.mse, "se": self.se, "best": is_best}
        return pa.table(table | {name: from_numpy(values) for name, values in scores.items()})

    def plot(self, **options: Any) -> Any:
        """Draw the error of each candidate with matplotlib."""
        from gramfit.display.plots import plot_validation

        return plot_validation(self, **options)

    def __repr__(self) -> str:
        """A long list is thinned, but keeps the best candidate and its neighbours."""
        count, mse, se, choices = len(self.candidates), self.mse, self.se, self._choices()
        best, step = int(mse.argmin()), math.ceil(count / _MOST_PRINTED)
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


class _Model(NamedTuple):
    """A formula, its equations on all the rows, and the penalties to try it with."""

    text: str | None
    system: System
    penalties: Sequence[Penalty]

    @property
    def name(self) -> str:
        return self.text or self.system.basis.model.text


def cross_validate(
    parts: list[Sums],
    functions: Functions,
    formulas: str | Iterable[str] | None = None,
    *,
    penalty: Any = None,
) -> CrossValidation:
    """Score each formula at each of the penalty's alphas, and refit the best to all the rows."""
    total = sum(parts[1:], parts[0])
    models = _models(total, formulas, None if penalty is None else checked_penalty(penalty))
    folds = [part for part in parts if part.n]
    if len(folds) < 2:
        raise DataError(
            "Cross-validation needs rows in at least two folds. Make the Accumulator with "
            "folds=5, say, on rows that differ; and a fold_by= column needs several labels."
        )
    # Every fold takes the total's level codes, so that one basis serves them all.
    blank = Sums(total.design)
    blank.levels = total.levels
    folds = [blank + fold for fold in folds]
    errors, ranks = [], []
    for training, held in _splits(blank, folds):
        held = held.copy()
        held.move_to(training.centres)
        scores = [_score(model, training, held) for model in models]
        errors.append(np.concatenate([mse for mse, _ in scores]))
        ranks.append([rank for _, rank in scores])
    fold_mse = np.array(errors).T

    unpenalised: Sequence[Penalty | None] = [None]
    tried = [(model, each) for model in models for each in model.penalties or unpenalised]
    model, best = tried[fold_mse.mean(axis=1).argmin()]
    fit = solve_sums(total, functions, model.text, se="classical" if best else None, penalty=best)
    candidates = tuple(_candidate(*each, several=len(models) > 1) for each in tried)
    notes = [*_on_sizes(parts), *_on_levels(models, folds), *_on_ranks(models, np.array(ranks))]
    return CrossValidation(candidates, fold_mse, fit, tuple(notes))


def _models(total: Sums, formulas: Any, penalty: Penalty | None) -> list[_Model]:
    listed = isinstance(formulas, Iterable) and not isinstance(formulas, str)
    texts = list(formulas) if listed else [formulas]
    if formulas is not None and not (texts and all(isinstance(text, str) for text in texts)):
        raise FormulaError(
            'The candidates must be formulas, as in ["y ~ x", "y ~ x + z"]. Give a penalty by '
            "name, as penalty=."
        )
    designs = [submodel(total.design, text) for text in texts]
    for design in designs:
        check_one_response(design)
        if design.responses != designs[0].responses:
            names = " and ".join(name_of(d.formula.responses[0]) for d in (designs[0], design))
            raise FormulaError(
                f"Errors in {names} cannot be compared. Give every candidate the same response."
            )
    systems = [system_of(total, design) for design in designs]
    return [
        _Model(text, system, penalty.along(Penalised(system)) if penalty else ())
        for text, system in zip(texts, systems, strict=True)
    ]


def _splits(others: Sums, folds: list[Sums]) -> Iterator[tuple[Sums, Sums]]:
    """For each fold, the sums of all the rest and its own.

    They are merged, by halves: subtracting a fold from the total would leave its rounding behind.
    """
    if len(folds) == 1:
        yield others, folds[0]
        return
    first, second = folds[: len(folds) // 2], folds[len(folds) // 2 :]
    yield from _splits(sum(second, others), first)
    yield from _splits(sum(first, others), second)


def _score(model: _Model, training: Sums, held: Sums) -> tuple[Floats, int]:
    """The held-out error at each penalty; and with none, the rank of the training rows."""
    basis, rank = model.system.basis, 0
    system, gram = System.of(basis, training, *basis.gram(training)), basis.gram(held)[0][0]
    if model.penalties:
        problem = Penalised(system)
        residuals = [problem.residual(each.minimise(problem)) for each in model.penalties]
    else:
        solved = system.solve()
        residuals, rank = [solved.augmented_coef[0, 0]], int((~solved.aliased).sum())
    return np.array([sum_of_squares(gram, each) for each in residuals]) / gram[0, 0, 0], rank


def _candidate(model: _Model, penalty: Penalty | None, several: bool) -> Candidate:
    """What sets it apart from the others, given whether there are `several` models."""
    if penalty is None or (several and len(model.penalties) == 1):
        return model.name
    return (model.name, penalty) if several else penalty


def _on_sizes(parts: list[Sums]) -> Iterator[str]:
    sizes = np.array([part.n for part in parts], np.float64)
    if empty := int((sizes == 0).sum()):
        yield f"Of the {len(parts)} folds, {empty} had no rows and took no part."
    # Laurent and Massart's bound on the tail of the chi-squared distribution.
    df, tail = len(parts) - 1, -math.log(_MOST_UNEVEN)
    unevenness = ((sizes - sizes.mean()) ** 2).sum() / sizes.mean()
    if not parts[0].design.options.fold_by and unevenness > df + 2 * (math.sqrt(df * tail) + tail):
        yield (
            "The folds are more uneven than chance allows, so many rows are identical. Those share "
            "a fold, which overstates the error. If they are separate observations, give fold_by= "
            "a column that tells them apart."
        )


def _on_levels(models: list[_Model], folds: list[Sums]) -> Iterator[str]:
    factors = (factor for model in models for factor in model.system.basis.codings)
    names = {factor.label: factor.name for factor in factors if isinstance(factor, Categorical)}
    for label, name in names.items():
        spread = np.sum([fold.level_counts(label) > 0 for fold in folds], axis=0)
        if lone := int((spread == 1).sum()):
            yield (
                f"Of the levels of {name}, {lone:,} occurred in only one fold. Their rows were "
                "scored by a fit that had never seen them."
            )


def _on_ranks(models: list[_Model], ranks: Floats) -> Iterator[str]:
    for model, least in zip(models, ranks.min(axis=0), strict=True):
        system = model.system
        unsure = not model.penalties and least < system.basis.width
        if unsure and least < (~system.solve().aliased).sum():
            yield (
                f"Without one of the folds, the rows cannot determine every coefficient of "
                f"{model.name}. Those were taken as zero in that fold."
            )
