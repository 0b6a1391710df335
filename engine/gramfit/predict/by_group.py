"""Predicting each row by the fit of its own group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gramfit.base.buffers import from_numpy
from gramfit.base.caching import cached_property
from gramfit.base.kinds import Kind
from gramfit.errors import UnknownLevelError
from gramfit.estimators.estimates import Estimates
from gramfit.estimators.groups.together import Together, together
from gramfit.estimators.stack import Stack
from gramfit.formula import columns_of
from gramfit.parallel import Runner
from gramfit.passes.group_finder import GroupFinder, rows_by_group
from gramfit.predict.calls import Prediction, PredictionOptions, T
from gramfit.predict.counts import PredictionCounts
from gramfit.predict.intervals import Intervals
from gramfit.predict.output_table import without_views
from gramfit.predict.predictor import Predicted, Predictor, require_columns
from gramfit.predict.reading import NewRows, read, reader_of
from gramfit.sources import Batch, Request, Source
from gramfit_kernels.arrays import Flags, Floats, Indices, Integers

_WINDOW_BYTES = 256 << 20  # Of rows to hold at a time. Each group is solved once for them all.
_FEW_GROUPS, _SHARE = 8, 1 / 500  # Solving one group alone takes as long as 500 together.
_UNLABELLED = -2


class SplitBatch(NamedTuple):
    batch: Batch
    groups: Indices  # Of each row: -1 if it is unknown, or _UNLABELLED.


class GroupSplitter:
    """Finds the group of each of a source's rows. Threads may share one."""

    def __init__(self, stack: Stack, source: Source) -> None:
        partition = stack.labels.partition
        assert partition is not None
        self._group_index, design = partition.group_index, partition.sums.design
        self.by = columns_of(*(design.labels[label].expression for label in design.by))
        self.reader = reader_of(stack.problem.model.with_design(design), (), design.by, None)
        present = source.schema(self.reader.request).names
        require_columns(self.by, present, "says which group a row is in", "Add it to the rows.")

    def request(self, predictor: Predictor) -> Request:
        """The predictor may be of any group, and must keep the columns of `by`."""
        return replace(
            predictor.request,
            kinds={**self.reader.request.kinds, **predictor.request.kinds},
            local_times=self.reader.design.uses.local_times,
        )

    def split(self, batches: Iterable[Batch]) -> list[SplitBatch]:
        finder, found = GroupFinder(self._group_index, self.reader), []
        for batch in batches:
            block = read(self.reader, batch)
            groups = np.full(block.size, _UNLABELLED, np.int32)
            if block.count:
                groups[block.positions()] = finder.groups(block)
            found.append(SplitBatch(batch, groups))
        return found


class Window:
    """Consecutive batches, and the group of each of their rows."""

    def __init__(self, stack: Stack, response: int) -> None:
        self._stack, self._response = stack, response
        self.clear()

    def clear(self) -> None:
        self.batches: list[Batch] = []
        self._parts: list[tuple[pa.RecordBatch, Indices]] = []
        self.groups, self.bytes = np.empty(0, np.int32), 0

    def filled(self, batches: Iterable[SplitBatch]) -> Iterator[Window]:
        """Itself, emptied and filled again, so that two are never held."""
        for batch, groups in batches:
            data = without_views(batch.data)  # pyarrow 21 cannot measure a view, either.
            self.batches.append(batch)
            self._parts.append((data, groups))
            self.bytes += data.nbytes
            if self.bytes >= _WINDOW_BYTES:
                yield self._closed()
                self.clear()
        yield self._closed()

    def _closed(self) -> Window:
        self.groups = np.concatenate([self.groups, *(groups for _, groups in self._parts)])
        return self

    @property
    def unlabelled(self) -> PredictionCounts:
        rows = int(np.count_nonzero(self.groups == _UNLABELLED))
        return PredictionCounts(rows, missing=rows)

    @cached_property
    def _together(self) -> Together | None:
        return together(self._stack, self._response)

    def together(self) -> tuple[Estimates, Flags, list[pa.RecordBatch]] | None:
        """A fit that serves many groups at once, which rows are theirs, and those rows."""
        present = np.count_nonzero(np.bincount(self.groups[self.groups >= 0]))
        if present < _FEW_GROUPS + _SHARE * len(self._stack.arrays.n) or not self._together:
            return None
        estimates, serves = self._together
        serves = np.append(serves, [False, False])  # For the negative numbers.
        parts = [
            data if len(at) == len(groups) else data.take(from_numpy(at))
            for data, groups in self._parts
            if len(at := np.flatnonzero(serves[groups]))
        ]
        return (estimates, serves[self.groups], parts) if parts else None

    def each_group(self, done: Flags) -> Iterator[tuple[int, Integers, list[pa.RecordBatch]]]:
        """Each group that has rows left, their places among all, and their values."""
        found = defaultdict[int, list[tuple[Integers, pa.RecordBatch]]](list)
        start = 0
        for data, groups in self._parts:
            left = np.flatnonzero(~done[start : start + len(groups)] & (groups != _UNLABELLED))
            for group, at in rows_by_group(groups[left]):
                found[group].append((left[at] + start, data.take(from_numpy(left[at]))))
            start += len(groups)
        for group, own in found.items():
            places, parts = zip(*own, strict=True)
            yield group, np.concatenate(places), list(parts)


def fit_of_group(
    stack: Stack, group: int, response: int, parts: list[pa.RecordBatch]
) -> Estimates | PredictionCounts:
    """Or if it has none, why these rows get no prediction."""
    rows = sum(part.num_rows for part in parts)
    if group < 0:
        return PredictionCounts(rows, unseen=rows)
    estimates = stack.member((group, response))
    return PredictionCounts(rows, inestimable=rows) if np.isnan(estimates.rss) else estimates


def in_memory(parts: list[pa.RecordBatch]) -> NewRows:
    return NewRows(iter(parts), runner=Runner(1, None, False))


class GroupPrediction(Prediction):
    """It has no intervals."""

    def __init__(
        self, stack: Stack, response: int, rows: NewRows, options: PredictionOptions
    ) -> None:
        self._stack, self._response = stack, response
        super().__init__(stack.member((0, response)), rows, options)

    def _predictor_of(self, residuals: bool, intervals: Intervals | None) -> Predictor:
        """The predictor of any group, since it only says what to read and to write."""
        self._splitter = GroupSplitter(self._stack, self._source)
        kinds = self._splitter.reader.request.kinds
        return Predictor(
            self._estimates,
            self._source,
            keep=[*self._keep, *self._splitter.by],
            verbatim=[at for at in self._keep if kinds.get(at, Kind.LABEL) is Kind.LABEL],
            residuals=residuals,
        )

    def _results(self, finish: Callable[[Predicted], T]) -> Generator[T, None, None]:
        split, request = self._splitter.split, self._splitter.request(self._predictor)
        with closing(self._rows.runner.each(split, self._source, request)) as pieces:
            batches = self._of_known_groups(chain.from_iterable(pieces))
            for window in Window(self._stack, self._response).filled(batches):
                yield from map(finish, self._predicted(window))

    def _of_known_groups(self, batches: Iterable[SplitBatch]) -> Iterator[SplitBatch]:
        """A refusal waits for the end, to count every row of an unknown group."""
        unknown, example, start = 0, "", 0
        for batch, groups in batches:
            if self._options.unseen == "error" and len(rows := np.flatnonzero(groups == -1)):
                first = int(rows[0])
                label = batch.data.select(self._splitter.by).slice(first, 1).to_pylist()[0]
                example = example or f"{label} in row {start + first + 1:,}"
                unknown += len(rows)
            start += batch.data.num_rows
            if not unknown:
                yield SplitBatch(batch, groups)
        if unknown:
            raise UnknownLevelError(
                f"No fit is for the group of {unknown:,} of the rows, such as {example}. Fit on "
                f'data that has such rows, or pass unseen="nan" to get {self.counts.blank} for '
                "them."
            )

    def _predicted(self, window: Window) -> Iterator[Predicted]:
        self.counts.add(window.unlabelled)
        values = np.full((len(self._predictor.outputs), len(window.groups)), np.nan)
        done = np.zeros(len(window.groups), np.bool_)
        if self._options.terms is None and (found := window.together()):
            fit, done, parts = found
            values[:, done] = self._by_fit(fit, parts)
        for group, places, parts in window.each_group(done):
            own = fit_of_group(self._stack, group, self._response, parts)
            values[:, places] = self._by_fit(own, parts)
        for batch in window.batches:
            first, values = np.hsplit(values, [batch.data.num_rows])
            columns = dict(zip(self._predictor.outputs, first, strict=True))
            yield Predicted(batch, columns, PredictionCounts())

    def _by_fit(
        self, fit: Estimates | PredictionCounts, parts: list[pa.RecordBatch]
    ) -> Floats | float:
        """(outputs, rows), or NaN for them all."""
        if isinstance(fit, PredictionCounts):
            self.counts.add(fit)
            return np.nan
        own = Prediction(fit, in_memory(parts), replace(self._options, keep=()))
        own.counts.blank, outputs = self.counts.blank, self._predictor.outputs
        found = list(own._results(lambda each: np.array([each.columns[at] for at in outputs])))
        self.counts.add(own.counts)
        return np.hstack(found)
