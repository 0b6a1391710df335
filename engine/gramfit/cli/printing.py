"""Results to standard output, and remarks to standard error."""

import json
import sys
from typing import Any

import gramfit
from gramfit.api.result import Fit
from gramfit.base.terminal import printable_lines
from gramfit.cli.arguments import respelt
from gramfit.display.report import as_text, plain
from gramfit.display.report.values import row_options
from gramfit.predict import PredictionCounts


def print_result(result: Any, *, as_json: bool, every_term: bool) -> None:
    """Print a Fit, Fits, a PenaltyPath, or a CrossValidation and the fit that it chose."""
    if as_json:
        print_json(_as_dict(result))
    elif isinstance(result, Fit):
        print(as_text(result._estimates, every_term=every_term, for_shell=True))
    elif isinstance(result, gramfit.CrossValidation):
        say(f"{result}\n")
        print_result(result.fit, as_json=False, every_term=every_term)
    else:
        say(result)


def print_json(values: dict[str, Any]) -> None:
    print(json.dumps(values, allow_nan=False))


def say_with_counts(result: object, counts: PredictionCounts) -> None:
    """Print a result that says why rows were left out, with options spelt as they are here."""
    say(str(result).replace(counts.reasons, respelt(counts.reasons)))


def say(result: object) -> None:
    print(printable_lines(str(result)))


def tell(message: str) -> None:
    print("gramfit:", printable_lines(message), file=sys.stderr, flush=True)


def _as_dict(result: Any) -> Any:
    def values(*names: str) -> dict[str, Any]:
        return {name: plain(getattr(result, name)) for name in names}

    if hasattr(result, "to_dict"):
        return result.to_dict()
    if isinstance(result, gramfit.PenaltyPath):
        return values("names", "alphas", "coef") | row_options(result._problem.model.design.options)
    scores = values("candidates", "mse", "se", "best", "notes")
    return result.fit.to_dict() | {"cross_validation": scores}
