"""A fit's fixed effects, as a table."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramfit import labels
from gramfit.buffers import from_numpy, from_strings
from gramfit.errors import FormulaError
from gramfit.solve.absorb import FixedEffect
from gramfit.solve.solution import Solution
from gramfit.sums.levels import Levels
from gramfit_kernels.arrays import Floats, Indices


def effects_table(solution: Solution, response: int) -> pa.Table:
    """A fitted value is the terms times their coefficients, plus one effect of each factor."""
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
            values = _hidden(solution, term, [each for _, each in own], coef[term.columns])
        order = np.lexsort([np.argsort(levels.order())[each] for levels, each in reversed(own)])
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


def _hidden(solution: Solution, term: FixedEffect, codes: list[Indices], coef: Floats) -> Floats:
    codings = [solution.basis.codings[factor] for factor in term.factors]
    places = [coding.places[each, 0] for coding, each in zip(codings, codes, strict=True)]
    effects: Floats = coef.reshape([coding.size for coding in codings], order="F")[tuple(places)]
    return effects


def _names(levels: Levels) -> pa.Array:
    if isinstance(levels.stored, np.ndarray):
        return from_numpy(levels.stored).cast(pa.large_string())
    return from_strings([labels.name(value) for value in levels.values()])
