"""Exact k-fold cross-validation, from sums kept by fold."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramfit.design import Design
from gramfit.design.factors import Categorical
from gramfit.errors import DataError, FormulaError
from gramfit.estimators.covariance import CLASSICAL, CovarianceType
from gramfit.estimators.estimates import Estimates
from gramfit.estimators.estimator import Estimator
from gramfit.estimators.problem import Problem
from gramfit.formula import name_of
from gramfit.passes.binding import submodel
from gramfit.passes.model import Model
from gramfit.solve.double_double import weight_sum
from gramfit.solve.equations import system_of
from gramfit.solve.penalised import PenalisedEquations, sum_of_squares
from gramfit.solve.penalties import Penalty, checked_penalty, minimise, penalty_path
from gramfit.solve.system import System
from gramfit.state.defaults import Defaults
from gramfit.sums.sums import Sums, check_bare_texts
from gramfit_kernels.arrays import Floats

Candidate = str | Penalty | tuple[str, Penalty]
"""A formula, a penalty with one alpha, or both where both are being chosen."""

_MOST_UNEVEN = 1e-6  # Fold sizes that are less likely than this show repeated rows.


class CrossValidated(NamedTuple):
    candidates: tuple[Candidate, ...]
    fold_mse: Floats  # (candidates, folds that have rows): weighted mean squared errors.
    best: Estimates  # On all the rows.
    notes: tuple[str, ...]


class _Submodel(NamedTuple):
    """A formula, its normal equations on all the rows, and the penalties to try it with."""

    text: str | None
    system: System
    penalties: Sequence[Penalty]

    @property
    def name(self) -> str:
        return self.text or self.system.basis.model.text


def cross_validate(
    model: Model,
    parts: list[Sums],
    defaults: Defaults,
    formulas: Iterable[str] | None,
    penalty: Penalty | None,
    covariance: CovarianceType,
) -> CrossValidated:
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
    empty = total.without_rows()
    folds = [empty + fold for fold in folds]
    errors, ranks = [], []
    for training, held in _splits(empty, folds):
        held = held.copy()
        held.move_to(training.centres)
        scores = [_score(each, training, held) for each in models]
        errors.append(np.concatenate([mse for mse, _ in scores]))
        ranks.append([rank for _, rank in scores])
    fold_mse = np.array(errors).T

    unpenalised: Sequence[Penalty | None] = [None]
    tried = [(each, alpha) for each in models for alpha in each.penalties or unpenalised]
    chosen, chosen_penalty = tried[fold_mse.mean(axis=1).argmin()]
    problem = Problem(model.with_design(chosen.system.basis.model), total, defaults)
    estimator = Estimator(covariance if chosen_penalty is None else CLASSICAL, chosen_penalty)
    (best,) = estimator.estimate(problem)
    candidates = tuple(_candidate(*each, several=len(models) > 1) for each in tried)
    notes = [*_notes_on_sizes(parts), *_notes_on_levels(models, folds)]
    notes += _notes_on_ranks(models, np.array(ranks))
    return CrossValidated(candidates, fold_mse, best, tuple(notes))


def check_one_response(design: Design) -> None:
    if len(design.responses) > 1:
        raise FormulaError("The model has several responses. Give a formula with one of them.")


def _models(total: Sums, formulas: Any, penalty: Penalty | None) -> list[_Submodel]:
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
        check_bare_texts(design, total)
        if design.responses != designs[0].responses:
            names = " and ".join(name_of(d.formula.responses[0]) for d in (designs[0], design))
            raise FormulaError(
                f"Errors in {names} cannot be compared. Give every candidate the same response."
            )
    systems = [system_of(total, design) for design in designs]
    return [
        _Submodel(
            text, system, penalty_path(penalty, PenalisedEquations(system)) if penalty else ()
        )
        for text, system in zip(texts, systems, strict=True)
    ]


def _splits(others: Sums, folds: list[Sums]) -> Iterator[tuple[Sums, Sums]]:
    """For each fold, the sums of all the rest and its own.

    The rest are merged, by halves: subtracting a fold from the total would keep its rounding error.
    """
    if len(folds) == 1:
        yield others, folds[0]
        return
    first, second = folds[: len(folds) // 2], folds[len(folds) // 2 :]
    yield from _splits(sum(second, others), first)
    yield from _splits(sum(first, others), second)


def _score(model: _Submodel, training: Sums, held: Sums) -> tuple[Floats, int]:
    """The held-out error at each penalty; and with none, the rank of the training rows."""
    basis, rank = model.system.basis, 0
    system, gram = System.of(basis, training), basis.gram(held)[0][0]
    if model.penalties:
        equations = PenalisedEquations(system)
        combinations = [equations.in_basis(minimise(each, equations)) for each in model.penalties]
    else:
        solved = system.solve()
        combinations, rank = [solved.augmented_coef[0, 0]], int((~solved.aliased).sum())
    return np.array([sum_of_squares(gram, each) for each in combinations]) / weight_sum(gram), rank


def _candidate(model: _Submodel, penalty: Penalty | None, several: bool) -> Candidate:
    """What tells it from the other candidates: its formula, its penalty, or both."""
    if penalty is None or (several and len(model.penalties) == 1):
        return model.name
    return (model.name, penalty) if several else penalty


def _notes_on_sizes(parts: list[Sums]) -> Iterator[str]:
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


def _notes_on_levels(models: list[_Submodel], folds: list[Sums]) -> Iterator[str]:
    factors = (factor for model in models for factor in model.system.basis.codings)
    names = {factor.label: factor.name for factor in factors if isinstance(factor, Categorical)}
    for label, name in names.items():
        spread = np.sum([fold.level_counts(label) > 0 for fold in folds], axis=0)
        if lone := int((spread == 1).sum()):
            yield (
                f"Of the levels of {name}, {lone:,} occurred in only one fold. Their rows were "
                "scored by a fit that had never seen them."
            )


def _notes_on_ranks(models: list[_Submodel], ranks: Floats) -> Iterator[str]:
    for model, least in zip(models, ranks.min(axis=0), strict=True):
        system = model.system
        unsure = not model.penalties and least < system.basis.width
        if unsure and least < (~system.solve().aliased).sum():
            yield (
                f"Without one of the folds, the rows cannot determine every coefficient of "
                f"{model.name}. Those were taken as zero in that fold."
            )
