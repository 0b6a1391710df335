"""Updating a saved state, safely enough for cron: under a lock, and with checkpoints."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gramfit.api.accumulator import Accumulator, holding
from gramfit.api.keywords import Csv, Deleted, Duplicates, Length, MissingColumns, WeightKind
from gramfit.design import Options
from gramfit.errors import SourceError, StateError
from gramfit.expressions.user_functions import Functions
from gramfit.parallel import Runner
from gramfit.passes.binding import checked_functions
from gramfit.sources import FileSource, Source
from gramfit.state.ledger import Shard
from gramfit.state.mutable_state import MutableState
from gramfit.state.recipe import Recipe
from gramfit.state.state import State
from gramfit.state.state_file import PathLike, StateFile

CHECKPOINT_SECONDS = 5.0
_WORK_PER_SAVE = 20  # So that saving a large state takes only a twentieth of the time.


def update_state(
    path: PathLike,
    sources: object,
    *,
    formula: str | None = None,
    shard: Shard | None = None,
    duplicates: Duplicates | None = None,
    deleted: Deleted | None = None,
    missing_columns: MissingColumns | None = None,
    threads: int | None = None,
    executor: object = None,
    progress: bool | None = None,
    filesystem: object = None,
    csv: Csv | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    where: str | None = None,
    weights: str | None = None,
    weight_kind: WeightKind | None = None,
    by: str | Sequence[str] | None = None,
    cluster: str | Sequence[str] | None = None,
    time: str | None = None,
    half_life: Length | None = None,
    max_gap: Length | None = None,
    folds: int | None = None,
    fold_by: str | None = None,
    per_file: bool | None = None,
    functions: Functions | None = None,
) -> Accumulator:
    """Add what is new in the sources to the state at `path`, which is made if it is absent.

    The keywords are those of `Accumulator` and its `update`. A state that exists needs none of the
    former, and must agree with any given. If the update is cut short, the same call resumes it.

    Examples
    --------
    >>> gramfit.update_state("sums.gram", rows, formula="y ~ x").n
    4
    """
    runner, file = Runner(threads, executor, progress), StateFile(path)
    given: dict[str, Any] = {"where": where, "weights": weights, "weight_kind": weight_kind}
    given |= {"by": by, "cluster": cluster, "time": time, "folds": folds, "fold_by": fold_by}
    given |= {"half_life": half_life, "max_gap": max_gap}
    options = {name: value for name, value in given.items() if value is not None}
    functions = checked_functions(functions)
    with file.locked():
        if existed := file.path.exists():
            mutable = MutableState.load(file, functions)
            _require_agreement(file, mutable.state, formula, options, per_file)
        elif formula is None:
            raise StateError(f"There is no state {file.name} yet. Give formula= to start one.")
        else:
            per_file = False if per_file is None else per_file
            recipe = Recipe.of(formula, Options(**options), per_file, functions)
            mutable = MutableState(State.empty(recipe), functions)
        before = mutable.state
        defaults = mutable.defaults.with_call_options(csv, duplicates, missing_columns, deleted)
        # Listed under the lock, since an update that waited for it would have a stale list.
        source = _apart_from(file, defaults.open(sources, filesystem, csv))
        saver = _Saver(file, checkpoint_seconds)
        mutable.update(source, runner, defaults, None, shard, saver.offer)
        same = defaults == before.recipe.defaults and mutable.state.ledger.equals(before.ledger)
        if not (existed and isinstance(source, FileSource) and same):
            mutable.save(file)
    return holding(mutable)


def _require_agreement(
    file: StateFile,
    state: State,
    formula: str | None,
    options: dict[str, Any],
    per_file: bool | None,
) -> None:
    saved = state.recipe
    asked = Recipe.of(
        saved.formula if formula is None or formula == state.formula else formula,
        replace(saved.options, **options),
        saved.per_file if per_file is None else per_file,
        saved.functions,
    )
    if difference := saved.difference(asked):
        name, ours, theirs = difference
        raise StateError(
            f"{file.name} has {name} {ours}, not {theirs}. Leave that out to go on with this "
            "state, or start a new one under another name."
        )


def _apart_from(file: StateFile, source: Source) -> Source:
    """The source without the state's own file, which may lie in the folder of the data."""
    if not isinstance(source, FileSource):
        return source
    own = file.path.as_posix()
    others = [listed for listed in source.files if listed.path != own]
    if not others:
        raise SourceError(f"The only file given is the state {file.name}. Give data files too.")
    return source if len(others) == len(source.files) else source.relisted(others)


class _Saver:
    def __init__(self, file: StateFile, seconds: float) -> None:
        self._file, self._seconds = file, seconds
        self._due = time.monotonic() + seconds

    def offer(self, state_so_far: Callable[[], State]) -> None:
        if (start := time.monotonic()) >= self._due:
            self._file.write(state_so_far())
            end = time.monotonic()
            self._due = end + (self._seconds and max(self._seconds, _WORK_PER_SAVE * (end - start)))
