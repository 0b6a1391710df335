"""A stratified sample of the rows, drawn during a Gram pass, and later passes over it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from gramfit.base import buffers
from gramfit.base.buffers import from_numpy, view_values
from gramfit.base.kinds import without_views
from gramfit.design.factors import Categorical
from gramfit.parallel import Reading, Runner
from gramfit.passes.block_pass import BlockPass, Observer
from gramfit.passes.gram_pass import GramPass
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.categories import Coder
from gramfit.passes.reading.reader import Reader
from gramfit.sources.batching import BATCH_ROWS, numbered, resized
from gramfit.sources.piece import Batch, Piece, Request, Source
from gramfit.sums.levels import Levels
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats, Indices
from gramfit_kernels.compiling import warm
from gramfit_kernels.keyed import ONES, add_counts
from gramfit_kernels.sampling import take_systematically

V = TypeVar("V")

RATE = 1 / (25 * (1 + 5**0.5) / 2)  # About 1 in 40, and irrational, so that no cycle is missed.
FEWEST_ROWS = 4096  # A smaller sample saves less than its passes cost.
MOST_BYTES = 24 << 20
_BATCH_BYTES = 16 << 10  # What a batch costs beside its values.
_MOST_LEVELS = 4096  # With more, too few rows of each would be drawn.
_PIECES = 4


def is_worth_sampling(source: Source) -> bool:
    rows = source.row_count()
    return rows is None or RATE * rows >= FEWEST_ROWS


class Sample(NamedTuple):
    """A source whose batches have a last column of weights: the rows that each stands for."""

    batches: tuple[pa.RecordBatch, ...] = ()
    halvings: int = 0

    @property
    def rereadable(self) -> bool:
        return True

    def row_count(self) -> int:
        return sum(map(len, self.batches))

    def schema(self, request: Request) -> pa.Schema:
        return self.batches[0].schema

    def pieces(self, request: Request) -> Iterator[Piece]:
        every = list(numbered(self.batches, "the sample"))
        step = math.ceil(len(every) / _PIECES)
        return (Piece.holding(every[at : at + step]) for at in range(0, len(every), step))

    def plus(self, other: Sample) -> Sample:
        """Both, thinned to the same rate and to a bounded size."""
        if self.halvings != other.halvings:
            finer, coarser = sorted((self, other), key=lambda each: each.halvings)
            return coarser.plus(finer._halved())
        both = Sample(self.batches + other.batches, self.halvings)
        while both._size() > MOST_BYTES:
            both = both.joined()
            both = both._halved() if both._size() > 0.9 * MOST_BYTES else both
        return both

    def joined(self) -> Sample:
        return self._replace(batches=tuple(resized(self.batches, 2 * BATCH_ROWS)))

    def _size(self) -> int:
        return sum(each.get_total_buffer_size() + _BATCH_BYTES for each in self.batches)

    def _halved(self) -> Sample:
        halves, first = [], 0
        for batch in self.batches:
            data, weights = _parted(batch)
            halves.append(_taken(data, np.arange(first, len(data), 2), 2 * weights[first::2]))
            first = (first + len(data)) % 2
        return Sample(tuple(halves), self.halvings + 1)


def _taken(data: pa.RecordBatch, rows: Any, weights: Floats) -> pa.RecordBatch:
    chosen = from_numpy(rows)
    taken = [without_views(column).take(chosen) for column in data.columns]
    fields = [field.with_type(each.type) for field, each in zip(data.schema, taken, strict=True)]
    schema = pa.schema([*fields, pa.field("", pa.float64())], data.schema.metadata)
    return pa.RecordBatch.from_arrays([*taken, from_numpy(weights)], schema=schema)


def _parted(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Floats]:
    last = batch.num_columns - 1
    return batch.remove_column(last), view_values(batch.column(last), np.float64)


class _Sampler:
    """Draws as many rows from each level, and favours the rarer of zero and other responses."""

    def __init__(self, reader: Reader, position: int) -> None:
        design = reader.design
        factors = (factor for block in design.layout.blocks for factor in block)
        self._levels = {each.label: Levels() for each in factors if isinstance(each, Categorical)}
        self._coders = {
            label: Coder(levels.encode, untyped=reader.is_untyped(label))
            for label, levels in self._levels.items()
        }
        inputs, self._random = design.layout.inputs, np.random.default_rng(position)
        self._response = inputs[design.observed] if design.offset else design.responses[0] + 1
        self.batches: list[pa.RecordBatch] | None = []

    def __call__(self, batch: Batch, block: Block) -> None:
        if self.batches is None or not block.count:
            return
        codes = {
            at: coder.codes(block.labels[at], block.rows) for at, coder in self._coders.items()
        }
        if sum(map(len, self._levels.values())) > _MOST_LEVELS:
            self.batches = None
            return
        strata = buffers.converted(block.stored(self._response) == 0, np.int32)
        size, quota = 2, RATE * block.count
        for label in sorted(codes, key=lambda at: -len(self._levels[at])):
            if size == 2 or size * len(self._levels[label]) <= quota / 2:
                strata += buffers.apply(np.multiply, codes[label], size, dtype=np.int32)
                size *= len(self._levels[label])
        rates, taken = _rates(strata, size, quota), buffers.empty(block.count, np.int32)
        taken = taken[: take_systematically(strata, rates, self._random.random(size), taken)]
        rows = block.rows[taken] if len(block.rows) else taken
        self.batches.append(_taken(batch.data, rows, 1 / rates[strata[taken]]))


def _rates(strata: Indices, size: int, quota: float) -> Floats:
    """Each pair of strata has an equal quota, and shares it by the square roots of their sizes."""
    counts = np.zeros((size // 2, 2), np.int64)
    add_counts(strata, ONES, 1, counts.ctypes.data, counts.itemsize, size)
    roots = np.sqrt(counts)
    quotas = quota / np.count_nonzero(counts.any(axis=1))
    rates: Floats = quotas / np.maximum(roots * roots.sum(axis=1)[:, None], 1)
    return np.minimum(rates, 1).ravel()


_WithSample = tuple[Sums, Sample | None]


@dataclass(frozen=True)
class SamplingPass:
    """Its value is the sums, and a sample unless the model has too many levels."""

    task: GramPass

    @property
    def reader(self) -> Reader:
        return self.task.reader

    @property
    def request(self) -> Request:
        return self.task.request

    def empty(self) -> _WithSample:
        return self.task.empty(), Sample()

    def reduce(
        self, batches: Iterable[Batch], position: int, observe: Observer | None = None
    ) -> _WithSample:
        sampler = _Sampler(self.reader, position)

        def both(batch: Batch, block: Block) -> None:
            sampler(batch, block)
            if observe:
                observe(batch, block)

        sums = self.task.reduce(batches, position, both)
        return sums, None if sampler.batches is None else Sample(tuple(sampler.batches)).joined()

    def merge(self, total: _WithSample, part: _WithSample) -> _WithSample:
        sample = None if total[1] is None or part[1] is None else total[1].plus(part[1])
        return self.task.merge(total[0], part[0]), sample

    def warm(self) -> None:
        self.task.warm()
        warm(take_systematically)


@dataclass(frozen=True, slots=True)
class SampleReading(Reading):
    """Its passes run on this process's threads, and their blocks have `sampling_weights`."""

    def reduce(self, task: Any, on_merged: Any = None) -> Any:
        runner = Runner(None if self.runner.executor else self.runner.threads, progress=False)
        return runner.reduce(_OnSample(task), self.source)


@dataclass(frozen=True)
class _OnSample(Generic[V]):
    task: BlockPass[V]

    @property
    def request(self) -> Request:
        return self.task.request

    def empty(self) -> V:
        return self.task.empty()

    def reduce(self, batches: Iterable[Batch], position: int) -> V:
        reducer = self.task.start(position)
        for batch in batches:
            data, weights = _parted(batch.data)
            block = self.task.reader.read(batch.with_data(data), screen=False)
            reducer.add(replace(block, sampling_weights=weights))
        return reducer.finish()

    def merge(self, total: V, part: V) -> V:
        return self.task.merge(total, part)

    def warm(self) -> None:
        self.task.warm()
