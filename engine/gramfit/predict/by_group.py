"""Predicting each row by the fit of its own group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gramfit.base.buffers import from_numpy
from gramfit.errors import UnknownLevelError
from gramfit.estimators.stack import Stack
from gramfit.formula import columns_of
from gramfit.parallel import Runner
from gramfit.passes.group_finder import GroupFinder
from gramfit.predict.calls import Prediction, PredictionOptions
from gramfit.predict.output_table import without_views
from gramfit.predict.predictor import Predictor, require_columns
from gramfit.predict.reading import open_rows, read, reader_of
from gramfit.sources import Batch
from gramfit_kernels.arrays import Floats, Indices

_Share = tuple[int, Indices, pa.RecordBatch]  # A group, where its rows lie in a batch, and they.


def predict_by_group(
    stack: Stack,
    response: int,
    source: object,
    filesystem: object,
    csv: Mapping[str, object] | None,
    options: PredictionOptions,
) -> Floats:
    """The columns that the model uses are held in memory, so that each fit is made only once."""
    partition = stack.keys.partition
    assert partition is not None
    sample, design = stack.member(0, response), partition.sums.design
    rows = open_rows(source, filesystem, csv, sample.defaults)
    reader, directory = (
        reader_of(design, sample.model.functions, (), design.by, None),
        partition.directory,
    )
    by = columns_of(*(design.labels[label].expression for label in design.by))
    present = rows.schema(reader.request).names
    require_columns(by, present, "says which group a row is in", "Add it to the rows.")
    wanted = Predictor(sample, rows, keep=by).request
    request = replace(
        wanted, kinds={**reader.request.kinds, **wanted.kinds}, local_times=design.uses.local_times
    )

    def deal(batches: Iterable[Batch]) -> list[tuple[int, list[_Share]]]:
        finder, dealt = GroupFinder(directory, reader), []
        for batch in batches:
            block = read(reader, batch)
            used, data = block.positions(), without_views(batch.data)
            own = [(group, used[places]) for group, places in finder.split(block)]
            dealt.append((block.size, [(g, at, data.take(from_numpy(at))) for g, at in own]))
        return dealt

    count, shares = 0, defaultdict(list)
    for dealt in options.runner.each(deal, rows, request):
        for size, own in dealt:
            for group, at, data in own:
                shares[group].append((at + np.int64(count), data))
            count += size
    if (strangers := shares.pop(-1, None)) and options.unseen == "error":
        at, data = strangers[0]
        raise UnknownLevelError(
            f"No fit is for the group of {sum(len(at) for at, _ in strangers):,} of the rows, such "
            f"as {data.select(by).slice(0, 1).to_pylist()[0]} in row {at[0] + 1:,}. Fit on data "
            'that has such rows, or pass unseen="nan" to get NaN for them.'
        )
    values = np.full(count, np.nan)
    each_group = replace(options, runner=Runner(1, None, False))
    for group, held in shares.items():
        if not np.isnan((estimates := stack.member(group, response)).rss):
            places, parts = zip(*held, strict=True)
            prediction = Prediction(estimates, iter(parts), None, None, each_group)
            values[np.concatenate(places)] = prediction.array()
    return values
