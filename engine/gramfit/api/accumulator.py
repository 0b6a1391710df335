"""`Accumulator`: sums that take more rows, merge, and solve without reading data."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any, Literal

import numpy as np

from gramfit.api.cross_validation import CrossValidation
from gramfit.api.fits import Fits
from gramfit.api.keywords import (
    AS_TERMS,
    Csv,
    Deleted,
    Duplicates,
    Errors,
    Length,
    MissingColumns,
    Singletons,
    Unset,
    WeightKind,
    estimator_for_sums,
    needs_passes_error,
    refusing_keywords,
)
from gramfit.api.path import PenaltyPath
from gramfit.api.result import Fit, check_one_fit
from gramfit.design import Options
from gramfit.errors import FormulaError, StateError
from gramfit.estimators.groups.solving import stack_of
from gramfit.estimators.problem import Problem
from gramfit.estimators.validation import cross_validate
from gramfit.expressions.user_functions import Functions
from gramfit.inference.covariance_types import covariance_type
from gramfit.parallel import Runner
from gramfit.passes.binding import checked_functions, submodel
from gramfit.passes.model import Model
from gramfit.solve.basis import Basis
from gramfit.solve.equations import normal_equations
from gramfit.solve.penalties import Penalty
from gramfit.state import describing
from gramfit.state.ledger import ID_PREFIX, Shard
from gramfit.state.mutable_state import MutableState
from gramfit.state.recipe import Recipe
from gramfit.state.solvable import require_complete, sums_of, total_of
from gramfit.state.state import State
from gramfit.state.state_file import PathLike, StateFile
from gramfit.state.update import Update
from gramfit.sums.downdating import doubt_of_rank
from gramfit.sums.sums import check_bare_texts
from gramfit_kernels.arrays import Floats

_DEFAULT_RUNNER = Runner()


_FOR_SOLVING = {
    name: f"{name}= says how to solve the sums, not what to sum. Give it to solve({name}=...)."
    for name in ("se", "lags", "penalty", "singletons")
}
_FOR_UPDATING = {
    name: f"{name}= says how to read the data. Give it to update(), and the state remembers it."
    for name in ("csv", "duplicates", "deleted", "missing_columns")
}
_FOR_CREATING = {
    name: f"{name}= is the same for all of a state's rows. Give it to Accumulator()."
    for name in (*(option.name for option in fields(Options)), "per_file", "functions")
}


class Accumulator:
    """The sums of a model over the rows seen so far, and a ledger of where they came from.

    `update` and `remove` change it, wholly or not at all. Nothing else does.

    Parameters
    ----------
    formula, where, weights, weight_kind, by, cluster, time, functions
        As in `gramfit.fit` and `gramfit.fit_many`.
    half_life : str, float or timedelta, optional
        How long before the latest time a row's weight halves, such as "30d". `time` then names
        each row's time.
    max_gap : str, float or timedelta, optional
        With `half_life`, the longest gap between times that is not refused as a mistake.
    folds : int, optional
        How many folds to keep sums for, for `cross_validate`.
    fold_by : str, optional
        A column whose equal values share a fold.
    per_file : bool
        Whether to keep each file's own sums, for `remove`.
    family : None
        Refused, since a generalised linear model needs the rows themselves.

    Examples
    --------
    >>> sums = gramfit.Accumulator("y ~ x").update({"x": [0, 1], "y": [1, 3]})
    >>> sums.update({"x": [2, 3], "y": [4, 8]}).solve().coef
    array([0.7, 2.2])
    """

    @refusing_keywords(AS_TERMS | _FOR_SOLVING | _FOR_UPDATING)
    def __init__(
        self,
        formula: str,
        *,
        where: str | None = None,
        weights: str | None = None,
        weight_kind: WeightKind = "precision",
        by: str | Sequence[str] | None = None,
        cluster: str | Sequence[str] | None = None,
        time: str | None = None,
        half_life: Length | None = None,
        max_gap: Length | None = None,
        folds: int | None = None,
        fold_by: str | None = None,
        per_file: bool = False,
        functions: Functions | None = None,
        family: None = None,
    ) -> None:
        if family is not None:
            raise needs_passes_error(
                "and an Accumulator keeps only sums", "Use fit(..., family=) on all the data."
            )
        options = Options(
            where, weights, weight_kind, by, cluster, folds, fold_by, time, half_life, max_gap  # type: ignore[arg-type]
        )  # fmt: skip
        functions = checked_functions(functions)
        recipe = Recipe.of(formula, options, per_file, functions)
        self._mutable = MutableState(State.empty(recipe), functions)

    @property
    def _state(self) -> State:
        return self._mutable.state

    @property
    def last_update(self) -> Update | None:
        """What the latest `update` read, skipped, replaced and removed."""
        return self._mutable.last_update

    @property
    def n(self) -> int:
        """The rows in the sums."""
        return self._state.n

    @property
    def dropped(self) -> int:
        """The rows that were read and left out."""
        return self._state.dropped

    @property
    def formula(self) -> str:
        """As given until there are rows; then with `.` spelt out."""
        return self._state.formula

    @property
    def names(self) -> tuple[str, ...]:
        """The model's columns, with the levels seen so far. There are none until there are rows."""
        if not self.n:
            return ()
        sums = total_of(self._state)
        return Basis.of(sums.design, sums).names

    @property
    def files(self) -> tuple[str, ...]:
        """The paths that have been counted, wholly or in part."""
        return tuple(key for key in self._state.ledger.entries if not key.startswith(ID_PREFIX))

    @property
    def missing_shards(self) -> list[Shard]:
        """The (index, count) of each shard that is absent although others of its split are here."""
        return self._state.ledger.missing_shards

    @refusing_keywords(_FOR_CREATING | _FOR_SOLVING)
    def update(
        self,
        source: object,
        *,
        id: str | int | None = None,
        shard: Shard | None = None,
        duplicates: Duplicates | None = None,
        deleted: Deleted | None = None,
        missing_columns: MissingColumns | None = None,
        threads: int | None = None,
        executor: object = None,
        progress: bool | None = None,
        filesystem: object = None,
        csv: Csv | None = None,
    ) -> Accumulator:
        """Add the rows that have not been counted yet, and return self.

        Files are known by path, and other data by its `id`, if it has one. `shard=(i, n)` reads
        only share i of n of the files, counting from 0. `last_update` then says what was done.
        `duplicates` is "skip" or "count", for a copy of a counted file. `deleted` is "keep" or
        "remove", for the rows of counted files that have vanished. `missing_columns` is as in
        `gramfit.fit`. The state remembers these three, and `csv`, as defaults for later calls.

        Examples
        --------
        >>> gramfit.Accumulator("y ~ x").update(rows, id=1).update(rows, id=1).n
        4
        """
        plain = threads is None and executor is None and progress is None
        unasked = csv is None and duplicates is None and deleted is None and missing_columns is None
        mutable = self._mutable
        if plain and unasked and id is None and shard is None and mutable.try_buffering(source):
            return self
        runner = _DEFAULT_RUNNER if plain else Runner(threads, executor, progress)
        defaults = mutable.defaults.with_call_options(csv, duplicates, missing_columns, deleted)
        mutable.update(defaults.open(source, filesystem, csv), runner, defaults, id, shard)
        return self

    def remove(self, path: PathLike | int) -> Accumulator:
        """Take out a file, which need not exist, or the data with an id. Needs `per_file`.

        Examples
        --------
        >>> gramfit.Accumulator("y ~ x", per_file=True).update(rows, id=1).remove(1).n
        0
        """
        self._mutable.remove(path)
        return self

    def __add__(self, other: Accumulator) -> Accumulator:
        return merge((self, other)) if isinstance(other, Accumulator) else NotImplemented

    def __radd__(self, other: Literal[0]) -> Accumulator:
        """Lets `sum` start from 0."""
        return self.__copy__() if isinstance(other, int) and other == 0 else NotImplemented

    def __sub__(self, other: Accumulator) -> Accumulator:
        if not isinstance(other, Accumulator):
            return NotImplemented
        return holding(self._mutable.less(other._mutable))

    def solve(
        self,
        formula: str | None = None,
        *,
        se: Errors | None = None,
        lags: int | None = None,
        penalty: Penalty | Unset | None = Unset.AS_SAVED,
        singletons: Singletons | None = None,
        allow_incomplete: bool = False,
    ) -> Fit:
        """The fit of the model, or of a smaller one on the same rows.

        `se`, `lags`, `penalty` and `singletons` default to those of any fit that saved the state.

        Examples
        --------
        >>> sums.solve("y ~ 1").coef
        array([4.])
        """
        problem = self._problem(formula, allow_incomplete)
        check_one_fit(problem.model.design)
        fit = Fit(*estimator_for_sums(problem, se, penalty, singletons, lags).estimate(problem))
        if (doubt := doubt_of_rank(problem.sums)) and fit.aliased:
            raise StateError(f"{fit.aliased[0]} looks aliased. {doubt}")
        return fit

    def solve_many(
        self,
        formula: str | None = None,
        *,
        se: Errors | None = None,
        lags: int | None = None,
        penalty: Penalty | Unset | None = Unset.AS_SAVED,
        singletons: Singletons | None = None,
        allow_incomplete: bool = False,
    ) -> Fits:
        """A fit for each group of `by=`, and for each response.

        Examples
        --------
        >>> sums.solve_many().labels
        ('y',)
        """
        problem = self._problem(formula, allow_incomplete)
        fits = Fits(stack_of(problem, estimator_for_sums(problem, se, penalty, singletons, lags)))
        if (doubt := doubt_of_rank(problem.sums)) and np.isnan(fits.coef).any():
            # Not an error, since one such group must not cost the others their fits.
            warnings.warn(f"Some fits lack a coefficient. {doubt}", RuntimeWarning, stacklevel=2)
        return fits

    def path(
        self, penalty: Penalty, formula: str | None = None, *, allow_incomplete: bool = False
    ) -> PenaltyPath:
        """A penalised fit for each of the penalty's alphas, or for its default grid.

        Examples
        --------
        >>> sums.path(gramfit.Ridge()).alphas
        array([10. ,  1. ,  0.1])
        """
        return PenaltyPath(self._problem(formula, allow_incomplete), penalty)

    def cross_validate(
        self,
        formulas: Sequence[str] | None = None,
        *,
        penalty: Penalty | None = None,
        allow_incomplete: bool = False,
    ) -> CrossValidation:
        """Compare formulas or penalties by their error on each fold, fitted to the others.

        Examples
        --------
        >>> folds = gramfit.Accumulator("y ~ x", folds=5).update({"x": range(99), "y": range(99)})
        >>> folds.cross_validate(penalty=gramfit.Ridge([1, 100])).best
        Ridge(alpha=1.0)
        """
        state = require_complete(self._state, allow_incomplete)
        if not state.recipe.options.folds:
            raise FormulaError("This state has no folds to hold out. Make it with folds=5, say.")
        parts = [sums_of(state, fold) for fold in state.folds]
        model, defaults = Model(parts[0].design, self._mutable.functions), state.recipe.defaults
        covariance = covariance_type(None, state.recipe.options)
        scores = cross_validate(model, parts, defaults, formulas, penalty, covariance)
        return CrossValidation(scores.candidates, scores.fold_mse, Fit(scores.best), scores.notes)

    def _problem(self, formula: str | None, allow_incomplete: bool) -> Problem:
        state = require_complete(self._state, allow_incomplete)
        sums = total_of(state)
        model = Model(submodel(sums.design, formula), self._mutable.functions)
        check_bare_texts(model.design, sums)
        return Problem(model, sums, state.recipe.defaults)

    def gram(self) -> Floats:
        """XᵀWX, for the columns in `names`.

        Examples
        --------
        >>> sums.gram().tolist()
        [[4.0, 6.0], [6.0, 14.0]]
        """
        return normal_equations(total_of(self._state))[0]

    def rhs(self) -> Floats:
        """XᵀWy, with a column for each response if there are several.

        Examples
        --------
        >>> sums.rhs()
        array([16., 35.])
        """
        rhs = normal_equations(total_of(self._state))[1]
        return rhs[:, 0] if rhs.shape[1] == 1 else rhs

    def save(self, path: PathLike) -> None:
        """Write the state, atomically and durably. It names functions, but holds no code.

        Refuses to replace a file that has changed since this state was loaded from it.

        Examples
        --------
        >>> sums.save("sums.gram")
        """
        self._mutable.save(StateFile(path))

    def describe(self) -> str:
        """The model, the rows and the ledger, in a few lines.

        Examples
        --------
        >>> "y ~ x" in sums.describe()
        True
        """
        return describing.describe(self._state)

    def __repr__(self) -> str:
        return f"<Accumulator {describing.summarise(self._state)}>"

    def __copy__(self) -> Accumulator:
        return holding(self._mutable.copy())

    def __reduce__(self) -> tuple[Any, ...]:
        return holding, (self._mutable,)


def merge(
    accumulators: Iterable[Accumulator], *, duplicates: Duplicates | None = None
) -> Accumulator:
    """A new accumulator of all their rows. A generator of them is taken one at a time.

    `duplicates` is "skip" or "count", for a file whose copy another of them has counted.

    Examples
    --------
    >>> gramfit.merge(gramfit.Accumulator("y ~ x").update(rows, id=day) for day in (1, 2)).n
    8
    """

    def parts() -> Iterator[MutableState]:
        for each in accumulators if isinstance(accumulators, Iterable) else [None]:
            if not isinstance(each, Accumulator):
                raise StateError(
                    "merge takes a list of Accumulators. Load saved ones first, as in "
                    "gramfit.merge(map(gramfit.load, paths))."
                )
            yield each._mutable

    return holding(MutableState.merged(parts(), duplicates))


def load(path: PathLike, *, functions: Functions | None = None) -> Accumulator:
    """Read a saved state. To update or predict, give again any `functions` that it calls.

    Examples
    --------
    >>> line = gramfit.fit("y ~ x", rows, save="sums.gram")
    >>> gramfit.load("sums.gram").n
    4
    """
    return holding(MutableState.load(StateFile(path), checked_functions(functions)))


def holding(mutable: MutableState) -> Accumulator:
    accumulator = Accumulator.__new__(Accumulator)
    accumulator._mutable = mutable
    return accumulator


def state_of(accumulator: Accumulator) -> State:
    return accumulator._state
