"""`accumulate`: the one way from a source's rows to sums of products."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, overload

import numpy as np
import pyarrow as pa

from gramfit.parallel import Reading
from gramfit.passes.accumulation import KernelPolicy
from gramfit.passes.gram_pass import GramPass
from gramfit.passes.long_pieces import in_long_pieces
from gramfit.passes.model import Model
from gramfit.passes.origin import Origin
from gramfit.passes.reading.reader import Reader
from gramfit.passes.residuals import changed_rows_error
from gramfit.passes.reweight import ReweightedSums, Reweighting, reweighted_sums
from gramfit.passes.split import K, Split, SplitPass
from gramfit.sums.level_centres import LevelCentres, crossed_subterms
from gramfit.sums.sums import Sums

__all__ = ["KernelPolicy", "accumulate", "accumulate_about_levels"]

_MANY_LEVELS = 1 << 16


@overload
def accumulate(
    model: Model,
    reading: Reading,
    *,
    policy: KernelPolicy = ...,
    origin: Origin | None = ...,
    on_merged: Callable[[Sums, Any], None] | None = ...,
) -> Sums: ...
@overload
def accumulate(
    model: Model, reading: Reading, *, split: Split[K], policy: KernelPolicy = ...
) -> dict[K, Sums]: ...
@overload
def accumulate(
    model: Model, reading: Reading, *, reweight: Reweighting, policy: KernelPolicy = ...
) -> ReweightedSums: ...
@overload
def accumulate(
    model: Model,
    reading: Reading,
    *,
    split: Split[K],
    reweight: Reweighting | Mapping[K, Reweighting],
    policy: KernelPolicy = ...,
) -> dict[K, ReweightedSums]: ...
def accumulate(
    model: Model,
    reading: Reading,
    *,
    split: Split[Any] | None = None,
    reweight: Reweighting | Mapping[Any, Reweighting] | None = None,
    policy: KernelPolicy = KernelPolicy.BY_BATCH,
    origin: Origin | None = None,
    on_merged: Callable[[Sums, Any], None] | None = None,
) -> object:
    """The sums of the rows; with `split`, those of each key, about centres of their own.

    With `reweight`, the rows are weighted by its rule and summed about its fit's centres, and
    they must be the rows of that fit. With `split`, each key may have a fit of its own.
    """
    if reweight is None:
        gram = GramPass(Reader.of(model), policy, origin=origin, threads=reading.runner.threads)
        if split:
            return reading.reduce(SplitPass(gram, split))
        sums = in_long_pieces(reading, Reader.of(model)).reduce(gram, on_merged)
        _release_batches(sums)
        return sums
    if not isinstance(reweight, Reweighting) or split or reweight.new_columns:
        return reweighted_sums(model, reading, reweight, split, policy)
    reading = in_long_pieces(reading, Reader.of(model), reweight.solution.sums)
    found: object = reweighted_sums(model, reading, reweight, None, policy)
    _release_batches(reweight.solution.sums)
    return found


def _release_batches(sums: Sums) -> None:
    """Arrow keeps the batches' memory, which the large arrays of a solve cannot reuse."""
    if sum(map(len, sums.levels)) >= _MANY_LEVELS:
        pa.default_memory_pool().release_unused()


def accumulate_about_levels(
    model: Model, reading: Reading, shared: Sums, offsets: LevelCentres
) -> Sums:
    """The rows of `shared` again, each less its level's offsets."""
    design = shared.design.summed(further=crossed_subterms(shared.design.spanned, offsets))
    origin = Origin.of(shared, offsets)
    found = accumulate(model.with_design(design), reading, policy=KernelPolicy.EXACT, origin=origin)
    sums = shared.about_levels(offsets, found)
    if sums.n != shared.n or not all(
        np.array_equal(sums.level_counts(at), shared.level_counts(at)) for at in origin.levels
    ):
        raise changed_rows_error("other rows than the first")
    return sums
