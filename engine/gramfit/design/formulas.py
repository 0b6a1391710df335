"""The factors of a formula, and its one spelling beside the options, by which states compare."""

from dataclasses import replace
from itertools import chain

from gramfit.design.half_life import spelling
from gramfit.design.options import Options
from gramfit.errors import StateError
from gramfit.formula import (
    Expression,
    Formula,
    Span,
    Term,
    parse_expression,
    parse_labels,
    unparse,
    unparse_formula,
)


def factors_of(formula: Formula) -> tuple[Expression, ...]:
    """The responses and every factor, once each."""
    terms = (formula.responses, *formula.terms, *formula.absorbed, *formula.slopes)
    return tuple(dict.fromkeys(chain(*terms, formula.offsets, *formula.instruments)))


def with_factors(formula: Formula, changed: dict[Expression, Expression]) -> Formula:
    """The formula with some of its responses and factors replaced."""

    def change(term: Term) -> Term:
        return tuple(changed.get(factor, factor) for factor in term)

    return replace(
        formula,
        responses=change(formula.responses),
        offsets=change(formula.offsets),
        terms=tuple(map(change, formula.terms)),
        absorbed=tuple(map(change, formula.absorbed)),
        slopes=tuple(map(change, formula.slopes)),
        instruments=tuple(map(change, formula.instruments)),
    )


def canonical_settings(formula: Formula, options: Options) -> dict[str, str]:
    """The formula and each option in one spelling, so that equal texts mean the same."""

    def labels(*texts: str | None) -> str:
        return ", ".join(":".join(map(unparse, parse_labels(text))) for text in texts if text)

    plain = with_factors(formula, {f: replace(f, span=Span()) for f in factors_of(formula)})
    return {
        "formula": unparse_formula(plain),
        "where": unparse(parse_expression(options.where)) if options.where else "",
        "weights": unparse(parse_expression(options.weights)) if options.weights else "",
        "weight_kind": options.weight_kind if options.weights else "",
        "by": labels(*options.by),
        "cluster": labels(*options.cluster),
        "folds": str(options.folds or ""),
        "fold_by": labels(options.fold_by),
        "time": labels(options.time),
        "half_life": spelling(options.half_life),
        "max_gap": spelling(options.max_gap),
    }


def first_difference(ours: dict[str, str], theirs: dict[str, str]) -> tuple[str, str, str] | None:
    """The first setting that differs, and its value in each."""
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            return name, ours.get(name) or "none", theirs.get(name) or "none"
    return None


def require_alike(ours: dict[str, str], theirs: dict[str, str]) -> None:
    if difference := first_difference(ours, theirs):
        name, one, other = difference
        raise StateError(
            f"The states differ in their {name}: one has {one}, the other {other}. "
            "Make both with the same formula and options."
        )
