"""Results to standard output, and remarks to standard error."""

import json
import sys
from collections.abc import Mapping
from typing import Any

from gramfit.report import as_dict, as_text
from gramfit.report.plain import plain
from gramfit.result import Fit
from gramfit.terminal import printable_lines

_SCORES = ("candidates", "mse", "se", "best", "notes")


def print_result(result: Any, *, as_json: bool, every_term: bool) -> None:
    """Print a Fit, Fits, or a CrossValidation and the fit that it chose."""
    if as_json:
        print(json.dumps(_as_dict(result), allow_nan=False))
    elif isinstance(result, Fit):
        print(as_text(result, every_term=every_term, for_shell=True))
    elif isinstance(result, Mapping):
        say(result)
    else:
        say(f"{result}\n")
        print_result(result.fit, as_json=False, every_term=every_term)


def say(result: object) -> None:
    print(printable_lines(str(result)))


def tell(message: str) -> None:
    print("gramfit:", printable_lines(message), file=sys.stderr, flush=True)


def _as_dict(result: Any) -> Any:
    if isinstance(result, Fit | Mapping):
        return result.to_dict()  # type: ignore[union-attr]
    scores = {name: plain(getattr(result, name)) for name in _SCORES}
    return as_dict(result.fit) | {"cross_validation": scores}
