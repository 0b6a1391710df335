"""Why a fit lacks a number."""

from collections.abc import Iterator

import numpy as np

from gramfit.base.phrases import listed
from gramfit.design.factors import Categorical, PSpline, Spline
from gramfit.formula import name_of
from gramfit.solve import rounding
from gramfit.solve.double_double import high
from gramfit.solve.fixed_effects.effects import Effects
from gramfit.solve.harmonic_pairs import harmonic_pairs
from gramfit.solve.solution import Solution
from gramfit.solve.working import WorkingSolution
from gramfit.sums.sums import Sums
from gramfit_kernels import column_stats

_MAGNIFIED = 1e-12  # Of the response. A smaller error is that of any exact fit.
_FULL = 0.95  # Of the most degrees of freedom that a smooth can have.
_CROWDED = 2 / 3  # Of the rows, between two adjacent knots.
_FEW_KNOTS = 6  # Fewer are crowded by ordinary rows.
_LOOSE = 30.0  # A spline coefficient's standard error, over that of one row.


def notes_on(solution: Solution, response: int) -> Iterator[str]:
    """A sentence for each statistic that these rows leave undefined."""
    if np.isnan(solution.rss[0, response]):  # It was never solved, and its maker says why.
        return
    if not solution.n[0]:
        yield (
            "Every row is a singleton, so nothing is left to estimate from. Each value of a column "
            "after the bar gets a fixed effect; instruments are written as in y ~ x + [d ~ z]."
        )
        return
    if solution.df_resid[0] <= 0 and np.isnan(solution.variance[0, response]):
        rows = "effective rows" if solution.effective else "rows"
        yield (
            f"The model has as many parameters as there are {rows}, so nothing is left to estimate "
            "sigma or the standard errors from."
        )
    if solution.hides_residuals[0, response]:
        yield (
            "Any residuals are too small beside the response for the sums to show, so sigma reads "
            "0. To measure them, fit from data that can be read twice."
        )
    if not isinstance(solution, WorkingSolution):
        yield from _hidden_by_rounding(solution.for_predicting.unpenalised, response)
        yield from _undefined_r2(solution, response)
    if solution.effects:
        yield from _absorbed_columns(solution, solution.effects)
    if solution.effects and not solution.effects.is_rank_exact:
        yield (
            "The fixed effects' parameters are counted from the connected components of each pair "
            "of them. That is an upper bound, so any error in it makes standard errors larger."
        )
    yield from _aliased_harmonics(solution)
    yield from _on_splines(solution)
    for label, levels in zip(solution.sums.design.labels, solution.sums.levels, strict=True):
        if pair := levels.spelt_alike():
            yield (
                f"{name_of(label.expression)} has the levels {pair[0]!r} and {pair[1]!r}, which "
                "differ only by case, width, outer spaces or a final point, and were kept apart."
            )


def _hidden_by_rounding(solution: Solution, response: int) -> Iterator[str]:
    basis, sums, _, norms, _ = solution.system
    errors = rounding.of_values(basis, sums, norms, column_stats.COMPUTED)[0]
    in_fit = np.abs(high(solution.solved.augmented_coef)[0, response]) @ errors
    least = _MAGNIFIED * norms[0, basis.responses[response]]
    if in_fit > max(least, solution.rss[0, response] ** 0.5):
        yield (
            "The residuals are within the rounding of the computed columns, which the fit "
            "magnifies, so sigma and the errors may measure only that. Subtract a typical value "
            "from a variable before taking a function of it, or write poly(), which is exact."
        )


def _undefined_r2(solution: Solution, response: int) -> Iterator[str]:
    if np.isnan(solution.total[0, response, 0]):
        yield 'The sums cannot leave the singletons out of this R², so give singletons="keep".'
    elif np.isnan(solution.r2[0, response]):
        yield "The response does not vary, so R² is undefined."
    elif solution.effects and np.isnan(solution.r2_within(response)):
        yield "The fixed effects alone fit the response exactly, so the within R² is undefined."


def _on_splines(solution: Solution) -> Iterator[str]:
    smooths, basis = solution.smooths, solution.basis
    if names := [s.name for s in smooths if s.edf > _FULL * (s.size - 1)]:
        yield (
            f"Nearly all the basis of {listed(names, 4)} is in use, so it may miss finer detail. "
            "Raise k, and see whether the fit changes."
        )
    if names := [s.name for s in smooths if s.is_aliased]:
        yield (
            f"The rows leave nothing for {listed(names, 4)} to explain that other terms or fixed "
            "effects do not, or its variable has one value there."
        )
    if names := [m.name for s in smooths for m in s.margins if _is_crowded(m, solution.sums)]:
        yield (
            f"Most rows of {listed([*dict.fromkeys(names)], 4)} lie between two adjacent knots, or "
            "beyond the domain, where it can follow no detail. If the variable is skewed, smooth "
            "its logarithm; if it has outliers, give a domain= that leaves them outside."
        )
    if smooths and 0 < solution.df_resid[0] < 1 and not isinstance(solution, WorkingSolution):
        yield (
            "The fit passes through nearly every row, so sigma and the errors mean little. Add "
            "rows, lower k, or give sp=."
        )
    loose, start = dict[str, None](), 0
    for subterm, width in zip(basis.model.subterms, basis.widths, strict=True):
        kinds, own = {*map(type, subterm.factors)}, slice(start, start := start + width)
        # B-splines add up to 1, so their coefficients are in the response's unit.
        if Spline in kinds and kinds <= {Spline, Categorical}:
            mean_weight = solution.weight_sum[0] / max(solution.observations[0], 1)
            if solution.unit_variances[0, own].max(initial=0) * mean_weight > _LOOSE**2:
                loose[":".join(map(name_of, basis.model.formula.terms[subterm.term]))] = None
    if loose:
        yield (
            f"The rows barely determine some coefficients of {listed(list(loose), 4)}, so it may "
            "swing widely where rows are few. A penalised s(x), or te(x, z) for a surface, bridges "
            "such gaps."
        )


def _is_crowded(margin: PSpline, sums: Sums) -> bool:
    key = min((key for key in sums.tables if margin.label in key), key=len)
    table = sums.tables[key]
    counts = np.bincount(table.codes()[key.index(margin.label)], table.counts)
    return len(margin.knots) >= _FEW_KNOTS and counts.max(initial=0) > _CROWDED * counts.sum()


def _aliased_harmonics(solution: Solution) -> Iterator[str]:
    aliased = solution.aliased[0, solution.shown]
    pairs = harmonic_pairs(solution) if aliased.any() else ()
    if names := [pair.name for pair in pairs if aliased[pair.cosine] or aliased[pair.sine]]:
        yield (
            f"The sampling does not resolve {listed(names, 4)}: on these rows, such a harmonic is "
            "aliased with earlier terms, whose coefficients include it. Use fewer harmonics, or "
            "sample more finely."
        )


def _absorbed_columns(solution: Solution, effects: Effects) -> Iterator[str]:
    aliased = solution.aliased[0].copy()
    aliased[: solution.shown.start] = False
    if not aliased.any():
        return
    names, constant = np.array(solution.basis.names, object), solution.system.vanishing_columns()
    factor = effects.largest.name
    constant &= not (effects.sparse or effects.largest.has_slopes)
    if (aliased & constant).any():
        yield (
            f"No coefficient for {listed(names[aliased & constant])}: constant within each level "
            f"of {factor}, and so absorbed by its fixed effects."
        )
    if (aliased & ~constant).any():
        yield (
            f"No coefficient for {listed(names[aliased & ~constant])}: determined by the fixed "
            "effects and any earlier terms."
        )
