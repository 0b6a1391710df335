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
from gramfit.sources import Batch
from gramfit_kernels.arrays import Floats, Indices

_WINDOW_BYTES = 256 << 20  # Of rows to hold at a time. Each group is solved once for them all.


class _SplitBatch(NamedTuple):
    batch: Batch
    rows: dict[int, Indices]  # By group, with -1 for the rows of no known group.


class GroupPrediction(Prediction):
    """It has no intervals."""

    def __init__(
        self, stack: Stack, response: int, rows: NewRows, options: PredictionOptions
    ) -> None:
        partition = stack.labels.partition
        assert partition is not None
        self._stack, self._response, design = stack, response, partition.sums.design
        self._group_index = partition.group_index
        self._by = columns_of(*(design.labels[label].expression for label in design.by))
        self._by_reader = reader_of(stack.problem.model.with_design(design), (), design.by, None)
        super().__init__(stack.member((0, response)), rows, options)

    def _predictor_of(self, residuals: bool, intervals: Intervals | None) -> Predictor:
        """The predictor of any group, since it only says what to read and to write."""
        request = self._by_reader.request
        present = self._source.schema(request).names
        require_columns(self._by, present, "says which group a row is in", "Add it to the rows.")
        return Predictor(
            self._estimates,
            self._source,
            keep=[*self._keep, *self._by],
            verbatim=[at for at in self._keep if request.kinds.get(at, Kind.LABEL) is Kind.LABEL],
            residuals=residuals,
        )

    def _results(self, finish: Callable[[Predicted], T]) -> Generator[T, None, None]:
        wanted, reader = self._predictor.request, self._by_reader
        request = replace(
            wanted,
            kinds={**reader.request.kinds, **wanted.kinds},
            local_times=reader.design.uses.local_times,
        )
        with closing(self._rows.runner.each(self._split, self._source, request)) as pieces:
            for window in _windows(self._of_known_groups(chain.from_iterable(pieces))):
                yield from map(finish, self._predicted(window))

    def _split(self, batches: Iterable[Batch]) -> list[_SplitBatch]:
        finder, found = GroupFinder(self._group_index, self._by_reader), []
        for batch in batches:
            block = read(self._by_reader, batch)
            used = block.positions()
            found.append(_SplitBatch(batch, {group: used[at] for group, at in finder.split(block)}))
        return found

    def _of_known_groups(self, batches: Iterable[_SplitBatch]) -> Iterator[_SplitBatch]:
        """A refusal waits for the end, to count every row of an unknown group."""
        unknown, example, start = 0, "", 0
        for batch, rows in batches:
            if -1 in rows and self._options.unseen == "error":
                first = int(rows[-1][0])
                label = batch.data.select(self._by).slice(first, 1).to_pylist()[0]
                example = example or f"{label} in row {start + first + 1:,}"
                unknown += len(rows[-1])
            start += batch.data.num_rows
            if not unknown:
                yield _SplitBatch(batch, rows)
        if unknown:
            raise UnknownLevelError(
                f"No fit is for the group of {unknown:,} of the rows, such as {example}. Fit on "
                'data that has such rows, or pass unseen="nan" to get NaN for them.'
            )

    def _predicted(self, window: list[_SplitBatch]) -> Iterator[Predicted]:
        count, shares = 0, defaultdict(list)
        for batch, rows in window:
            data = without_views(batch.data)
            for group, at in rows.items():
                shares[group].append((at + np.int64(count), data.take(from_numpy(at))))
            unlabelled = data.num_rows - sum(map(len, rows.values()))
            self.counts.add(PredictionCounts(unlabelled, missing=unlabelled))
            count += data.num_rows
        values = np.full((len(self._predictor.outputs), count), np.nan)
        for group, held in shares.items():
            places, parts = zip(*held, strict=True)
            values[:, np.concatenate(places)] = self._of_group(group, parts)
        for batch, _ in window:
            own, values = np.hsplit(values, [batch.data.num_rows])
            columns = dict(zip(self._predictor.outputs, own, strict=True))
            yield Predicted(batch, columns, PredictionCounts())

    def _of_group(self, group: int, parts: tuple[pa.RecordBatch, ...]) -> Floats | float:
        """(outputs, rows), or NaN for them all."""
        rows, outputs = sum(part.num_rows for part in parts), self._predictor.outputs
        if group < 0:
            self.counts.add(PredictionCounts(rows, unseen=rows))
            return np.nan
        if np.isnan((estimates := self._stack.member((group, self._response))).rss):
            self.counts.add(PredictionCounts(rows, inestimable=rows))
            return np.nan
        new_rows = NewRows(iter(parts), runner=Runner(1, None, False))
        own = Prediction(estimates, new_rows, replace(self._options, keep=()))
        found = list(own._results(lambda each: np.array([each.columns[at] for at in outputs])))
        self.counts.add(own.counts)
        return np.hstack(found)


def _windows(batches: Iterable[_SplitBatch]) -> Iterator[list[_SplitBatch]]:
    window, size = [], 0
    for each in batches:
        window.append(each)
        size += without_views(each.batch.data).nbytes  # pyarrow 21 cannot measure a view.
        if size >= _WINDOW_BYTES:
            yield window
            window, size = [], 0
    yield window
