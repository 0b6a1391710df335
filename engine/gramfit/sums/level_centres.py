"""Sums in which a variable has a centre of its own in each level of some categories.

A level that lies far from the shared centre spends its digits on the distance, and a curve fitted
within it spends them once for each power.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

from gramfit.design import Design
from gramfit.design.coding import Coded
from gramfit.design.factors import Categorical, Numeric
from gramfit.design.layout import Layout
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats


class Offsets(NamedTuple):
    """What each cell of some categories adds to a variable's shared centre."""

    factors: tuple[Categorical, ...]
    values: Floats  # One axis a factor, by level code.
    spreads: Floats  # Likewise: the sum of squares about the cell's own centre.


LevelCentres = Mapping[int, Offsets]
"""By variable."""


class LevelSums(Sums):
    """The rows of `shared`, summed about their levels' centres. Only for solving."""

    def __init__(self, shared: Sums, offsets: LevelCentres, recentred: Sums) -> None:
        super().__init__(recentred.design)
        self.shared, self.offsets = shared, offsets
        self.levels = [levels.copy() for levels in shared.levels]  # The offsets go by these codes.
        self.merge(recentred)
        self.stats.extents[:] = shared.stats.extents
        self.stats.log_max_sum[:] = shared.stats.log_max_sum
        self.stats.log_max_rows[:] = shared.stats.log_max_rows


def level_centres_of(sums: Sums) -> LevelCentres:
    return sums.offsets if isinstance(sums, LevelSums) else {}


def _variables_of(run: Coded) -> set[int]:
    columns = (column for f in run.factors if isinstance(f, Numeric) for column in f.columns)
    return {v for column in columns for monomial, _ in column for v, _ in monomial}


def centring_factors(run: Coded, offsets: LevelCentres) -> tuple[Categorical, ...]:
    """The categories on which the centres of the run's variables depend."""
    own = sorted(_variables_of(run) & offsets.keys()) if offsets else ()
    return tuple(dict.fromkeys(factor for v in own for factor in offsets[v].factors))


def crossed_runs(runs: tuple[Coded, ...], offsets: LevelCentres) -> tuple[Coded, ...]:
    """What else a basis must span: a column's coefficients differ from centre to centre."""
    crossed = []
    for run in runs:
        if factors := centring_factors(run, offsets):
            full = dict(zip(run.factors, run.full, strict=True)) | dict.fromkeys(factors, True)
            crossed.append(Coded(run.term, tuple(full), tuple(full.values())))
    return tuple(crossed)


def with_products(design: Design, runs: tuple[Coded, ...]) -> Design:
    """The same model, whose sums also hold the products of these runs."""
    own = {each.name: getattr(design, each.name) for each in fields(Design)}
    return _Widened(**own, narrow=design, further=runs)


@dataclass(frozen=True, eq=False)
class _Widened(Design):
    narrow: Design = field(kw_only=True)
    further: tuple[Coded, ...] = field(kw_only=True)

    @cached_property
    def layout(self) -> Layout:
        return replace(self.narrow, runs=self.narrow.runs + self.further).layout

    def __reduce__(self) -> tuple[Any, ...]:
        return with_products, (self.narrow, self.further)
