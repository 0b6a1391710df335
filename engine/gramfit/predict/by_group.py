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
from gramfit.base.kinds import Kind
from gramfit.errors import UnknownLevelError
from gramfit.estimators.estimates import Estimates
from gramfit.estimators.stack import Stack
from gramfit.formula import columns_of
from gramfit.parallel import Runner
from gramfit.passes.group_finder import GroupFinder
from gramfit.predict.calls import Prediction, PredictionOptions, T
from gramfit.predict.counts import PredictionCounts
from gramfit.predict.intervals import Intervals
from gramfit.predict.output_table import without_views
from gramfit.predict.predictor import Predicted, Predictor, require_columns
from gramfit.predict.reading import NewRows, read, reader_of
from gramfit.sources import Batch, Request, Source
from gramfit_kernels.arrays import Floats, Indices, Integers

_WINDOW_BYTES = 256 << 20  # Of rows to hold at a time. Each group is solved once for them all.


class SplitBatch(NamedTuple):
    batch: Batch
    rows: dict[int, Indices]  # By group, with -1 for the rows of no known group.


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
            used = block.positions()
            found.append(SplitBatch(batch, {group: used[at] for group, at in finder.split(block)}))
        return found


class Window:
    """Consecutive batches, and each group's rows: their places among all, and their values."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.batches: list[Batch] = []
        self.groups = defaultdict[int, tuple[list[Integers], list[pa.RecordBatch]]](
            lambda: ([], [])
        )
        self.unlabelled = PredictionCounts()
        self.rows = self.bytes = 0

    def add(self, batch: Batch, rows: dict[int, Indices]) -> None:
        data = without_views(batch.data)  # pyarrow 21 cannot measure a view, either.
        for group, at in rows.items():
            places, parts = self.groups[group]
            places.append(at + np.int64(self.rows))
            parts.append(data.take(from_numpy(at)))
        unlabelled = data.num_rows - sum(map(len, rows.values()))
        self.unlabelled.add(PredictionCounts(unlabelled, missing=unlabelled))
        self.batches.append(batch)
        self.rows, self.bytes = self.rows + data.num_rows, self.bytes + data.nbytes


def windows(batches: Iterable[SplitBatch]) -> Iterator[Window]:
    """One window, which is emptied and filled again, so that two are never held."""
    window = Window()
    for each in batches:
        window.add(*each)
        if window.bytes >= _WINDOW_BYTES:
            yield window
            window.clear()
    yield window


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
            for window in windows(self._of_known_groups(chain.from_iterable(pieces))):
                yield from map(finish, self._predicted(window))

    def _of_known_groups(self, batches: Iterable[SplitBatch]) -> Iterator[SplitBatch]:
        """A refusal waits for the end, to count every row of an unknown group."""
        unknown, example, start = 0, "", 0
        for batch, rows in batches:
            if -1 in rows and self._options.unseen == "error":
                first = int(rows[-1][0])
                label = batch.data.select(self._splitter.by).slice(first, 1).to_pylist()[0]
                example = example or f"{label} in row {start + first + 1:,}"
                unknown += len(rows[-1])
            start += batch.data.num_rows
            if not unknown:
                yield SplitBatch(batch, rows)
        if unknown:
            raise UnknownLevelError(
                f"No fit is for the group of {unknown:,} of the rows, such as {example}. Fit on "
                f'data that has such rows, or pass unseen="nan" to get {self.counts.blank} for '
                "them."
            )

    def _predicted(self, window: Window) -> Iterator[Predicted]:
        self.counts.add(window.unlabelled)
        values = np.full((len(self._predictor.outputs), window.rows), np.nan)
        for group, (places, parts) in window.groups.items():
            values[:, np.concatenate(places)] = self._of_group(group, parts)
        for batch in window.batches:
            own, values = np.hsplit(values, [batch.data.num_rows])
            columns = dict(zip(self._predictor.outputs, own, strict=True))
            yield Predicted(batch, columns, PredictionCounts())

    def _of_group(self, group: int, parts: list[pa.RecordBatch]) -> Floats | float:
        """(outputs, rows), or NaN for them all."""
        fit = fit_of_group(self._stack, group, self._response, parts)
        if isinstance(fit, PredictionCounts):
            self.counts.add(fit)
            return np.nan
        own = Prediction(fit, in_memory(parts), replace(self._options, keep=()))
        own.counts.blank, outputs = self.counts.blank, self._predictor.outputs
        found = list(own._results(lambda each: np.array([each.columns[at] for at in outputs])))
        self.counts.add(own.counts)
        return np.hstack(found)
