"""Centres that a variable has in each level of some categories, as offsets from the shared one.

The sums of a level that lies far from the shared centre lose digits to cancellation, and a curve
fitted within it loses them once for each power.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from gramfit.design.coding import Coded
from gramfit.design.factors import Categorical, Numeric
from gramfit_kernels.arrays import Floats


class Offsets(NamedTuple):
    """What each cell of some categories adds to a variable's shared centre."""

    factors: tuple[Categorical, ...]
    values: Floats  # One axis a factor, by level code.
    spreads: Floats  # Likewise: the sum of squares about the cell's own centre.


LevelCentres = Mapping[int, Offsets]
"""By variable."""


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
