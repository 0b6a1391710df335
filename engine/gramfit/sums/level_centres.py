"""Sums in which a variable has a centre of its own in each level of some categories.

The sums of a level that lies far from the shared centre lose digits to cancellation, and a curve
fitted within it loses them once for each power.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from gramfit.design.coding import Coded
from gramfit.design.factors import Categorical, Numeric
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
    """The rows of `shared`, summed about `centres` plus their levels' `offsets`.

    They are only for solving. It is `shared` that merges and is saved.
    """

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
