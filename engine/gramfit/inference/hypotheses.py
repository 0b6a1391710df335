"""Tests, estimates and criteria that come from a fit's sums, with no data read."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from gramfit.base.phrases import matching_name
from gramfit.design.factors import Categorical
from gramfit.errors import DataError, FormulaError
from gramfit.estimators.covariance import Classical
from gramfit.estimators.estimates import Estimates
from gramfit.formula import (
    Call,
    Column,
    Expression,
    columns_of,
    error_at,
    parse_expression,
    quote,
    suggest,
    walk,
)
from gramfit.formula.expression_parser import ExpressionParser
from gramfit.inference.derivatives import Dual, differentiate, subtract
from gramfit.inference.restrictions import Contradiction, Restrictions
from gramfit.inference.significance import (
    SINGULAR,
    columns_by_name,
    columns_by_term,
    joint_test,
    no_test,
    require_no_instruments,
    require_no_smooths,
    require_unpenalised,
    restrictions_of,
    why_untestable,
)
from gramfit.inference.test_results import Estimate, FTest
from gramfit.solve.basis import Row
from gramfit.solve.factorisation import rss_given


def f_test(estimates: Estimates) -> FTest:
    """Whether the terms explain anything beyond a constant, or beyond the fixed effects."""
    solution, model = estimates.solution, estimates.solution.basis.model
    if model.has_smooths:
        return no_test(estimates, 0, "Smooths are penalised, so the F test does not apply.")
    slopes = [column for columns in columns_by_term(estimates).values() for column in columns]
    hidden_constant = solution.centred and not (model.formula.intercept or model.absorbed)
    df = len(slopes) - hidden_constant
    if reason := why_untestable(estimates) or ("" if df > 0 else "The model has only a constant."):
        return no_test(estimates, max(df, 0), reason)
    if isinstance(estimates.covariance, Classical) and not (model.absorbed or model.instruments):
        explained = solution.explained(estimates.response)
        return joint_test(estimates, max(explained, 0.0) / estimates.variance, df)
    restrictions = restrictions_of(estimates)
    if hidden_constant:
        z_values = restrictions.z_values(restrictions.only_constant())[0]
    else:
        z_values = restrictions.z_values_of_columns(slopes)
    return joint_test(estimates, float(z_values @ z_values), df)


def wald(estimates: Estimates, hypotheses: str | Sequence[str]) -> FTest:
    """Test jointly that terms or coefficients are zero, and that equations hold."""
    require_unpenalised(estimates, "a Wald test")
    texts = [hypotheses] if isinstance(hypotheses, str) else hypotheses
    if not (isinstance(texts, Sequence) and texts and all(isinstance(t, str) for t in texts)):
        raise FormulaError(
            'wald() takes text, or a list of texts. Give a term\'s name, or one such as "x = 2*z".'
        )
    restrictions = restrictions_of(estimates)
    rows = [row for text in texts for row in _restrictions_in(estimates, restrictions, text)]
    try:
        z_values, independent = restrictions.z_values(rows)
    except Contradiction:
        raise FormulaError(
            "No coefficients could satisfy these hypotheses. Leave out the one that conflicts."
        ) from None
    if not independent.any():
        raise FormulaError(
            "These hypotheses hold whatever the coefficients are. Name a term, or write an "
            'equation such as "x = 2*z".'
        )
    return joint_test(estimates, float(z_values @ z_values), int(independent.sum()))


def estimate(estimates: Estimates, text: str, level: float) -> Estimate:
    """A function of the coefficients, with its error by the delta method."""
    reference = estimates.covariance.reference
    critical_value = reference.critical_value(level)
    node = Column(text) if text in estimates.names else parse_expression(text)
    if estimates.penalty is not None:
        _check_names(estimates, [node])
        point = {
            name: Fraction(estimates.coef[estimates.names.index(name)]) for name in columns_of(node)
        }
        value = differentiate(node, point).value
        return _estimate_without_error(text, value, level, why_untestable(estimates))
    restrictions = restrictions_of(estimates)
    (dual,), _ = _evaluate(estimates, restrictions, [node])
    gradient = _gradient(estimates, dual)
    reason = why_untestable(estimates)
    if reason or not gradient:
        reason = reason or "Its derivative by every coefficient is zero."
        return _estimate_without_error(text, dual.value, level, reason)
    centre, se = float(dual.value), restrictions.error_of(gradient)
    if not se > 0:
        return _estimate_without_error(text, dual.value, level, SINGULAR)
    t, half_width = centre / se, critical_value * se
    p = float(reference.p_values(t))
    return Estimate(text, centre, se, t, p, centre - half_width, centre + half_width, level)


def vif(estimates: Estimates) -> dict[str, float]:
    """For each column but the intercept, 1 / (1 − R²) of its fit to the others; inf if aliased."""
    require_unpenalised(estimates, "variance inflation")
    require_no_smooths(estimates, "variance inflation")
    require_no_instruments(estimates, "variance inflation", "See instrument_tests() instead.")
    solution = estimates.solution
    basis, aliased = solution.basis, solution.aliased[0]
    rows, shown = basis.rows(solution.sums.centres), columns_by_name(estimates)
    wanted = {name: column for name, column in shown.items() if basis.terms[column] >= 0}
    if basis.model.absorbed:
        baseline = [rows[column] for column in range(solution.shown.start) if not aliased[column]]
    else:
        baseline = [{0: 1}] if solution.centred else []
    # Columns that add up to the constant leave none among the others, so their R² is uncentred.
    constant = [
        all(subterm.full) and _only_categories(subterm.factors) for subterm in basis.model.subterms
    ]
    uncentred = np.repeat(constant, basis.widths)
    own = [rows[column] for column in wanted.values()]
    plain, left = (rss_given(base, own, solution.system.gram)[:, 0] for base in ([], baseline))
    unit_variances = solution.unit_variances[0]
    return {
        name: math.inf
        if aliased[column]
        else float(unit_variances[column] * (plain if uncentred[column] else left)[at])
        for at, (name, column) in enumerate(wanted.items())
    }


def aic(estimates: Estimates) -> float:
    """−2·log-likelihood + 2k, where k counts the coefficients and fixed effects estimated."""
    deviance, _, parameters = _likelihood(estimates, "AIC")
    return deviance + 2 * parameters


def bic(estimates: Estimates) -> float:
    """−2·log-likelihood + k·log(n)."""
    deviance, n, parameters = _likelihood(estimates, "BIC")
    return deviance + math.log(n) * parameters


def loglik(estimates: Estimates) -> float:
    return -_likelihood(estimates, "the log-likelihood")[0] / 2


def _likelihood(estimates: Estimates, wanted: str) -> tuple[float, float, float]:
    """−2·log-likelihood, n and k. Precision weights' constant −Σ log w is left out."""
    require_unpenalised(estimates, wanted)
    require_no_instruments(estimates, wanted, "Compare models with wald().")
    n = float(estimates.solution.observations[0])
    if estimates.likelihood:
        return -2 * estimates.likelihood.loglik, n, float(estimates.solution.parameters[0])
    if estimates.model.design.options.has_known_variance:
        return n * math.log(math.tau) + estimates.chi2, n, n - estimates.df_resid
    rss = estimates.rss * estimates.rss_scale
    deviance = n * (math.log(math.tau * rss / n) + 1) if rss else -math.inf
    return deviance, n, n - estimates.df_resid


def _only_categories(factors: Sequence[object]) -> bool:
    return all(isinstance(factor, Categorical) for factor in factors)


def _estimate_without_error(text: str, value: Fraction, level: float, reason: str) -> Estimate:
    nan = math.nan
    return Estimate(text, float(value), nan, nan, nan, nan, nan, level, reason)


def _restrictions_in(estimates: Estimates, restrictions: Restrictions, text: str) -> Iterator[Row]:
    """A row for each thing that the text says is zero. A curved one is replaced by its tangent."""
    terms = columns_by_term(estimates)
    whole = matching_name(text.strip(), [*terms, *estimates.names])
    for name, sides in (
        [(whole, [Column(whole)])] if whole in (*terms, *estimates.names) else _items(text)
    ):
        if (name := matching_name(name, terms)) in terms:
            _require_finite(estimates, [estimates.solution.basis.names[at] for at in terms[name]])
            if any(s.term == [*terms].index(name) for s in estimates.solution.smooths):
                require_no_smooths(estimates, f"a Wald test of {name}")
            if not terms[name]:
                raise _aliased(name)
            yield from (Row({column: 1}) for column in terms[name])
            continue
        duals, point = _evaluate(estimates, restrictions, sides)
        for dual in list(itertools.starmap(subtract, itertools.pairwise(duals))) or duals:
            offset = dual.value - sum(point[name] * by for name, by in dual.gradient.items())
            yield _gradient(estimates, dual) | ({restrictions.one: offset} if offset else {})


def _items(text: str) -> Iterator[tuple[str, list[Expression]]]:
    """Each item between commas: as it was typed, and the sides of its equation."""
    parser = ExpressionParser(text)
    while True:
        first, sides = parser.token, [parser.expression()]
        while parser.accept("="):
            sides.append(parser.expression())
        if len(sides) == 1 and isinstance(sides[0], Call) and sides[0].function == "==":
            sides = list(sides[0].arguments)
        lone_name = sides[0].name if len(sides) == 1 and isinstance(sides[0], Column) else None
        yield lone_name or parser.span_from(first).text, sides
        if not parser.accept(","):
            parser.expect("end", "=, an operator or a comma")
            return


def _evaluate(
    estimates: Estimates, restrictions: Restrictions, nodes: Sequence[Expression]
) -> tuple[list[Dual], dict[str, Fraction]]:
    """The expressions at the fit, and the coefficients that they name."""
    _check_names(estimates, nodes)
    names, columns = columns_of(*nodes), columns_by_name(estimates)
    values = restrictions.coefficients([columns[name] for name in names])
    point = dict(zip(names, values, strict=True))
    return [differentiate(node, point) for node in nodes], point


def _gradient(estimates: Estimates, dual: Dual) -> Row:
    columns = columns_by_name(estimates)
    return {columns[name]: partial for name, partial in dual.gradient.items() if partial}


def _check_names(estimates: Estimates, nodes: Sequence[Expression]) -> None:
    known, aliased = set(estimates.names), set(estimates.aliased)
    for node in walk(nodes):
        if isinstance(node, Call) and node.span.text in known:
            name = quote(node.span.text)
            raise error_at(node, f"This is also a coefficient's name. For that one, write {name}.")
        if isinstance(node, Column) and node.name not in known:
            nearest = suggest(node.name, estimates.names)
            hint = f"Did you mean {quote(nearest)}?" if nearest else "See `names` for those it has."
            raise error_at(node, f"The fit has no coefficient {node.name!r}. {hint}")
        if isinstance(node, Column):
            _require_finite(estimates, [node.name])
        if isinstance(node, Column) and node.name in aliased:
            raise _aliased(node.name)


def _require_finite(estimates: Estimates, names: Sequence[str]) -> None:
    if found := [name for name in estimates.infinite if name in names]:
        raise DataError(
            f"{found[0]!r} has no finite estimate, since the rows are separated, so it has no Wald "
            "test or error. Compare predictions, or the deviances of two fits."
        )


def _aliased(name: str) -> DataError:
    return DataError(
        f"{name!r} was dropped as collinear with earlier columns, so it has no estimate. "
        "Leave it out, or leave out a column that it depends on."
    )
