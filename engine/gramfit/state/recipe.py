"""What a user asked a state to sum, which is known before any data is."""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from gramfit.design import Options, factors_of
from gramfit.design.design import with_factors
from gramfit.errors import FormulaError, StateError
from gramfit.formula import (
    Call,
    Span,
    parse_expression,
    parse_formula,
    parse_labels,
    unparse,
    unparse_formula,
    uses_dot,
    walk,
)
from gramfit.state.defaults import Defaults


@dataclass(frozen=True, slots=True)
class Recipe:
    formula: str
    options: Options
    per_file: bool
    functions: tuple[str, ...]  # The user's, by name.
    defaults: Defaults = field(default=Defaults(), compare=False)

    @staticmethod
    def of(formula: str, options: Options, per_file: bool, offered: Collection[str]) -> Recipe:
        """Check the syntax, and note which of the offered functions are called."""
        if not isinstance(formula, str):
            raise FormulaError(
                f"The formula is a {type(formula).__name__}, not text. Give it first, as in "
                'gramfit.Accumulator("y ~ x").'
            )
        if not isinstance(per_file, bool):
            raise FormulaError(
                f"per_file={per_file!r} is neither True nor False. Give one of them."
            )
        nodes = walk([*factors_of(parse_formula(formula)), *options.expressions()])
        called = {node.function for node in nodes if isinstance(node, Call)} if offered else set()
        return Recipe(formula, options, per_file, tuple(sorted(called.intersection(offered))))

    def check_alike(self, other: Recipe, *, formulas: bool = True) -> None:
        """Refuse a recipe that means something else, however it is spelt."""
        if self != other and (difference := self.difference(other, formulas=formulas)):
            name, ours, theirs = difference
            raise StateError(
                f"The states differ in their {name}: one has {ours}, the other {theirs}. "
                "Make both with the same formula and options."
            )

    def difference(self, other: Recipe, *, formulas: bool = True) -> tuple[str, str, str] | None:
        """The first setting that differs, and its value in each."""
        theirs = _meaning(other)
        for name, ours in _meaning(self).items():
            if ours != theirs[name] and (formulas or name != "formula"):
                return name, ours or "none", theirs[name] or "none"
        return None

    def settings(self) -> dict[str, str]:
        """The options that were given, each in its one spelling."""
        return {k: text for k, text in _meaning(self).items() if text and k != "formula"}


@functools.lru_cache(maxsize=32)
def _meaning(recipe: Recipe) -> dict[str, str]:
    def spell(*texts: str | None) -> str:
        return ", ".join(":".join(map(unparse, parse_labels(text))) for text in texts if text)

    formula, options = parse_formula(recipe.formula), recipe.options
    plain = with_factors(formula, {f: replace(f, span=Span()) for f in factors_of(formula)})
    as_typed = "".join(recipe.formula.split())  # What `.` stands for is not known yet.
    return {
        "formula": as_typed if uses_dot(recipe.formula) else unparse_formula(plain),
        "where": unparse(parse_expression(options.where)) if options.where else "",
        "weights": unparse(parse_expression(options.weights)) if options.weights else "",
        "weight_kind": options.weight_kind if options.weights else "",
        "by": spell(*options.by),
        "cluster": spell(*options.cluster),
        "folds": str(options.folds or ""),
        "fold_by": spell(options.fold_by),
        "per_file": "True" if recipe.per_file else "",
        "functions": ", ".join(recipe.functions),
    }
