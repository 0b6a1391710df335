"""What follows when a group lacks some of a category's levels."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramfit.design import Design
from gramfit.design.coding import Subterm
from gramfit.design.factors import Categorical, Factor
from gramfit.solve.basis import Basis
from gramfit.solve.groups.partition import GroupBatch
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Flags, Integers

_LIGHT = 1e-6  # Of a group's weight.


class MissingLevels(NamedTuple):
    widths: Integers  # (groups,): the columns that each would have alone, less fixed effects.
    without_reference: Flags  # (groups, k): the coefficients that refer to a level it lacks.
    has_light_reference: Flags  # (groups,): whether one has rows, but next to no weight.


def missing_levels(basis: Basis, batch: GroupBatch) -> MissingLevels:
    count, rows = len(batch), batch.rows
    without_reference = np.zeros((count, basis.width), np.bool_)
    has_light_reference = np.zeros(count, np.bool_)
    levels: dict[Factor, tuple[int, Integers]] = {}  # How many in all, and in each group.
    for factor, coding in basis.codings.items():
        if isinstance(factor, Categorical) and not factor.absorbed and coding.order is not None:
            key = batch.partition.key_with(factor.label)
            owners, codes = batch.systems_of(key, rows[key].keys), rows[key].keys
            own_codes, reference = codes[key.index(factor.label)], coding.order[coding.reference]
            present = np.zeros((count, len(coding.places)), np.bool_)
            present[owners, own_codes] = True
            levels[factor] = len(coding.order), present.sum(axis=1)
            lacking = ~present[:, reference]
            if basis.layout.weight >= 0:
                weights = rows[key].sums[:, 0, basis.layout.tables[key].entry[0, 0]]
                excess = np.bincount(owners, weights * ((own_codes == reference) - _LIGHT), count)
                has_light_reference |= (excess < 0) & ~lacking
            without_reference[lacking] |= np.repeat(
                _refers_to(factor, basis.model.subterms), basis.widths
            )
    widths = np.zeros(count, np.int64)
    for subterm, width in zip(basis.model.subterms, basis.widths, strict=True):
        own = np.full(count, 0 if subterm.term < 0 and subterm.factors else width)
        for term_factor, full in zip(subterm.factors, subterm.full, strict=True):
            if width and term_factor in levels:
                every, seen = levels[term_factor]
                own = own // (every - (not full)) * (seen - (not full))
        widths += own
    return MissingLevels(widths, without_reference, has_light_reference)


def with_present_references(model: Design, sums: Sums) -> Design:
    """The model, with the first level in place of any chosen reference that these sums lack."""

    def suited(factor: Factor) -> Factor:
        if not isinstance(factor, Categorical) or factor.reference is None:
            return factor
        code = sums.levels[factor.label].encode([factor.reference], insert=False)[0]
        return factor if code >= 0 else replace(factor, reference=None)

    subterms, instruments = (
        tuple(replace(subterm, factors=tuple(map(suited, subterm.factors))) for subterm in each)
        for each in (model.subterms, model.instruments)
    )
    if subterms + instruments == model.spanned:
        return model
    return replace(model, subterms=subterms, instruments=instruments)


def _refers_to(factor: Categorical, subterms: tuple[Subterm, ...]) -> list[bool]:
    """Whether each subterm is a contrast with the factor's reference level, or a value at it."""
    contrasts = [
        subterm
        for subterm in subterms
        if (factor, False) in zip(subterm.factors, subterm.full, strict=True)
    ]
    baselines = {subset - {factor} for subterm in contrasts for subset in _spanned(subterm)}
    return [
        subterm in contrasts or not baselines.isdisjoint(_spanned(subterm)) for subterm in subterms
    ]


def _spanned(subterm: Subterm) -> list[frozenset[Factor]]:
    """The products that it spans: a category with all its levels spans the constant too."""
    choices = [
        (True, False) if full and isinstance(factor, Categorical) else (True,)
        for factor, full in zip(subterm.factors, subterm.full, strict=True)
    ]
    return [frozenset(itertools.compress(subterm.factors, c)) for c in itertools.product(*choices)]
