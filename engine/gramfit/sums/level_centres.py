"""Centres that a variable has in each level of some categories, as offsets from the shared one.

The sums of a level that lies far from the shared centre lose digits to cancellation, and a curve
fitted within it loses them once for each power.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from gramfit.design.coding import Subterm
from gramfit.design.factors import Categorical, Numeric
from gramfit_kernels.arrays import Floats


class Offsets(NamedTuple):
    """What each cell of some categories adds to a variable's shared centre."""

    factors: tuple[Categorical, ...]
    values: Floats  # One axis a factor, by level code.
    spreads: Floats  # Likewise: the sum of squares about the cell's own centre.


LevelCentres = Mapping[int, Offsets]
"""By variable."""


def _variables_of(subterm: Subterm) -> set[int]:
    columns = (column for f in subterm.factors if isinstance(f, Numeric) for column in f.columns)
    return {v for column in columns for monomial, _ in column for v, _ in monomial}


def centring_factors(subterm: Subterm, offsets: LevelCentres) -> tuple[Categorical, ...]:
    """The categories on which the centres of the subterm's variables depend."""
    own = sorted(_variables_of(subterm) & offsets.keys()) if offsets else ()
    return tuple(dict.fromkeys(factor for v in own for factor in offsets[v].factors))


def crossed_subterms(subterms: tuple[Subterm, ...], offsets: LevelCentres) -> tuple[Subterm, ...]:
    """What else a basis must span: a column's coefficients differ from centre to centre."""
    crossed = []
    for subterm in subterms:
        if factors := centring_factors(subterm, offsets):
            full = dict(zip(subterm.factors, subterm.full, strict=True)) | dict.fromkeys(
                factors, True
            )
            crossed.append(Subterm(subterm.term, tuple(full), tuple(full.values())))
    return tuple(crossed)
