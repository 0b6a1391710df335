"""The options that a state remembers: taking them from a call, and solving by them."""

from dataclasses import replace
from enum import Enum
from typing import Any

from gramfit.errors import FormulaError, StateError
from gramfit.formula import Call, constant_value, parse_expression
from gramfit.state.defaults import Defaults


class Unset(Enum):
    """Stands for a `penalty=` that was not given, since None asks for least squares."""

    AS_SAVED = "as saved"

    def __repr__(self) -> str:
        return "<as saved>"


told = Defaults.with_call_options


def fitted_with(defaults: Defaults, kind: str, penalty: Any) -> Defaults:
    return replace(defaults, se=(kind,), penalty=(repr(penalty),))


def solving_options(defaults: Defaults, se: str | None, penalty: Any) -> dict[str, Any]:
    """`se` and `penalty`: as given, or else those of the fit that saved the sums."""
    if penalty is Unset.AS_SAVED:
        penalty = parse_penalty(_only(defaults.penalty, "penalty") or "None")
    if se is None:
        saved_classical = defaults.se == ("classical",)
        se = _only(defaults.se, "se") if penalty is None or saved_classical else None
        if se and se.startswith("HC"):
            raise StateError(
                f"The fit that saved this state had {se} errors, which need each row's residual, "
                'and sums do not hold those. Give se="classical" for the same coefficients with '
                "classical errors, or fit the data again."
            )
    return {"se": se, "penalty": penalty}


def parse_penalty(text: str) -> Any:
    """The penalty that Python would make of the text, or None."""
    if text.lower() == "none":
        return None
    from gramfit.estimators.penalties import ElasticNet, Lasso, Ridge

    call, known = parse_expression(text), {p.__name__: p for p in (Ridge, Lasso, ElasticNet)}
    if isinstance(call, Call) and call.function in known:
        keywords: dict[str, Any] = {name: constant_value(value) for name, value in call.keywords}
        arguments: list[Any] = [*map(constant_value, call.arguments)]
        try:
            return known[call.function](*arguments, **keywords)
        except TypeError:
            pass
    raise FormulaError(
        f"The penalty {text!r} is not understood. Write it as in Python: "
        '"Ridge(0.1)", "Lasso(0.1)", "ElasticNet(0.1, l1_ratio=0.5)" or "None".'
    )


def _only(values: tuple[str, ...], option: str) -> str | None:
    if len(values) > 1:
        raise StateError(
            f"This state was merged from fits that differed in their {option}: "
            f"{' and '.join(values)}. Say which is meant with {option}=."
        )
    return values[0] if values else None
