"""What a user asked a state to sum, which is known before any data is."""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import dataclass, field

from gramfit.design import Options, factors_of
from gramfit.design.formulas import canonical_settings, first_difference, require_alike
from gramfit.errors import FormulaError
from gramfit.formula import Call, parse_formula, uses_dot, walk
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
        factors = factors_of(parse_formula(formula, None, offered))
        nodes = walk([*factors, *options.expressions(offered)])
        called = {node.user for node in nodes if isinstance(node, Call)} if offered else set()
        return Recipe(formula, options, per_file, tuple(sorted(called.intersection(offered))))

    def check_alike(self, other: Recipe, *, formulas: bool = True) -> None:
        """Refuse a recipe that means something else, however it is spelt."""
        if self != other:
            ignored = {} if formulas else {"formula": ""}
            require_alike(_meaning(self) | ignored, _meaning(other) | ignored)

    def difference(self, other: Recipe) -> tuple[str, str, str] | None:
        return first_difference(_meaning(self), _meaning(other))

    def settings(self) -> dict[str, str]:
        """The options that were given, each in its one spelling."""
        return {k: text for k, text in _meaning(self).items() if text and k != "formula"}


@functools.lru_cache(maxsize=32)
def _meaning(recipe: Recipe) -> dict[str, str]:
    settings = canonical_settings(parse_formula(recipe.formula), recipe.options)
    if uses_dot(recipe.formula):  # What `.` stands for is not known yet.
        settings["formula"] = "".join(recipe.formula.split())
    per_file = "True" if recipe.per_file else ""
    return settings | {"per_file": per_file, "functions": ", ".join(recipe.functions)}
