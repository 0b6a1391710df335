"""The report for programs: only values that JSON can hold."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from gramfit.design import Options
from gramfit.display.report.outliers import notes_of, outliers_of
from gramfit.display.report.summary import overall_test
from gramfit.estimators.estimates import Estimates
from gramfit.inference.instrument_tests import instrument_tests


def derived_values(estimates: Estimates) -> dict[str, Any]:
    """What the printed report says beyond the fit's own attributes."""
    outliers, test = outliers_of(estimates), overall_test(estimates)
    return {
        **row_options(estimates.model.design.options),
        "notes": [*notes_of(estimates)],
        "f": plain(test and test.f),
        "f_p": plain(test and test.p),
        "conf_int": plain(estimates.conf_int()),
        "suggested_where": outliers.where if outliers else None,
        **(_instrument_values(estimates) if estimates.first_stage else {}),
    }


def row_options(options: Options) -> dict[str, Any]:
    """Which rows were fitted, and how they were weighted."""
    kind = options.weight_kind if options.weights else None
    return {"where": options.where, "weights": options.weights, "weight_kind": kind}


def _instrument_values(estimates: Estimates) -> dict[str, Any]:
    first_stage, wu_hausman, sargan = instrument_tests(estimates)
    return {
        "first_stage": {name: plain(asdict(test)) for name, test in first_stage.items()},
        "wu_hausman": plain(asdict(wu_hausman)),
        "sargan": plain(asdict(sargan)),
    }


def plain(value: Any) -> Any:
    """The value as lists, dicts, text and numbers, with None for one that is not finite."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return np.where(np.isfinite(value), value.astype(object), np.array(None)).tolist()
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if isinstance(value, int | None) else str(value)
