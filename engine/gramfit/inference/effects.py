"""A fit's fixed effects, as a table."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gramfit.base import labels
from gramfit.base.buffers import from_numpy, from_strings
from gramfit.design.factors import Discrete
from gramfit.errors import FormulaError
from gramfit.solve.solution import Solution
from gramfit.solve.sparse_vectors import Codes
from gramfit.sums.levels import Levels
from gramfit_kernels.arrays import Floats


def effects_table(solution: Solution, response: int) -> pa.Table:
    """A fitted value is the terms times their coefficients, plus one effect of each factor."""
    import pyarrow.compute as pc

    if not solution.effects:
        raise FormulaError(
            "The fit has no fixed effects. Name them after a bar, as in `y ~ x | firm + year`."
        )
    coef, parts = solution.solved.coef[0, response], []
    for term in solution.effects.terms:
        codes = dict(zip(term.key, term.table.codes(), strict=True))
        own = [(solution.sums.levels[f.label], codes[f.label]) for f in term.factors]
        if term is solution.effects.absorbed:
            values = solution.effects.by_level(response) + coef[0]
        else:
            values = _by_level(solution, term.factors, codes, coef[term.columns])
        for factors, nesting, span in term.spanned:
            values = values + _by_level(solution, factors, nesting, coef[span])
        backwards = (factor.label for factor in reversed(term.factors))
        ranks = (np.argsort(solution.sums.level_order(at))[codes[at]] for at in backwards)
        order = np.lexsort(list(ranks))
        order = order[term.counts[order] > 0]
        names = [_names(levels).take(from_numpy(each[order])) for levels, each in own]
        columns = {
            "factor": pa.repeat(from_strings([term.name])[0], len(order)),
            "level": pc.binary_join_element_wise(*names, from_strings([":"])[0]),
            "effect": from_numpy(values[order]),
            "n": from_numpy(term.counts[order]),
        }
        parts.append(pa.Table.from_arrays(list(columns.values()), list(columns)))
    return pa.concat_tables(parts)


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
