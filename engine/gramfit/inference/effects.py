"""A fit's fixed effects, as a table."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gramfit.base import labels
from gramfit.base.buffers import from_numpy, from_strings
from gramfit.design.factors import Discrete
from gramfit.errors import DataError, FormulaError
from gramfit.expressions.label_values import as_arrow
from gramfit.formula import name_of
from gramfit.solve.coding import named_level
from gramfit.solve.double_double import high
from gramfit.solve.fixed_effects.effects import Effects
from gramfit.solve.fixed_effects.terms import FixedEffect
from gramfit.solve.solution import Solution
from gramfit.solve.sparse_vectors import Codes
from gramfit.sums.levels import Levels
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats, Indices, Integers

_HEADINGS = ("factor", "level", "effect", "n", "component", "centre")


def effects_table(solution: Solution, response: int) -> pa.Table:
    """A fitted value is the terms times their coefficients, plus one effect of each factor.

    A slope's effect is first multiplied by its variable less the level's centre.
    """
    import pyarrow.compute as pc

    if not (effects := solution.effects):
        raise FormulaError(
            "The fit has no fixed effects. Name them after a bar, as in `y ~ x | firm + year`."
        )
    sums, parts = solution.sums, []
    for factor in (factor for term in effects.terms for factor in term.factors):
        # A group may lack the level that the others have.
        if named_level(factor, sums, sums.level_order(factor.label)) < 0 and not sums.design.by:
            raise DataError(
                f"No row has the reference level {factor.reference!r} of {factor.name}. Choose "
                "one that occurs."
            )
    coefficients = _coefficients(solution, effects, response)
    for term in effects.terms:
        order, components = _in_order(term, sums), effects.components.get(term)
        codes = {at: from_numpy(own[order]) for at, own in _codes(term).items()}
        names = (_names(sums.levels[f.label]).take(codes[f.label]) for f in term.factors)
        shared = {
            "level": pc.binary_join_element_wise(*names, from_strings([":"])[0]),
            "n": from_numpy(term.counts[order]),
            "component": pa.nulls(len(order), pa.int32())
            if components is None
            else from_numpy(components[order]),
        }
        keys = {_key_name(sums, at): _keys(sums.levels[at]).take(own) for at, own in codes.items()}
        for name, values, centres in _constants_and_slopes(term, coefficients[term], sums):
            columns = shared | {
                "factor": pa.repeat(from_strings([name])[0], len(order)),
                "effect": from_numpy(values[order]),
            }
            columns |= {} if centres is None else {"centre": from_numpy(centres[order])}
            columns = {name: columns[name] for name in _HEADINGS if name in columns} | keys
            parts.append(pa.Table.from_arrays(list(columns.values()), list(columns)))
    table = pa.concat_tables(parts, promote_options="default")
    first = [name for name in _HEADINGS if name in table.column_names]
    return table.select(first + [name for name in table.column_names if name not in first])


def _coefficients(solution: Solution, effects: Effects, response: int) -> dict[FixedEffect, Floats]:
    """For each term, those of its functions: (1 + slopes, levels)."""
    coef = solution.solved.coef[0, response]
    extended = high(solution.extended_coef[response])
    found: dict[FixedEffect, Floats] = {
        term: extended[at : at + term.functions].reshape(len(term.slots), -1)
        for term, at in effects.places()
    }
    for term, columns in effects.hidden.dummies.items():
        found[term] = _by_level(solution, term.factors, _codes(term), coef[columns])[None]
    found[effects.largest][0] += coef[0]
    for term, factors, codes, columns in effects.hidden.nested:
        found[term][0] += _by_level(solution, factors, codes, coef[columns])
    for term in effects.sparse:
        _, of_absorbed, own = effects.components_of(effects.largest, term)
        shifts = found[term][0, _references(term, own, solution.sums)]
        found[term][0] -= shifts[own]
        found[effects.largest][0] += shifts[of_absorbed]
    return found


def _references(term: FixedEffect, components: Indices, sums: Sums) -> Integers:
    """The level of each component whose effect is 0, as if the term were dummy columns.

    That is the first level, or the one that ref= names; in other components it is the last.
    """
    order, codes = _in_order(term, sums), _codes(term)
    last = np.zeros(components.max() + 1, np.int64)
    np.maximum.at(last, components[order], np.arange(len(order)))
    is_named = np.ones(len(order), np.bool_)
    for factor in term.factors:
        levels = sums.level_order(factor.label)
        is_named &= codes[factor.label][order] == levels[max(0, named_level(factor, sums, levels))]
    last[components[order[is_named.argmax()]]] = is_named.argmax()
    return order[last]


def _constants_and_slopes(
    term: FixedEffect, coefficients: Floats, sums: Sums
) -> Iterator[tuple[str, Floats, Floats | None]]:
    """The name, the effects and any centres of each."""
    yield term.name, coefficients[0], None
    for p, slot in enumerate(term.slots[1:].tolist(), 1):
        slopes = np.einsum("ql,lq->l", coefficients[1:], term.inverse_cholesky[:, 1:, 0, p])
        totals = high(term.grams(slice(None)))[:, 0]
        centres = sums.centres[slot] + totals[:, p] / np.where(term.counts, totals[:, 0], 1)
        variable = next(each for each, at in sums.design.layout.inputs.items() if at == slot)
        yield f"{term.name}[{name_of(variable.expression)}]", slopes, centres


def _codes(term: FixedEffect) -> Codes:
    return dict(zip(term.key, term.table.codes(), strict=True))


def _in_order(term: FixedEffect, sums: Sums) -> Integers:
    """The levels that have rows, in the order of their labels."""
    codes, backwards = _codes(term), (factor.label for factor in reversed(term.factors))
    order = np.lexsort([np.argsort(sums.level_order(at))[codes[at]] for at in backwards])
    return order[term.is_seen[order]]


def _key_name(sums: Sums, label: int) -> str:
    name = name_of(sums.design.labels[label].expression)
    return f"{name}_key" if name in _HEADINGS else name


def _keys(levels: Levels) -> pa.Array:
    return as_arrow(levels.stored if isinstance(levels.stored, np.ndarray) else levels.values())


def _by_level(
    solution: Solution, factors: Sequence[Discrete], codes: Codes, coef: Floats
) -> Floats:
    """The coefficient of the hidden column that each level has in a product of factors, or 0."""
    codings = {factor: solution.basis.codings[factor] for factor in factors}
    cells = coef.reshape([coding.size for coding in codings.values()], order="F")
    places = tuple(coding.columns()[codes[factor.label]] for factor, coding in codings.items())
    effects: Floats = np.pad(cells, (0, 1))[places]
    return effects


def _names(levels: Levels) -> pa.Array:
    if isinstance(levels.stored, np.ndarray):
        return from_numpy(levels.stored).cast(pa.large_string())
    return from_strings([labels.name(value) for value in levels.values()])
