"""The types of the public keywords, and what they become inside."""

import functools
from collections.abc import Callable, Mapping
from datetime import timedelta
from enum import Enum
from typing import Literal, ParamSpec, TypeVar

from gramfit.errors import FormulaError, StateError
from gramfit.estimators.estimator import Estimator
from gramfit.estimators.problem import Problem
from gramfit.inference.covariance_types import covariance_type
from gramfit.solve.penalties import Penalty, parse_penalty

Csv = Mapping[str, object]
Deleted = Literal["keep", "remove"]
Duplicates = Literal["skip", "count"]
Errors = Literal["classical", "clustered", "HC0", "HC1", "HC2", "HC3", "HAC"]
FamilyName = Literal["binomial", "poisson", "gamma"]
Filtered = Literal["nan", "predict"]
Interval = Literal["confidence", "prediction"]
Link = Literal["logit", "probit", "cloglog", "log"]
Length = str | float | timedelta  # Of time.
MissingColumns = Literal["error", "null"]
Scale = Literal["response", "link"]
Singletons = Literal["drop", "keep"]
Unseen = Literal["error", "nan"]
WeightKind = Literal["precision", "frequency", "absolute"]

AS_TERMS = {
    "offset": 'An offset is a term of the formula, not a keyword: write "y ~ x + offset(column)".',
    "exposure": (
        'An exposure is a term of the formula, not a keyword: write "y ~ x + offset(log(column))".'
    ),
}

P = ParamSpec("P")
R = TypeVar("R")


class Unset(Enum):
    """Stands for a `penalty=` that was not given, since None asks for least squares."""

    AS_SAVED = "as saved"

    def __repr__(self) -> str:
        return "<as saved>"


def estimator_for_sums(
    problem: Problem,
    se: str | None,
    penalty: Penalty | Unset | None,
    singletons: str | None,
    lags: int | None,
) -> Estimator:
    """With each option as given, or else as in the fit that saved the sums."""
    design, saved = problem.model.design, problem.defaults
    if isinstance(penalty, Unset):
        penalty = parse_penalty(_only(saved.penalty, "penalty") or "None")
    as_saved = se is None and (penalty is None or saved.se == ("classical",))
    se = _only(saved.se, "se") if as_saved else se
    if lags is None and se in ("HAC", None) and (text := _only(saved.lags, "lags") or "").isdigit():
        lags = int(text)
    covariance = covariance_type(se, design.options, lags)
    singletons = singletons or _only(saved.singletons, "singletons") or "drop"
    estimator, name = Estimator(covariance, penalty, singletons=singletons), covariance.name
    if covariance.needs_rows and as_saved:
        raise StateError(
            f"The fit that saved this state had {name} errors, which need each row's residual, "
            'and sums do not hold those. Give se="classical" for the same coefficients with '
            "classical errors, or fit the data again."
        )
    if covariance.needs_rows:
        raise FormulaError(
            f"{name} errors need each row's residual, which sums do not hold. Use "
            f'fit(..., se="{name}") on the data, or keep sums with cluster=.'
        )
    estimator.check(design)
    return estimator


def needs_passes_error(what: str, remedy: str) -> FormulaError:
    return FormulaError(
        f"With family=, the rows are weighted anew and read again at each step of the fit, {what}. "
        f"{remedy}"
    )


def _only(values: tuple[str, ...], option: str) -> str | None:
    if len(values) > 1:
        raise StateError(
            f"This state was merged from fits that differed in their {option}: "
            f"{' and '.join(values)}. Say which is meant with {option}=."
        )
    return values[0] if values else None


def refusing_table_keywords(message: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Answer a keyword of `predict_table` with this message."""
    names = "keep", "residuals", "interval", "level"
    return refusing_keywords({name: message.format(name) for name in names})


def refusing_keywords(messages: Mapping[str, str]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Answer each of these keywords with its message, where Python's own gives no remedy."""

    def decorate(method: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(method)
        def checked(*arguments: P.args, **keywords: P.kwargs) -> R:
            if keywords and (misplaced := keywords.keys() & messages.keys()):
                raise FormulaError(messages[min(misplaced)])
            return method(*arguments, **keywords)

        return checked

    return decorate
