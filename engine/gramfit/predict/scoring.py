"""The pass that adds up a fit's errors on any rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from gramfit.base import buffers
from gramfit.errors import DataError
from gramfit.estimators.estimates import Estimates
from gramfit.estimators.glm.families import Family
from gramfit.estimators.stack import Stack
from gramfit.passes.group_finder import rows_by_group
from gramfit.passes.model import Model
from gramfit.predict.by_group import (
    GroupSplitter,
    SplitBatch,
    Window,
    fit_of_group,
    in_memory,
)
from gramfit.predict.counts import PredictionCounts
from gramfit.predict.predictor import Predicted, Predictor
from gramfit.predict.reading import NewRows
from gramfit.sources import Batch, Request, Source
from gramfit_kernels import combination, likelihoods, linear_maps
from gramfit_kernels.arrays import Flags, Floats
from gramfit_kernels.compiling import warm


@dataclass(slots=True)
class ErrorSums:
    """Weighted sums over the rows that were scored."""

    counts: PredictionCounts = field(default_factory=PredictionCounts)
    weight: float = 0.0
    squared_errors: float = 0.0
    absolute_errors: float = 0.0
    deviance: float = 0.0
    origin: float = 0.0  # Some row's response, so that a mean far from zero costs no digits.
    mean: float = 0.0  # Of the response less the origin.
    total_squares: float = 0.0  # Of the response about its mean.

    def merge(self, other: ErrorSums) -> ErrorSums:
        """In place. The squares about the mean follow Chan, Golub and LeVeque."""
        self.counts.add(other.counts)
        if not other.weight:
            return self
        self.origin = self.origin if self.weight else other.origin
        distance = (other.origin - self.origin) + (other.mean - self.mean)
        share = other.weight / (self.weight + other.weight)
        self.total_squares += other.total_squares + distance * distance * self.weight * share
        self.mean += distance * share
        self.weight += other.weight
        self.squared_errors += other.squared_errors
        self.absolute_errors += other.absolute_errors
        self.deviance += other.deviance
        return self


ByGroup = defaultdict[int, ErrorSums]
"""With -1 for the rows that are in none of the groups."""


def error_sums(estimates: Estimates, rows: NewRows, *, filtered: bool) -> ErrorSums:
    source = rows.open(estimates.defaults)
    return rows.runner.reduce(_score_pass(estimates, source, filtered), source)


def _score_pass(estimates: Estimates, source: Source, filtered: bool) -> _ScorePass:
    predictor = Predictor(estimates, source, scoring=True, filtered=filtered)
    family = estimates.likelihood.family if estimates.likelihood else None
    return _ScorePass(predictor, estimates.model, family, estimates.response_name)


def error_sums_by_group(stack: Stack, response: int, rows: NewRows, *, filtered: bool) -> ByGroup:
    source = rows.open(stack.problem.defaults)
    splitter = GroupSplitter(stack, source)
    of_any_group = Predictor(stack.member((0, response)), source, keep=splitter.by, scoring=True)
    task = _GroupScorePass(stack, response, filtered, splitter, splitter.request(of_any_group))
    if rows.runner.executor is not None:
        return rows.runner.reduce(task, source)
    # A window may then span many pieces, and each group is solved once for them all.
    with closing(rows.runner.each(splitter.split, source, task.request)) as pieces:
        return task.of_split(chain.from_iterable(pieces))


@dataclass(frozen=True)
class _ScorePass:
    predictor: Predictor
    model: Model
    family: Family | None
    response: str

    @property
    def request(self) -> Request:
        return self.predictor.request

    def empty(self) -> ErrorSums:
        return ErrorSums()

    def reduce(self, batches: Iterable[Batch], position: int) -> ErrorSums:
        total = ErrorSums()
        for predicted in self.predictor.predicted(batches):
            total.merge(self.summed(self.values(predicted), predicted.counts))
        return total

    def merge(self, total: ErrorSums, part: ErrorSums) -> ErrorSums:
        return total.merge(part)

    def warm(self) -> None:
        warm(combination.combine, linear_maps.add_combination)
        if self.family:
            warm(likelihoods.linearise)

    def values(self, predicted: Predicted) -> list[Floats]:
        """The responses, linear predictors, errors and any weights."""
        batch, columns, _ = predicted
        values = [columns[name] for name in ("response", "prediction", "residual")]
        return [*values, self.model.weights_of(batch.data)] if self.model.design.weights else values

    def summed(self, values: list[Floats], counts: PredictionCounts) -> ErrorSums:
        (y, eta, errors), weights = values[:3], values[3] if values[3:] else None
        if counts.causes or (weights is not None and not _are_positive(weights)):
            kept = ~np.isnan(y)
            if weights is not None:
                kept[kept] = self._usable(weights[kept], counts)
                weights = weights[kept]
            y, eta, errors = y[kept], eta[kept], errors[kept]
        found = ErrorSums(counts)
        if not len(y):
            return found
        if self.family:
            self.family.check_range(self.response, y.min(), y.max())
            prior = None if weights is None else weights.copy()  # Kernels take no read-only array.
            found.deviance = self.family.linearised(y, eta, prior)[1].deviance
        found.weight = float(len(y) if weights is None else weights.sum())
        found.absolute_errors = _total(weights, np.abs(errors, out=errors))
        found.squared_errors = _total(weights, np.square(errors, out=errors))
        found.origin = float(y[0 if weights is None else weights.argmax()])
        y -= found.origin
        found.mean = _total(weights, y) / found.weight
        y -= found.mean
        found.total_squares = _total(weights, np.square(y, out=y))
        return found

    def _usable(self, weights: Floats, counts: PredictionCounts) -> Flags:
        """Which rows have a positive weight. The others are counted."""
        if (wrong := (weights < 0) | (weights == np.inf)).any():
            raise DataError(
                f"The weight {self.model.design.options.weights} is {weights[wrong][0]:g} in some "
                "row, and must be finite and not negative. Correct it, or leave such rows out."
            )
        counts.missing += int(np.count_nonzero(np.isnan(weights)))
        counts.weightless += int(np.count_nonzero(weights == 0))
        return weights > 0


def _are_positive(weights: Floats) -> bool:
    return bool(weights.min(initial=1.0) > 0 and weights.max(initial=1.0) < np.inf)


def _total(weights: Floats | None, values: Floats) -> float:
    return float((values if weights is None else buffers.apply(np.multiply, weights, values)).sum())


@dataclass(frozen=True)
class _GroupScorePass:
    stack: Stack
    response: int
    filtered: bool
    splitter: GroupSplitter
    request: Request

    def empty(self) -> ByGroup:
        return defaultdict(ErrorSums)

    def reduce(self, batches: Iterable[Batch], position: int) -> ByGroup:
        return self.of_split(each for batch in batches for each in self.splitter.split([batch]))

    def of_split(self, batches: Iterable[SplitBatch]) -> ByGroup:
        found = self.empty()
        for window in Window(self.stack, self.response).filled(batches):
            self._add(window, found)
        return found

    def _add(self, window: Window, found: ByGroup) -> None:
        found[-1].counts.add(window.unlabelled)
        for group, _, parts in window.each_group(self._add_together(window, found)):
            fit = fit_of_group(self.stack, group, self.response, parts)
            if isinstance(fit, PredictionCounts):
                found[group].counts.add(fit)
            else:
                found[group].merge(error_sums(fit, in_memory(parts), filtered=self.filtered))

    def _add_together(self, window: Window, found: ByGroup) -> Flags:
        """Score the groups that one pass can, and give their rows."""
        done = np.zeros(len(window.groups), np.bool_)
        if not (together := window.together()):
            return done
        estimates, chosen, parts = together
        rows, counts, by_batch = in_memory(parts), PredictionCounts(), []
        task = _score_pass(estimates, source := rows.open(estimates.defaults), self.filtered)
        pieces = rows.runner.each(
            lambda own: [*task.predictor.predicted(own)], source, task.request
        )
        for predicted in chain.from_iterable(pieces):
            by_batch.append(task.values(predicted))
            counts.add(predicted.counts)
        values, places = np.hstack(by_batch), np.flatnonzero(chosen)
        # Why a group's rows were left out is known only if all have one cause, that names nothing.
        causes = [] if counts.unseen or len(counts.causes) > 1 else list(counts.causes)
        for group, at in rows_by_group(window.groups[chosen]):
            own = values.take(at, axis=1)
            if (lost := int(np.count_nonzero(np.isnan(own[0])))) and not causes:
                continue
            own_counts = PredictionCounts(len(at))
            for cause in causes:
                setattr(own_counts, cause, lost)
            found[group].merge(task.summed(list(own), own_counts))
            done[places[at]] = True
        return done

    def merge(self, total: ByGroup, part: ByGroup) -> ByGroup:
        for group, sums in part.items():
            total[group].merge(sums)
        return total

    def warm(self) -> None:
        warm(combination.combine, linear_maps.add_combination)
